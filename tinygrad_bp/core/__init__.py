"""The engine: primitives with their derivatives, the tape, and Tensor. It needs only NumPy."""

from .anomaly import detect_anomaly
from .dispatch import implements
from .modes import TraceError, composite, enable_grad, no_grad
from .op import Array, Op, Shape, primitive
from .tensor import Tensor, as_tensor
