"""The paper's experiments, and its published figures."""
