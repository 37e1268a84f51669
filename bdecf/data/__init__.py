"""Reading, ids, the sparse matrix, splits and public data sets."""
