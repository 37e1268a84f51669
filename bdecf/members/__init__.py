"""The ensemble's members, behind one small protocol."""
