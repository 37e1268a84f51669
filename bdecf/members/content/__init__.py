"""Members that read items' text, and so can score an item that nobody has rated."""
