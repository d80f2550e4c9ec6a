"""The engine: primitives with their derivatives, the tape, and Tensor. It needs only NumPy."""

from .anomaly import detect_anomaly
from .custom import primitive
from .dispatch import implements
from .modes import composite, enable_grad, no_grad
from .op import Array, Op, Shape
from .tensor import Tensor, as_tensor
