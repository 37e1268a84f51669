"""`bdecf export`: distilling an ensemble into the student of `bdecf.serving.export`."""
