"""Print the best GFLOP/s that NumPy's BLAS reaches on a large product of the given dtype."""

import sys

import numpy as np

from .worker import seconds

if __name__ == "__main__":
    square = np.ones((1536, 1536), sys.argv[1])
    print(2 * len(square) ** 3 / min(seconds(np.matmul, square, square) for _ in range(8)) / 1e9)
