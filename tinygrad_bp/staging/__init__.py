"""From a Python function to a graph of primitives, and from that graph to machine code."""
