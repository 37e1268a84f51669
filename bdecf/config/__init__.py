"""Typed settings, and the presets, files and overrides that they are built from."""
