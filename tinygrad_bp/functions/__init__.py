"""The wider NumPy coverage, composed from the primitives. Importing it registers each call."""

from . import elementwise, linalg, logic, products, reductions, selection, shapes
