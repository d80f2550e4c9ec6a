"""Run the four reference experiments at their full epochs, and audit the published rules."""

import argparse
import functools
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import classification_report

import tinygrad_bp as tb
from models import hand_derived
from models.bp_networks import (
    GradeNetwork,
    IrisNetwork,
    ScoreNetwork,
    SigmoidNetwork,
    XorNetwork,
    with_ones,
)
from tinygrad_bp.files import replacing
from tinygrad_bp.tables.read.table import read_table
from tinygrad_bp.training.history import History
from tinygrad_bp.training.metrics import accuracy, band_accuracy, grade

DATA = Path(__file__).parents[1] / "data"
SEEDS = 10
Curves = Mapping[str, Sequence[float]]


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray


class Results:
    """What is saved at the end: a chart for each title, and each network's weights."""

    def __init__(self) -> None:
        self.charts: dict[str, Curves] = {}
        self.weights: dict[str, Any] = {}

    def add(self, name: str, runs: Mapping[str, tuple[Any, Any, Mapping[str, Any]]]) -> None:
        """Each run, by its rule, is its losses, its accuracies and its final weights."""
        self.charts[f"{name}: loss"] = {rule: run[0] for rule, run in runs.items()}
        self.charts[f"{name}: training accuracy"] = {rule: run[1] for rule, run in runs.items()}
        for rule, (*_, weights) in runs.items():
            self.weights |= {f"{name}, {rule} rule: {key}": w for key, w in weights.items()}

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        figure = Figure(figsize=(9, 12))
        figure.subplots_adjust(0.07, 0.05, 0.98, 0.97, hspace=0.55)
        for axes, (title, curves) in zip(
            figure.subplots(5, 2).flat, self.charts.items(), strict=True
        ):
            for (label, values), colour in zip(
                curves.items(), ("#0072b2", "#d55e00"), strict=False
            ):
                axes.plot(np.arange(1, len(values) + 1), values, colour, label=label, linewidth=1.2)
            axes.set(
                xscale="log",
                yscale="log" if title.endswith("loss") else "linear",
            )
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter("{x:g}")
            axes.minorticks_off()
            axes.set_title(title, fontsize=10, y=1)
            axes.set_xlabel("epoch")
            axes.spines[["top", "right"]].set_visible(False)
            axes.legend(frameon=False)
        with replacing(folder / "curves.png") as scratch:
            figure.savefig(scratch, dpi=90)
        with (
            replacing(folder / "weights.txt") as scratch,
            np.printoptions(6, linewidth=130, suppress=True),
        ):
            scratch.write_text("".join(f"{name}\n{w}\n\n" for name, w in self.weights.items()))


def train(model: SigmoidNetwork, rows: Rows, **metrics: Any) -> History:
    lr, epochs, batch_size = model.settings
    return tb.fit(
        model,
        *rows,
        loss=model.loss,
        optimizer=tb.optim.SGD(model.parameters(), lr),
        epochs=epochs,
        batch_size=batch_size,
        shuffle=False,
        metrics=metrics,
    )


def train_as_published(model: SigmoidNetwork, rows: Rows, band: Any) -> tuple[list, list, dict]:
    """The score tutorial's rule, in NumPy. `band` turns outputs and targets into classes."""
    net, outputs = model.state_dict(), []
    for _ in range(model.settings.epochs):
        outputs.append(hand_derived.forward(net, rows.x)[-1])
        hand_derived.published_score_step(net, *rows, model.settings.lr)
    every = np.array(outputs)
    losses = ((every - rows.y) ** 2).sum(axis=(1, 2)) / 2
    return list(losses), list((band(every) == band(rows.y)).mean(axis=(1, 2))), net


def show_audit(title: str, model: SigmoidNetwork, rows: Rows, rule: Any) -> None:
    report = tb.audit(
        model.state_dict(),
        loss=lambda net: hand_derived.loss(net, *rows),
        step=lambda net, lr: rule(net, *rows, lr),
    )
    print(f"\nAudit of {title}\n{report}")


def summary(values: Sequence[float]) -> str:
    return f"median {np.median(values):.0%}, from {min(values):.0%} to {max(values):.0%}"


@functools.cache
def score_rows() -> tuple[Rows, Rows]:
    sheet = read_table(DATA / "scores.xlsx")
    x, y = sheet[list("ABCDE")].to_numpy(), sheet[["最终得分"]].to_numpy()
    cut = len(x) * 3 // 4
    return Rows(x[:cut], y[:cut]), Rows(x[cut:], y[cut:])


def score_experiment(results: Results) -> None:
    print("1. Score network, on synthetic data")
    training, test = score_rows()
    model = ScoreNetwork()
    published = train_as_published(model, training, grade)
    history = train(model, training, accuracy=band_accuracy)
    exact = (history.loss, history.metrics["accuracy"], model.state_dict())
    runs = {"exact": exact, "published": published}
    results.add("score", runs)
    for rule, (losses, _, net) in runs.items():
        right = band_accuracy(hand_derived.forward(net, test.x)[-1], test.y).item()
        print(f"{rule} rule: last loss {losses[-1]:.4f}, test band accuracy {right:.0%}")

    show_audit("the published rule", ScoreNetwork(), training, hand_derived.published_score_step)


def grade_experiment(results: Results) -> None:
    print(f"\n2. Grade network: test accuracy over {SEEDS} seeds")
    training, test = score_rows()
    one_hot = Rows(training.x, np.eye(5)[grade(training.y[:, 0]) - 1])
    banded, classified, rises = [], [], 0
    for seed in range(SEEDS):
        regressor, classifier = ScoreNetwork(seed), GradeNetwork(seed)
        before = GradeNetwork.loss(regressor(training.x), training.y).item()
        train(regressor, training)
        rises += GradeNetwork.loss(regressor(training.x), training.y).item() > before
        history = train(classifier, one_hot, accuracy=accuracy)
        banded.append(band_accuracy(regressor(test.x), test.y).item())
        classified.append(accuracy(classifier(test.x), grade(test.y) - 1).item())
        if seed == 0:
            run = (history.loss, history.metrics["accuracy"], classifier.state_dict())
            results.add("grade", {"exact": run})
    print(f"regress, then band: {summary(banded)}")
    print(f"one-hot: {summary(classified)}")
    print(f"-mean(Y log P) rose in {rises} of these {SEEDS} healthy regressions")


def xor_experiment(results: Results) -> None:
    print("\n3. XOR network")
    rows = Rows(np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([[0.0], [1], [1], [0]]))
    model = XorNetwork()
    published = train_as_published(model, rows, np.round)
    history = train(model, rows, accuracy=accuracy)
    exact = (history.loss, history.metrics["accuracy"], model.state_dict())
    runs = {"exact": exact, "published": published}
    results.add("XOR", runs)
    for rule, (losses, _, net) in runs.items():
        outputs = hand_derived.forward(net, rows.x)[-1].ravel().round(3)
        print(f"{rule} rule: last loss {losses[-1]:.4f}, outputs {outputs}")
    show_audit("the published rule", XorNetwork(), rows, hand_derived.published_score_step)


def iris_experiment(results: Results) -> None:
    print("\n4. Iris network")
    table = pd.read_csv(DATA / "iris.csv")
    table = table.iloc[np.random.default_rng(0).permutation(len(table))]
    labels, species = pd.factorize(table.pop("species"), sort=True)
    x, y = with_ones(table.to_numpy()), np.eye(3)[labels]
    training, runs = Rows(x[:75], y[:75]), {}
    for rule in ("exact", "published"):
        model = IrisNetwork()
        # The published rule is the exact one with W1 and W2 left as they are.
        model.W1.requires_grad = model.W2.requires_grad = rule == "exact"
        history = train(model, training, accuracy=accuracy)
        losses = np.array(history.loss) * len(training.x)
        runs[rule] = (losses, history.metrics["accuracy"], model.state_dict())
        every = np.array2string(losses[::500], precision=4, suppress_small=True)
        print(f"\n{rule} rule, summed loss every 500 epochs:\n{every}")
        predicted = model(x[75:]).numpy().argmax(axis=1)
        print(
            classification_report(
                labels[75:], predicted, target_names=species, digits=3, zero_division=0
            ),
            end="",
        )
    results.add("iris", runs)

    row, rule_function = Rows(x[:1], y[:1]), hand_derived.published_iris_step
    show_audit("the published rule", IrisNetwork(), row, rule_function)
    restored = functools.partial(rule_function, sum_restored=True)
    show_audit("that rule with its sum restored", IrisNetwork(), row, restored)


def failed_curves(results: Results) -> None:
    print("\n5. The two failed loss curves, from a score network that trains well")
    training, _ = score_rows()
    # -mean(Y log P) falls whenever P rises, so it climbs if the outputs start out too high.
    seed = max(range(SEEDS), key=lambda seed: ScoreNetwork(seed)(training.x).mean().item())
    model = ScoreNetwork(seed)
    stale = model(training.x).detach()
    history = train(
        model, training, flat=lambda _, y: model.loss(stale, y), rising=GradeNetwork.loss
    )
    print(f"seed {seed}: the real loss goes from {history.loss[0]:.4f} to {history.loss[-1]:.4f}")
    causes = {
        "flat": "an output computed before the loop",
        "rising": "-mean(Y log P) of one output",
    }
    for kind, cause in causes.items():
        curve = history.metrics[kind]
        results.charts[f"{kind} curve: {cause}"] = {"as plotted": curve}
        print(f"{kind}: {cause} gives {curve[0]:.4f} to {curve[-1]:.4f}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("reproduction"), help="a folder to fill")
    folder = parser.parse_args(arguments).out
    started, results = time.perf_counter(), Results()
    for experiment in (score_experiment, grade_experiment, xor_experiment, iris_experiment):
        experiment(results)
    failed_curves(results)
    results.save(folder)
    seconds = time.perf_counter() - started
    print(f"\nSaved curves.png and weights.txt in {folder}, after {seconds:.1f} s")


if __name__ == "__main__":
    main()
