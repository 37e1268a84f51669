"""Metrics and protocols, over anything that scores."""
