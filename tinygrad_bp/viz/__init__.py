"""Diagrams of graphs and networks, and charts."""
