"""Letting machine code stand in for Python: which outside state feeds a graph, and when."""
