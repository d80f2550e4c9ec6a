"""Checks on derivatives: of Tensor functions, and of backprop that was written by hand."""
