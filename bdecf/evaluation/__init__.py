"""Test protocols, and the figures and intervals that they give."""
