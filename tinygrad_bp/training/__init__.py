"""Training loops, and what they measure."""
