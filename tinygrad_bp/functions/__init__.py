"""The wider NumPy coverage, composed from the primitives. Importing it registers each call."""

from . import (
    basics,
    convolution,
    creation,
    elementwise,
    indexing,
    least_squares,
    linalg,
    logic,
    norms,
    products,
    quantiles,
    reductions,
    sampled,
    selection,
    shapes,
    special,
    spectral,
)
