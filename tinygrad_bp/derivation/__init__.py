"""Backprop written out: as formulas, and as a NumPy module."""
