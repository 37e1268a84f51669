"""Ids, the sparse matrix, splits, item text and the public sets."""
