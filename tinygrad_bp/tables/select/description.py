"""The chosen model in words."""

from collections.abc import Sequence
from typing import NamedTuple

from ...training.history import History
from ..text import counted
from .candidates import Candidate
from .problem import Run
from .settings import TRAINERS


class Part(NamedTuple):
    """One candidate's networks, which divide its share of the answer equally."""

    candidate: Candidate
    runs: list[Run]
    share: float = 1.0


def describe(parts: Sequence[Part], history: History) -> str:
    first, count = parts[0], sum(len(part.runs) for part in parts)
    if count == 1:
        recipe, kind = first.candidate.recipe, "Network"
        if not recipe.hidden:
            kind = "Custom network" if recipe.build else "Linear model"
        return f"{kind}{_shape(first)}, trained {_training(first)}."
    members = "; ".join(
        f"{part.share:.0%} from {len(part.runs)} of size{_shape(part)}, trained {_training(part)}"
        for part in parts
    )
    text = f"Ensemble of {count} networks: {members}."
    if history.best_epoch is not None:
        whose = "" if len(first.runs) == 1 else f" {len(first.runs)} together"
        text += (
            f" Validation loss was lowest at epoch {history.best_epoch + 1} for the first{whose}."
        )
    return text


def _shape(part: Part) -> str:
    recipe, encoding = part.candidate.recipe, part.candidate.encoding
    if recipe.build:
        return ""
    text = " " + "-".join(map(str, part.runs[0].network.sizes))
    if recipe.hidden:
        text += f" ({recipe.activation})"
    return text if encoding == "plain" else f"{text} on {encoding} inputs"


def _training(part: Part) -> str:
    fewest, most = (end(run.epochs for run in part.runs) for end in (min, max))
    span = counted(most, "epoch") if fewest == most else f"{fewest:,} to {most:,} epochs"
    recipe, lasso = part.candidate.recipe, part.candidate.lasso
    text = f"by {TRAINERS[recipe.trainer]} for {span} with weight decay {recipe.weight_decay:.2g}"
    return f"{text} and lasso {lasso:.2g}" if lasso else text
