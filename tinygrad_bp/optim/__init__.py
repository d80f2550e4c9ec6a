"""Optimisers and learning-rate schedules."""

from . import lr_scheduler
from .optimizers import SGD, Adam, AdamW, Optimizer
from .second_order import LBFGS, LevenbergMarquardt
