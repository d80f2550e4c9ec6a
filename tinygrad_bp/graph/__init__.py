"""The graph: a pure function of arrays, which can be run, printed and transformed."""
