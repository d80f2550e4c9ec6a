"""One search on a table: hold rows out, rank recipes on the rest, then train and score the best."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..model.plan import plan_run
from ..model.predictor import check_size
from ..model.run import Run, check_balance, execute
from ..select.candidates import Candidate, count_weights
from ..select.problem import Problem, packs
from ..select.settings import Recipe
from ..text import counted
from .grid import Grid
from .ranking import Entry, rank, winner
from .trials import METRICS, Journal, Study, Trial
from .workers import on_cluster, on_cores

_BATCHES = 8  # the fewest, if there are that many recipes, so that workers have some to share
_MOST_TOGETHER = 20  # trials
_WORTH_PROCESSES = 3e10  # weights times rows times epochs; fewer end before a process has started


@dataclass
class Search:
    ranking: list[Entry]
    winner: Entry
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
            | {"saved": entry is self.winner}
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
    balance: bool = False,
    journal: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    tell: Callable[[str], None] = lambda note: None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    **options: Any,
) -> Search:
    """Search on a file or a DataFrame, as `tinygrad-bp search` does.

    `options` are those of `plan_run`, which reads the table and holds rows out.
    Finished trials are kept in the folder `journal`, if there is one, and nothing else is written.
    `progress` gets the numbers of finished trials and of all, at the start and after each.
    """
    if seeds < 1 or (jobs is not None and jobs < 1):
        raise ValueError("seeds and jobs must be 1 or more")
    if jobs is not None and scheduler is not None:
        raise ValueError("--jobs counts local processes; leave it out with --scheduler")
    plan = plan_run(table, target, seed=seed, **options)
    check_balance(balance, plan.data)
    study, rows = Study.of(plan.data.take(plan.train), cv, seed, balance), len(plan.train)
    recipes = [replace(r, balance=balance) for r in (grid or Grid()).recipes(rows, seeds * cv)]
    for recipe in recipes:
        check_size(study.problem.x.shape[1], recipe.hidden or (), study.problem.outputs)
    all_seeds = [(seed + k) % 2**32 for k in range(seeds)]
    seeded = [replace(recipe, seed=each) for recipe in recipes for each in all_seeds]
    trials = [Trial(recipe, fold) for recipe in seeded for fold in range(cv)]
    for note in plan.notes:
        tell(note)
    tell(
        f"Searching {counted(len(recipes), 'setting')} with {counted(seeds, 'seed')} on {cv} "
        f"folds of {rows:,} rows: {len(trials):,} trials."
    )

    record = None if journal is None else Journal(Path(journal), study)
    earlier = {trial: record.read(trial) for trial in trials} if record else {}
    scores = {trial: score for trial, score in earlier.items() if score is not None}
    reused = len(scores)
    if reused:
        tell(f"Resuming: {reused:,} of them finished earlier.")
    progress(reused, len(trials))
    unfinished = {trial.recipe for trial in trials if trial not in scores}
    # A batch is run whole or not at all, since its rounding may depend on who is in it.
    if left := [batch for batch in _batches(seeded, cv) if unfinished.intersection(batch)]:
        if scheduler is not None:
            scored = on_cluster(study, left, scheduler, tell)
        else:
            is_quick = cv * sum(_work(r, study.problem) for r in unfinished) < _WORTH_PROCESSES
            scored = on_cores(study, left, jobs or (1 if is_quick else None))
        with closing(scored):
            for trial, score in (item for batch in scored for item in batch.items()):
                if trial not in scores:
                    scores[trial] = score
                    if record:
                        record.write(trial, score)
                    progress(len(scores), len(trials))

    ranking = rank(recipes, all_seeds, cv, scores)
    if math.isnan(ranking[0].score):
        raise ValueError("training diverged with every setting; try a lower --lr")
    chosen = winner(ranking)
    run = execute(plan, chosen.recipe, tell=tell)
    notes = [
        f"It ranked {ranking.index(chosen) + 1} of {counted(len(recipes), 'setting')} in a search "
        f"on {cv} folds, which never saw the held-out rows."
    ]
    if chosen is not ranking[0]:
        notes.append("Those above it are larger, and lead by no more than a standard error.")
    if "last_rows" in run.results:
        notes.append("The search did see most of the last rows; --in-order holds them out.")
    run.notes += notes
    for note in notes:
        tell(note)
    return Search(ranking, chosen, run, len(trials), reused)


def _batches(recipes: list[Recipe], folds: int) -> list[list[Recipe]]:
    """Those that will train at once. They follow from the grid, and not from the workers."""
    size = max(1, min(len(recipes) // _BATCHES, _MOST_TOGETHER // folds))
    alike = [[each.recipe for each in pack] for pack in packs(list(map(Candidate, recipes)))]
    return [pack[start : start + size] for pack in alike for start in range(0, len(pack), size)]


def _work(recipe: Recipe, problem: Problem) -> int:
    rows, inputs = problem.x.shape
    weights = count_weights([inputs, *(recipe.hidden or (100, 100)), problem.outputs])
    return weights * rows * (recipe.epochs or 200)
