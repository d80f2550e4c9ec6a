"""The wider NumPy coverage, composed from the primitives. Importing it registers each call."""

from . import (
    basics,
    elementwise,
    indexing,
    linalg,
    logic,
    norms,
    products,
    reductions,
    selection,
    shapes,
    special,
    spectral,
)
