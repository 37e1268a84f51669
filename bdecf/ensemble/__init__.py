"""The members side by side, and the stack that combines their scores."""
