"""The graph: a pure function of arrays, which can be run, printed and transformed."""

from .graph import Graph
from .tracing import trace
from .var import Var
