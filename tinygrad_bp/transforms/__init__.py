"""Functions that turn one function into another, as in JAX. They nest to any depth."""

from .reverse import grad, hessian, jacobian, jvp, value_and_grad, vjp
