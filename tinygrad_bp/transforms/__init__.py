"""Functions that turn one function into another, as in JAX. They nest to any depth."""

from . import branch_rules, loop_rules  # which give the two ops their rules
from .control import cond, scan, while_loop
from .forward import jvp
from .jacobians import hessian, jacfwd, jacobian, jacrev
from .mapping import vmap
from .reverse import grad, value_and_grad, vjp
