"""Stacking, uncertainty, retrieval, the Recommender, saving and loading."""
