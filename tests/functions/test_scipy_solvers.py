"""SciPy's solvers take our results as they are, since a Tensor with no graph acts as an array."""

import numpy as np
import pytest
from scipy import integrate, optimize

import tinygrad_bp as tb

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not use|no effect|delta_grad):")

START = np.array([1.5, 1.3])
ROOT = 2**0.5
MINIMIZERS = """Nelder-Mead Powell CG BFGS Newton-CG L-BFGS-B TNC COBYLA COBYQA SLSQP trust-constr
dogleg trust-ncg trust-exact trust-krylov"""
ROOT_FINDERS = """hybr lm broyden1 broyden2 anderson linearmixing diagbroyden excitingmixing krylov
df-sane"""


def bowl(x):
    return np.sum((x - 1) ** 2 + (x - 1) ** 4)


def residuals(x):
    return (2 - x**2) / 4


def decay(y):
    return -y * y


@pytest.fixture(params=["eager", "native"])
def on_tensors(request):
    return tb.jit(backend=request.param)


def assert_near(found, expected):
    np.testing.assert_allclose(np.asarray(found), expected, atol=1e-3)


@pytest.mark.parametrize("method", MINIMIZERS.split())
def test_minimize(method, on_tensors):
    both, hessian = on_tensors(tb.value_and_grad(bowl)), on_tensors(tb.hessian(bowl))
    assert_near(optimize.minimize(both, START, jac=True, hess=hessian, method=method).x, 1)


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
def test_minimize_with_a_constraint(method, on_tensors):
    constraint = {"type": "eq", "fun": on_tensors(lambda x: x.sum() - 3)}
    constraint["jac"] = on_tensors(tb.grad(np.sum))
    gradient = on_tensors(tb.grad(bowl))
    found = optimize.minimize(bowl, START, jac=gradient, method=method, constraints=constraint)
    assert_near(found.x, 1.5)


@pytest.mark.parametrize("method", ["trf", "dogbox", "lm"])
def test_least_squares_and_curve_fit(method, on_tensors):
    jacobian = on_tensors(tb.jacobian(residuals))
    found = optimize.least_squares(on_tensors(residuals), START, jacobian, method=method)
    assert_near(found.x, ROOT)
    x, curve = np.linspace(0, 1, 5), on_tensors(lambda x, a, b: a * np.exp(b * x))
    assert_near(optimize.curve_fit(curve, x, 2 * np.exp(x), START, method=method)[0], [2, 1])


@pytest.mark.parametrize("method", ROOT_FINDERS.split())
def test_root(method, on_tensors):
    jacobian = on_tensors(tb.jacobian(residuals))
    assert_near(optimize.root(on_tensors(residuals), START, jac=jacobian, method=method).x, ROOT)


@pytest.mark.parametrize("method", ["brentq", "toms748", "newton", "secant", "halley"])
def test_root_scalar(method, on_tensors):
    slope = tb.grad(residuals)
    given = {"fprime": on_tensors(slope), "fprime2": on_tensors(tb.grad(slope))}
    given |= {"bracket": (0.0, 3.0), "x0": np.float64(1), "x1": np.float64(2)}
    assert_near(optimize.root_scalar(on_tensors(residuals), method=method, **given).root, ROOT)


@pytest.mark.parametrize("method", ["RK45", "RK23", "DOP853", "Radau", "BDF", "LSODA"])
def test_solve_ivp(method, on_tensors):
    slope, jacobian = on_tensors(decay), on_tensors(tb.jacobian(decay))
    options = {"jac": lambda t, y: jacobian(y), "rtol": 1e-5}
    found = integrate.solve_ivp(lambda t, y: slope(y), (0, 1), np.ones(2), method, **options)
    assert_near(found.y[:, -1], 0.5)


def test_other_solvers(on_tensors):
    jacobian = on_tensors(tb.jacobian(residuals))
    assert_near(optimize.fsolve(on_tensors(residuals), START, fprime=jacobian), ROOT)
    assert_near(optimize.newton(on_tensors(residuals), START), ROOT)
    assert_near(integrate.quad(tb.grad(residuals), 0, 2)[0], -1)
    slope = on_tensors(decay)
    assert_near(integrate.odeint(lambda y, t: slope(y), [1.0], [0, 1])[-1], 0.5)


@pytest.mark.parametrize("at_least", [np.atleast_1d, np.atleast_2d, np.atleast_3d])
def test_atleast_gives_an_array_only_where_nothing_is_lost(at_least):
    fixed = tb.Tensor([1.0, 2.0])
    array = at_least(fixed)
    assert type(array) is np.ndarray
    assert not array.flags.writeable
    assert {type(x) for x in at_least(fixed, tb.Tensor(1.0, True))} == {tb.Tensor}

    def cube(x):
        x = at_least(x)
        assert isinstance(x, tb.Tensor)
        return (x**3).sum()

    def scanned(xs):
        return tb.scan(lambda total, x: (total + cube(x), None), 0.0, xs)[0]

    assert tb.grad(cube)(fixed).tolist() == [3, 12]
    assert tb.jvp(cube, (2.0,), (1.0,))[1].item() == 12
    assert tb.vmap(cube)(fixed).tolist() == [1, 8]
    for function in cube, scanned:
        compiled = tb.jit(function, backend="native")
        assert [compiled(fixed).item(), compiled(2 * fixed).item()] == [9, 72]


def test_an_array_is_updated_in_place_by_a_tensor_with_no_graph():
    position = alias = np.array([3.0, 4.0])
    position -= tb.grad(lambda x: np.sum(x * x))(position) / 4
    assert position is alias
    assert position.tolist() == [1.5, 2]
    np.multiply(tb.Tensor([2.0, 2.0]), position, out=position, where=tb.Tensor([True, False]))
    with tb.no_grad():
        position += tb.Tensor(1.0, requires_grad=True)
    assert position.tolist() == [4, 3]


def accumulate(x):
    total = np.ones(2)
    total += x
    return total


def test_an_array_never_takes_a_gradient_or_a_stale_value():
    with pytest.raises(TypeError, match=r"numpy.add .* cut a Tensor off .* `a = a \+ t`"):
        tb.jvp(accumulate, (1.0,), (1.0,))
    with pytest.raises(tb.TraceError, match="writes a Tensor into a NumPy array"):
        tb.vmap(accumulate)(np.ones(3))
    compiled = tb.jit(accumulate)
    with pytest.warns(match="writes a Tensor into a NumPy array"):
        assert compiled(np.ones(2)).tolist() == [2, 2]
    assert compiled(np.zeros(2)).tolist() == [1, 1]
