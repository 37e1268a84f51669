"""A run's stages in order: split, fit, stack, calibrate, evaluate, save; search; reproduction."""
