"""From a caller's arguments to whose lists to make, and by which rules. No torch and no Ray."""
