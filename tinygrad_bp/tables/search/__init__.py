"""Cross-validated search for a table's network, on local cores or on a Dask cluster."""

from .grid import Grid
from .grid_search import Search, search_table
