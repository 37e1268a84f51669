"""The trained model: lists, scores, updates, saving and loading."""
