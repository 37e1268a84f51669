"""A run's stages, one file each: read, folds, fit, score, stack and evaluate."""
