"""Optimisers."""

from .optimizers import SGD, Adam, AdamW, Optimizer
