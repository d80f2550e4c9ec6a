"""Diagrams of graphs and networks.

`draw` reads a tape into Steps (`from_tape`), makes them few enough to read (`shrink`, as
`graph_views` decides), and hands them to a picture, which writes a `Diagram`.
"""
