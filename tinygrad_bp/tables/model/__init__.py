"""The predictor: training it on a table, scoring it, and its file."""
