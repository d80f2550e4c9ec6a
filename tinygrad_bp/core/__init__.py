"""The engine: primitives with their derivatives, the tape, and Tensor. It needs only NumPy."""

from .anomaly import detect_anomaly
from .custom import primitive
from .dispatch import implements
from .frames import take_over_products
from .heap import keep_freed_memory
from .modes import composite, enable_grad, no_grad
from .op import Array, Op, Shape
from .tensor import Tensor, as_constant, as_tensor

keep_freed_memory()
take_over_products()
