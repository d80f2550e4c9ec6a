"""Modules, layers and losses. All are compositions, with no derivative code."""

from . import init, utils
from .activations import (
    ELU,
    GELU,
    Identity,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    logsumexp,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from .containers import ModuleDict, ModuleList
from .dense import MLP, Flatten, Linear, Sequential, linear
from .functional import functional_call
from .images import Conv2d, MaxPool2d
from .losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
    nll_loss,
)
from .module import Module, Parameter
from .normalization import BatchNorm1d, BatchNorm2d, LayerNorm
from .randomness import Dropout, dropout, manual_seed
from .saving import load, save
from .sequences import Embedding, GRUCell, LSTMCell, scaled_dot_product_attention
from .utils import clip_grad_norm_, clip_grad_value_
