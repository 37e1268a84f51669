"""Sweeps: a search over each member's settings, and then over the stack's."""
