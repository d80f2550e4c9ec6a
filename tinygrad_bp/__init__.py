"""A small autograd engine on NumPy."""
