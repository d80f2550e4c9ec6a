"""Hints for Graphviz that keep the flow of data on one line, with weights and targets beside it.

Without them each layer's frame is pushed aside by the next, and a network becomes a staircase.
"""

from collections import Counter
from itertools import islice

from .step_graph import Step, shared


class LayoutHints:
    def __init__(self, steps: list[Step]) -> None:
        self._uses = Counter(source for step in steps for source in step.sources)
        self._main: dict[Step, Step] = {}  # the source that a step is in line with
        self._beside: set[Step] = set()  # steps that stand level with their only user
        # Graphviz chooses a level step's side by its edge's direction, so theirs are reversed.
        self.opposite: set[Step] = set()
        self._rows: dict[Step, list[int]] = {}  # a step's row in the picture, then in each frame
        inputs = (step for step in steps if step.kind == "input" and step.title != "start")
        carries_data = {step for step in inputs if step.copies or not step.within}
        for step in steps:
            if step.sources:
                main = max(step.sources, key=lambda s: (s in carries_data, self._rows[s][0]))
                self._main[step] = main
                if main in carries_data:
                    carries_data.add(step)
                branches = (self._branch(s, step) for s in step.sources if s is not main)
                sides = _free_sides(step, is_in_line=step in carries_data)
                for side, branch in enumerate(islice(filter(None, branches), sides)):
                    self._beside.update(branch)
                    if side == 1:
                        self.opposite.update(branch)
            rows = [1] * (1 + len(step.within))
            for source in step.sources:
                if source not in self._beside:
                    for level in range(1 + len(shared([source.within, step.within]))):
                        rows[level] = max(rows[level], self._rows[source][level] + 1)
            self._rows[step] = rows
        self.length = max(rows[0] for rows in self._rows.values())

    def for_arrow(self, source: Step, step: Step) -> dict[str, str]:
        if source in self._beside:
            return {"minlen": "0"}
        if source is not self._main[step]:
            return {}
        # The data comes from before the whole of any frame that it enters.
        entered = self._rows[step][1 + len(shared([source.within, step.within])) :]
        return {"weight": "20", "minlen": str(max(entered, default=1))}

    def _branch(self, source: Step, step: Step) -> list[Step]:
        """A leaf, or a leaf and one op such as a transpose, that feeds nothing but this step."""
        branch = [source, *source.sources]
        is_private = all(self._uses[part] == 1 and part.within == step.within for part in branch)
        return branch if len(branch) <= 2 and is_private and not branch[-1].sources else []


def _free_sides(step: Step, is_in_line: bool) -> int:
    if step in step.carried:
        return 1  # its loop takes the other
    # A loop's label needs room, and a step that only a loop feeds is itself beside the line.
    return 0 if step.hidden_iterations or (step.carried and not is_in_line) else 2
