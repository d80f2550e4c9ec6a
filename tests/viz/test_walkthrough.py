"""The page, driven in headless Chromium. It opens only the files that these tests write."""

import os
import shutil

import numpy as np
import pytest

import tinygrad_bp as tb
from models import attention
from tests.viz.random_networks import random_loss
from tinygrad_bp import nn

HOSTILE = "</script><b>"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if "REQUIRE_BROWSER" not in os.environ:
        pytest.importorskip("playwright")
        if program is None:
            pytest.skip("Chromium is not installed")
    assert program is not None, "Chromium is not installed"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # No name resolves, so not even the browser's own services reach a host.
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture(scope="module")
def tab(browser):
    """One for all the tests, since each new one starts a process."""
    return browser.new_page()


@pytest.fixture
def visit(tab, tmp_path):
    """Draw and open a page. Afterwards, it must have logged nothing and asked for nothing."""
    path = tmp_path / "page.html"
    complaints, requests = [], []
    listeners = {
        "console": lambda message: complaints.append(message.text),
        "pageerror": lambda error: complaints.append(error),
        "request": lambda request: requests.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def visit(subject, **options):
        tb.draw(subject, path, **options)
        tab.goto(path.as_uri())
        return tab

    yield visit
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert complaints == [] and set(requests) == {path.as_uri()}


def lines(page):
    formulas, numbers = (page.locator(tag).all_text_contents() for tag in ("h2", "pre"))
    return dict(zip(formulas, numbers, strict=True))


def boxes(page, kind):
    return page.locator(f".node.{kind}").count()


def click_frame(page, title):
    page.locator(".cluster text", has_text=title).first.click()


def test_stepping_forward_and_back(visit):
    w = tb.Tensor(3.0, requires_grad=True, name="w")
    loss = (w * 2).sin()
    loss.backward()
    page = visit(loss)
    assert page.inner_text("#place") == "Start" and page.is_disabled("#back")
    page.click("#next")
    assert lines(page) == {"v1 = w × 2": "6", "w": "3"}
    assert "multiply" in page.text_content(".now.node")
    assert "sin" in page.text_content(".later.node")
    page.keyboard.press("ArrowRight")
    assert lines(page) == {"v2 = sin(v1)": f"{np.sin(6):.4g}", "v1": "6"}
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#place") == "Backward 1 of 2"
    assert lines(page) == {"∂L/∂v1 = ∂L/∂v2 × cos(v1)": f"{np.cos(6):.4g}", "∂L/∂v2": "1"}
    page.click("#next")
    assert lines(page)["∂L/∂w = ∂L/∂v1 × 2"] == f"{w.grad.item():.4g}"
    assert page.is_disabled("#next")
    page.keyboard.press("ArrowLeft")
    page.click("#back")
    assert page.inner_text("#place") == "Forward 2 of 2"


def test_opening_and_closing_modules(visit):
    page = visit(nn.MLP([4, 6, 3], "tanh", seed=0)(np.ones((9, 4))).sum())
    for _ in range(3):
        page.keyboard.press("ArrowRight")
    assert next(iter(lines(page))) == "v3 = v2 @ 2.weightᵀ + 2.bias"
    page.locator(".module").last.click()
    assert (boxes(page, "module"), boxes(page, "parameter")) == (1, 2)
    assert next(iter(lines(page))) == "v3 = 2.weightᵀ"
    page.locator(".module").press("Enter")
    assert (boxes(page, "module"), boxes(page, "parameter")) == (0, 4)
    click_frame(page, "Linear")
    assert "2.weight" in page.text_content("svg") and "0.weight" not in page.text_content("svg")
    click_frame(page, "MLP")
    assert page.locator(".module", has_text="MLP").count() == 1 == boxes(page, "module")
    page.click("#open")
    assert boxes(page, "parameter") == 4


def test_a_rolled_block_opens_in_every_iteration(visit):
    model = nn.Sequential(*(attention.Block(8, 2) for _ in range(6)))
    page = visit(model, input_shape=(1, 4, 8))
    page.click(".module")
    page.locator(".module", has_text="merge").click()
    assert "0…5.merge.weight" in page.text_content("svg")
    page.click("#next")
    assert page.inner_text("#place").endswith("in the last of 6 iterations")
    assert "made up" in page.inner_text("#note")


def test_a_loop_tells_this_iteration_from_the_last(visit):
    h = tb.Tensor(np.ones(9), requires_grad=True)
    for _ in range(5):
        h = h * 2
    page = visit(h)
    page.click("#next")
    shown = lines(page)
    assert "32" in shown["h = h[t−1] × 2"] and "16" in shown["h[t−1]"]
    page.click("#next")
    assert "∂L/∂h[t−1] = ∂L/∂h × 2" in lines(page)


def test_no_formula_hides_what_it_needs(visit):
    model = nn.Sequential(nn.Conv1d(1, 1, 2), nn.Flatten(), nn.Softmax(dim=1))
    x, y = tb.Tensor(np.ones((1, 1, 3)), name="x"), tb.Tensor([[0.0, 1.0]], name="y")
    texts = visit(nn.mse_loss(model(x), y)).evaluate("story.texts")
    assert "v1 = Conv1d(x, 0.weight, 0.bias)" in texts
    assert "∂L/∂v3 = ∂L/∂v4 / 2 × 2 × (v3 − y)" in texts
    assert "∂L/∂v2 = ∂L/∂v3 · ∂v3/∂v2" in texts


def test_among_many_modules_opening_one_closes_the_others(visit):
    page = visit(nn.MLP(range(2, 22), "tanh"), input_shape=(9, 2))
    for title in "36 Linear", "34 Linear":
        page.locator(".module", has_text=title).press("Enter")
        assert (boxes(page, "module"), boxes(page, "parameter")) == (18, 2)
    assert "34.weight" in page.text_content("svg")


def test_panning_and_zooming(visit):
    page = visit(nn.MLP([4, 6, 3])(np.ones((9, 4))))
    module = page.locator(".module").first
    start = module.bounding_box()
    page.mouse.move(start["x"] + 20, start["y"] + 20)
    page.mouse.down()
    page.mouse.move(start["x"] + 120, start["y"] + 50, steps=4)
    page.mouse.up()
    moved = module.bounding_box()
    assert (moved["x"] - start["x"], moved["y"] - start["y"]) == pytest.approx((100, 30), abs=2)
    assert boxes(page, "module") == 2  # a drag is not a click
    module.dispatch_event("wheel", {"deltaY": -100, "bubbles": True})
    assert module.bounding_box()["width"] > 1.1 * start["width"]
    page.click("#fit")
    assert module.bounding_box() == pytest.approx(start, abs=0.1)
    page.click("#smaller")
    assert module.bounding_box()["width"] < 0.9 * start["width"]


@pytest.mark.parametrize("name", [HOSTILE, "<!--<script>", "<img src=x>", "STORY &amp; 得分"])
def test_names_stay_text(visit, name):
    class Net(nn.Module):
        def __init__(self):
            setattr(self, name, nn.Linear(1, 1))

        def forward(self, x):
            return getattr(self, name)(x)

    page = visit(Net()(tb.Tensor([[1.0]], name=name)))
    page.click("#next")
    assert f"“{name}”" in lines(page)
    page.click(".module")
    assert page.locator("svg text").all_text_contents().count(name) == 2
    assert page.locator("b, img").count() == 0 and page.locator("script").count() == 2


def test_a_dense_network_has_its_neurons_too(visit):
    page = visit(nn.MLP([2, 3, 1], seed=0), row=[1, 2], target=[0], inputs=[HOSTILE, "b"])
    page.click("#neurons")
    assert HOSTILE in page.text_content("svg")
    page.click("#next")
    assert next(iter(lines(page))) == "z1 = x @ 0.weightᵀ + 0.bias"
    assert page.locator(".now.node").count() == 3


def freed():
    loss = nn.Linear(9, 9)(np.ones((900, 9))).sum()
    loss.backward()
    return loss


def compiled():
    f, w = tb.jit(lambda w: (w * w).sum()), tb.Tensor([1.0, 2.0], requires_grad=True)
    return [f(w) for _ in range(3)][-1] * 2


SUBJECTS = {
    "a leaf": lambda: tb.Tensor(1.0),
    "a tuple": lambda: nn.LSTM(2, 3),
    "a trace": lambda: tb.trace(nn.GRU(2, 3), np.ones((5, 2))),
    "an audit": lambda: tb.audit(
        {"w": np.ones(3)}, loss=lambda n: n["w"] @ n["w"], gradients=lambda n: {"w": -n["w"]}
    ),
    "a freed graph": freed,
    "a compiled call": compiled,
    "a tangle": lambda: random_loss(3),
}


@pytest.mark.parametrize("subject", SUBJECTS)
def test_every_step_of_every_view_lights_one_box(visit, subject):
    page = visit(SUBJECTS[subject]())
    lit = page.evaluate(
        """() => story.views.flatMap((view, number) => {
            show(number);
            return view.moments.map((_, i) => (go(i), svg.querySelectorAll('.now.node').length));
        })"""
    )
    assert set(lit) == (set() if subject == "a leaf" else {1})
