"""Rules for lists. Nothing here imports torch or Ray."""
