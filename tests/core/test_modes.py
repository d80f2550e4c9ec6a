"""no_grad and enable_grad as decorators."""

import pytest

import tinygrad_bp as tb


def is_recording():
    return (tb.Tensor(1.0, requires_grad=True) * 2).requires_grad


@pytest.mark.parametrize(
    ("inner", "outer", "inside"),
    [(tb.no_grad, tb.enable_grad, False), (tb.enable_grad, tb.no_grad, True)],
)
def test_a_generator_has_its_mode_and_its_caller_another(inner, outer, inside):
    @inner()
    def modes():
        yield is_recording()
        yield is_recording()

    with outer():
        assert [(mode, is_recording()) for mode in modes()] == [(inside, not inside)] * 2


def test_a_generator_is_sent_to_thrown_into_and_closed_in_its_mode():
    endings = []

    @tb.no_grad()
    def echo():
        try:
            sent = yield
            yield sent, is_recording()
        except KeyError:
            yield "caught", is_recording()
        finally:
            endings.append(is_recording())
        return "done"

    finished, closed = echo(), echo()
    next(finished)
    assert finished.send(3) == (3, False)
    assert finished.throw(KeyError()) == ("caught", False)
    with pytest.raises(StopIteration, match="done"):
        next(finished)
    next(closed)
    closed.close()
    assert endings == [False, False]
    assert is_recording()


def test_decorated_functions_compile():
    @tb.no_grad()
    def targets(w):
        yield w * 1.0

    def loss(w):
        return w * next(targets(w)) * tb.no_grad()(lambda: w + 0)()

    compiled = tb.jit(tb.grad(loss), backend="numpy")
    assert [compiled(tb.Tensor(w)).item() for w in (3.0, 4.0)] == [9, 16]


async def coroutine():
    return


async def stream():
    yield


@pytest.mark.parametrize("function", [coroutine, stream])
def test_async_functions_are_refused(function):
    with pytest.raises(TypeError, match=r"with tb.no_grad\(\):"):
        tb.no_grad()(function)
