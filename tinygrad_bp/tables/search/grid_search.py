"""One search on a table: hold rows out, rank recipes on the rest, then train and score the best."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..model import scoring
from ..model.run import Run, train_table
from ..prepare.dataset import prepare
from ..read.table import Table
from ..text import counted
from .grid import Grid
from .ranking import Entry, rank
from .trials import METRICS, Journal, Study, Trial
from .workers import on_cluster, on_cores


@dataclass
class Search:
    ranking: list[Entry]
    run: Run  # the winner, trained on all the rows that the search saw, and scored on the others
    trials: int
    reused: int  # how many of them an earlier search had finished

    def records(self) -> list[dict[str, Any]]:
        """The ranking in values that JSON can hold."""
        metric = METRICS[self.run.data.task]
        return [
            {"rank": place, **entry.settings()}
            | {
                name: None if math.isnan(value) else value
                for name, value in ((metric, entry.score), (f"{metric}_std", entry.spread))
            }
            for place, entry in enumerate(self.ranking, start=1)
        ]

    def frame(self) -> pd.DataFrame:
        # With commas, a spreadsheet could take 32,32 for a number.
        sizes = [entry.cells()[0].replace(",", " x ") for entry in self.ranking]
        return pd.DataFrame(self.records()).assign(hidden=sizes)

    def table(self) -> list[list[str]]:
        """A header, then a line for each recipe."""
        score = "accuracy" if self.run.data.task == "classification" else "R²"
        header = ["rank", "hidden", "activation", "trainer", "rate", "decay", "best seed", score]
        return [header, *([str(k), *entry.cells()] for k, entry in enumerate(self.ranking, 1))]


def search_table(
    table: Any,
    target: str | Sequence[str] = (),
    *,
    grid: Grid | None = None,
    seeds: int = 2,
    cv: int = 5,
    seed: int = 0,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    task: str | None = None,
    test: Any = None,
    test_size: float = 0.2,
    in_order: bool = False,
    reading: Mapping[str, Any] | None = None,
    journal: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    tell: Callable[[str], None] = lambda note: None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Search:
    """Search on a file or a DataFrame, as `tinygrad-bp search` does.

    Finished trials are kept in the folder `journal`, if there is one, and nothing else is written.
    `progress` gets the numbers of finished trials and of all, at the start and after each.
    """
    if seeds < 1 or (jobs is not None and jobs < 1):
        raise ValueError("seeds and jobs must be 1 or more")
    if jobs is not None and scheduler is not None:
        raise ValueError("--jobs counts local processes; leave it out with --scheduler")
    if test is not None and in_order:
        raise ValueError("--test gives the held-out rows; leave out --in-order")
    source = Table.of(table, **(reading or {}))
    data = prepare(source, target, features, ignore, task)
    if test is not None:
        test, rows = Table.of(test, **(reading or {})), np.arange(len(data))
        if test.named:
            for name in data.frame:
                test.find(name)  # to fail before the search and not after
    elif in_order:
        rows = scoring.last_rows(data, test_size).train
    else:
        rows = scoring.holdout(data, test_size, seed).train
    study = Study.of(data, rows, cv, seed)
    recipes = (grid or Grid()).recipes(len(rows), seeds * cv)
    all_seeds = [(seed + k) % 2**32 for k in range(seeds)]
    trials = [Trial(replace(r, seed=s), k) for r in recipes for s in all_seeds for k in range(cv)]
    plan = (
        f"Searching {counted(len(recipes), 'setting')} with {counted(seeds, 'seed')} on {cv} "
        f"folds of {len(rows):,} rows: {len(trials):,} trials."
    )
    told = [*source.notes, plan]
    for note in told:
        tell(note)

    record = None if journal is None else Journal(Path(journal), study)
    earlier = {trial: record.read(trial) for trial in trials} if record else {}
    scores = {trial: score for trial, score in earlier.items() if score is not None}
    reused = len(scores)
    if reused:
        tell(f"Resuming: {reused:,} of them finished earlier.")
    progress(reused, len(trials))
    if left := [trial for trial in trials if trial not in scores]:
        if scheduler is None:
            scored = on_cores(study, left, jobs)
        else:
            scored = on_cluster(study, left, scheduler, tell)
        with closing(scored):
            for trial, score in scored:
                scores[trial] = score
                if record:
                    record.write(trial, score)
                progress(len(scores), len(trials))

    ranking = rank(recipes, all_seeds, cv, scores)
    if math.isnan(ranking[0].score):
        raise ValueError("training diverged with every setting; try a lower --lr")
    settings = {k: v for k, v in asdict(ranking[0].recipe).items() if k != "build"}
    run = train_table(
        source,
        target,
        features=features,
        ignore=ignore,
        task=task,
        test=test,
        test_size=test_size,
        in_order=in_order,
        split_seed=seed,
        **settings,
    )
    run.notes.append(
        f"It was the best of {counted(len(recipes), 'setting')} in a search on {cv} folds, "
        "which never saw the held-out rows."
    )
    if "last_rows" in run.results:
        run.notes.append("The search did see most of the last rows; --in-order holds them out.")
    for note in run.notes:
        if note not in told:
            tell(note)
    return Search(ranking, run, len(trials), reused)
