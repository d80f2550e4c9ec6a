"""Optimisers and learning-rate schedules."""

from . import lr_scheduler
from .first_order import SGD, Adam, AdamW, RMSprop
from .optimizer import Optimizer
from .second_order import LBFGS, LevenbergMarquardt
