"""Whether a loop trains anything, told by replaying its body from snapshots of its variables."""

import contextlib
import copy
import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..auditing import naming
from ..auditing.slots import Layout
from ..auditing.subject import NO_RATE, Subject, Values, retention, same
from ..auditing.variables import Cells, Variables
from ..core.trees import leaves
from .instrument import HOOK, Loop
from .recorder import Record, Recorder
from .source import Location

MOST_RATES = 40  # lone numbers that are tried as the learning rate
LEAST_SHARE = 0.3  # of a nudge to a weight, that is left after a step


def variables_in(loop: Loop, body: Any, mentioned: set[str]) -> Variables:
    """All that the body can reach. A weight with several names goes by the first that is added."""
    variables, cells, own = Variables(), Cells(body), body.__globals__
    # What the body assigns before reading may be left over from an earlier loop, so it comes last.
    others = [name for name in [*cells.cells, *own, *sorted(mentioned)] if name in mentioned]
    others = [name for name in others if name not in loop.writes]
    for name in dict.fromkeys([*loop.reads, *others, *loop.writes]):
        if name in cells.cells:
            variables.add(cells, [name], "locals")
        else:
            variables.add(own, [name], "globals")
    variables.add(own, [name for name in cells.cells if name in own], "globals")
    for name, module in list(sys.modules.items()):
        if inspect.ismodule(module) and HOOK in vars(module) and vars(module) is not own:
            variables.add(vars(module), [key for key in vars(module) if key in mentioned], name)
    return variables


class Snapshot:
    """A loop's variables at the start of one iteration."""

    def __init__(self, variables: Variables) -> None:
        layout = Layout(variables.read(), shares_data=True)
        self.numbers = {name: np.array(slot.original) for name, slot in layout.slots.items()}
        arrays = {n: s for n, s in layout.slots.items() if isinstance(s.original, np.ndarray)}
        self.values = layout.copy({n: s.to_user_type(self.numbers[n]) for n, s in arrays.items()})

    def has(self, values: Values) -> bool:
        return all(same(self.numbers.get(name), value) for name, value in values.items())

    def changed_by(self, later: "Snapshot") -> set[str]:
        shared = self.numbers.keys() & later.numbers.keys()
        return {name for name in shared if not same(later.numbers[name] * 1.0, self.numbers[name])}


class Rate(NamedTuple):
    """Where the learning rate is: in variables, or written out at some sites."""

    slots: Sequence[str] = ()
    sites: Sequence[int] = ()


def _at_rate(
    recorder: Recorder, sites: Sequence[int], run: Callable, net: Any, rate: float = NO_RATE
) -> Any:
    """Run code with this rate at some sites. It reaches `net` through its own variables."""
    recorder.numbers = dict.fromkeys(sites, rate)
    try:
        return run()
    except SystemExit:  # as a program may do once it has converged
        return None
    finally:
        recorder.numbers = {}


class Replay(NamedTuple):
    """A loop's body, and the snapshot that it starts from.

    A body that `looks_ahead` ends with the forward pass that the next iteration's update will use.
    """

    recorder: Recorder
    body: Callable[[], Any]
    variables: Variables
    snapshot: Snapshot
    iteration: int
    looks_ahead: bool = False

    def subject(self, rate: Rate, loss: Any = None) -> Subject:
        """The loss runs at no rate, so that updates on the way to it change nothing."""
        subject = Subject(
            self.snapshot.values,
            loss=functools.partial(_at_rate, self.recorder, rate.sites, loss or self.body),
            step=functools.partial(_at_rate, self.recorder, rate.sites, self.body),
            variables=self.variables,
            rates=rate.slots,
            shares_data=True,
        )
        subject.runs_loss_first = self.looks_ahead
        subject.seed = self.iteration  # so that each iteration may draw another row
        return subject

    def words_for(self, rate: Rate) -> str | None:
        numbers = {self.recorder.sites[site].text for site in rate.sites}
        return ", ".join([*rate.slots, *numbers]) or None

    def record_all(self, point: Values, reports: bool = False) -> Record:
        return self.record(Rate(), point, range(len(self.recorder.sites)), reports)

    def record(self, rate: Rate, point: Values, sites: Container[int], reports: bool) -> Record:
        run = functools.partial(self.recorder.record, self.body, sites, None, reports)
        subject = self.subject(rate, run)
        return subject.run(subject.user_loss, subject.build(point))


class TrainingLoop:
    """`kept` has the slots that are fed back: the change in each depends on its own value.

    With each goes the share of a nudge that is left after the iteration.
    """

    def __init__(self, loop: Loop, replay: Replay, changing: set[str], first: Snapshot) -> None:
        self.location, self.replay = loop.location, replay
        self.subject = subject = replay.subject(Rate())
        self.after = subject.outcome({})
        moved = [name for name in subject.own if name in changing and self._moves(name, self.after)]
        self.data = changing - set(moved)  # such as the loop's own variable
        moved = [
            n for n in moved if self.after[n].dtype.kind == "f" and not loop.is_loop_variable(n)
        ]
        self.made_later = [name for name in moved if name not in first.numbers]
        self.kept: dict[str, float] = {}
        drawn = {name: subject.draw(name, positive=True) for name in moved}
        # The gradient of a hinge changes only with a long nudge.
        for point, size in (({}, 0.05), (drawn, 0.05), ({}, 3)):
            with contextlib.suppress(Exception):  # our values may be to blame
                self.kept |= self._fed_back([n for n in moved if n not in self.kept], point, size)
        self.kept = {name: self.kept[name] for name in moved if name in self.kept}
        # An optimiser's state starts at zero. So may a bias, but enough weights do not.
        blank = {name for name in self.kept if not np.any(first.numbers.get(name, 0))}
        self.weights = {
            name
            for name, share in self.kept.items()
            if share > LEAST_SHARE and not (naming.says_error(name) or naming.says_rate(name))
            if naming.says_weight(name) or (name not in blank and subject.own[name].shape)
        }
        # State may have its weight's name, as `m['W1']` does, so only its zeros give it away.
        has_named_weights = any(map(naming.says_weight, self.weights - blank))
        self.state = blank if has_named_weights else blank - self.weights

    def at_iteration(self, replay: Replay) -> "TrainingLoop":
        """The same loop, with the rows of another iteration."""
        other = copy.copy(self)
        other.replay = replay._replace(looks_ahead=self.replay.looks_ahead)
        other.subject = other.replay.subject(Rate())
        return other

    def _moves(self, name: str, after: Values) -> bool:
        return name in after and not same(after[name] * 1.0, self.subject.own[name])

    def _fed_back(self, names: list[str], point: Values, size: float) -> dict[str, float]:
        subject, kept = self.subject, {}
        base = subject.outcome(point) if names else {}
        for name in names:
            nudged = subject.nudged(point, [name], size, up=True)
            nudge = nudged[name] - subject.value(name, point)
            with contextlib.suppress(Exception):
                response = subject.outcome(nudged)[name] - base[name]
                if response.size == nudge.size:
                    response = response.reshape(nudge.shape)
                elif isinstance(subject.layout.slots[name].original, list):
                    continue  # it grows, as a history of the loss does
                elif response.any():  # an update of the wrong shape
                    kept[name] = 1.0
                is_live = (response != 0) & (np.abs(response - nudge) > 1e-12)
                if is_live.any():
                    kept.setdefault(name, retention(nudge, response))
        return kept

    @functools.cached_property
    def completeness(self) -> tuple[int, bool]:
        """A row of zeros hides a weight, and the first iteration may yet have to make the state."""
        size = sum(self.subject.own[name].size for name in self.kept)
        return size, bool(self.made_later) and self._steer(self.made_later, self.kept)

    def _steer(self, names: list[str], others: Iterable[str]) -> bool:
        """Whether a nudge to some slots changes what the body makes of the others."""
        with contextlib.suppress(Exception):  # our values may be to blame
            after = self.subject.outcome(self.subject.nudged({}, names, 0.1))
            return not all(same(after[name], self.after[name]) for name in others)
        return False

    @property
    def trains(self) -> bool:
        """A state that fades quickly is no weight, unless a large rate is the cause."""
        is_kept = any(
            share > LEAST_SHARE or naming.says_weight(n) for n, share in self.kept.items()
        )
        return is_kept or (bool(self.kept) and self.rate != Rate())

    @property
    def surely_trains(self) -> bool:
        """The state of a recurrent cell is fed back too, but it starts at zero or fades quickly."""
        is_kept = any(abs(self.kept[name] - 1) < 0.1 for name in self.weights)
        return is_kept or any(map(naming.says_weight, self.weights)) or self.rate != Rate()

    def ends_with_a_pass(self) -> bool:
        """Whether it computes with the new weights, and does not just apply a stale gradient."""
        subject = self.replay.subject(self.rate)
        moved, still = subject.outcome({}), subject.outcome({}, NO_RATE)
        lasting = {name for name, share in self.kept.items() if share > LEAST_SHARE}
        results = set(subject.floats) - lasting - set(self.rate.slots)
        return not all(same(moved[n], still[n]) for n in results & moved.keys() & still.keys())

    def accumulates_gradients(self, snapshots: list[Snapshot]) -> bool:
        """Whether some iterations only add to a gradient, which this one then applies."""
        own = self.subject.own
        shapes = {own[name].shape for name in self.weights}
        changes = (one.changed_by(next_) for one, next_ in itertools.pairwise(snapshots))
        gathered = set().union(*(names for names in changes if names.isdisjoint(self.weights)))
        sums = [n for n in self.subject.arrays if n in gathered and own[n].shape in shapes]
        return any(self._steer([name], self.weights) for name in sums)

    @functools.cached_property
    def full_record(self) -> Record:
        return self.replay.record_all({})

    @functools.cached_property
    def with_reports(self) -> Record:
        """Likewise, with the blocks that report progress only now and then."""
        with contextlib.suppress(Exception):
            return self.replay.record_all({}, reports=True)
        return self.full_record

    @functools.cached_property
    def rate(self) -> Rate:
        """The number, or else the several, without which the weights stand still."""
        still_anyway = self._stopped_by(Rate())
        best, most = Rate(), 0
        for option in self._possible_rates(still_anyway):
            still = self._stopped_by(option)
            stopped, moving = still - still_anyway, self.weights - self.state - still
            # Some may go on moving: a running mean looks like a weight here.
            if stopped and len(moving) <= len(stopped) / 2 and len(still) > most:
                best, most = option, len(still)
        return best

    def _possible_rates(self, still_anyway: set[str]) -> Iterator[Rate]:
        subject, sites = self.subject, self.replay.recorder.sites
        lone = [n for n, value in subject.own.items() if not value.shape and n not in self.kept]
        named = [name for name in lone if naming.says_rate(name)]
        others = [name for name in lone if name in subject.floats and name not in named]
        for name in (named + others)[:MOST_RATES]:
            yield Rate([name])
        yield Rate(named)
        # The same number may be written in each update, and elsewhere for another purpose.
        written = [site for site in self.full_record if sites[site].kind == "number"][-MOST_RATES:]
        stoppers = [site for site in written if self._stopped_by(Rate(sites=[site])) - still_anyway]
        for group in (stoppers, written):
            for text in dict.fromkeys(sites[site].text for site in reversed(group)):
                yield Rate(sites=[site for site in group if sites[site].text == text])

    def _stopped_by(self, rate: Rate) -> set[str]:
        """What no longer moves if the rate is 0, and an optimiser has no state."""
        point = {name: np.zeros_like(self.subject.own[name]) for name in self.state}
        with contextlib.suppress(Exception):
            after = self.replay.subject(rate).outcome(point, 0.0)
            return {n for n in self.kept if same(after[n] * 1.0, self.subject.value(n, point))}
        return set()

    @functools.cached_property
    def updates(self) -> Mapping[str, int]:
        """The site that updates each slot: the first whose value is its change or its new value."""
        found: dict[str, int] = {}
        sites = self.replay.recorder.sites
        for name in filter(self.after.__contains__, self.subject.own):
            new, old = self.after[name], self.subject.own[name]
            if not self._moves(name, self.after):
                continue
            forms = [new] if new.size != old.size else [new, new - old.reshape(new.shape)]
            matches = [
                site
                for site, values in self.full_record.items()
                if sites[site].kind in ("value", "loss") and _holds(values, forms)
            ]
            last_word = set(naming.words_of(name)[-1:])
            by_name = [s for s in matches if last_word <= set(naming.words_of(sites[s].target))]
            if matches:
                found[name] = (by_name or matches)[0]
        return found

    def location_of(self, name: str | None) -> Location:
        if name is None or name not in self.updates:
            return self.location
        return self.replay.recorder.sites[self.updates[name]].location


def cost(record: Record) -> int:
    """How many numbers a run computed."""
    sizes = (getattr(value, "size", 1) for value in leaves(list(record.values())))
    return sum(size for size in sizes if isinstance(size, int))


def _holds(values: list, forms: list[np.ndarray]) -> bool:
    """Whether one of a site's values is, but for its sign, a form or the form's largest element."""
    for value in leaves(values):
        if isinstance(value, np.ndarray | float) and np.asarray(value).dtype.kind == "f":
            sizes = np.abs(np.asarray(value))
            tops = (np.abs(form).max() for form in forms if sizes.size <= form.size)
            if sizes.size and any(np.isclose(sizes.max(), top, 1e-6, 0) for top in tops):
                return True
    return False


def training_loop(loop: Loop, replays: list[Replay], last: Snapshot) -> TrainingLoop | None:
    """The best iteration to audit, if the loop trains."""
    snapshots = [*(replay.snapshot for replay in replays), last]
    changes = [one.changed_by(next_) for one, next_ in itertools.pairwise(snapshots)]
    changing = set().union(*changes)
    # A loop over layers or elements changes something else at each iteration.
    floats = {name for name, value in last.numbers.items() if value.dtype.kind == "f"}
    changes = [
        {name for name in names & floats if not loop.is_loop_variable(name)} for names in changes
    ]
    recurs = [any(name in later for later in changes[1:]) for name in changes[0]]
    if not any(changes) or (len(changes) > 1 and changes[0] and not any(recurs)):
        return None

    def training(replays: list[Replay]) -> list[TrainingLoop]:
        iterations = []
        for replay in replays:
            with contextlib.suppress(Exception):  # an iteration that ends the loop may not run
                iterations.append(TrainingLoop(loop, replay, changing, snapshots[0]))
        return [iteration for iteration in iterations if iteration.trains]

    iterations = training(replays)
    for iteration in training([replays[0]._replace(looks_ahead=True)]):
        # Only with a rate can the forward pass be run without the update.
        known = {name for other in iterations for name in other.kept}
        if iteration.weights - known and iteration.rate != Rate() and iteration.ends_with_a_pass():
            return iteration
    # A loop over layers has scratch variables that recur, but it feeds back into no weight twice.
    fed_back = [name for iteration in iterations for name in iteration.kept]
    if not iterations or (len(iterations) > 1 and len(set(fed_back)) == len(fed_back)):
        return None
    most = max(iteration.completeness for iteration in iterations)
    iterations = [iteration for iteration in iterations if iteration.completeness == most]
    # The first iteration may also score a test set.
    least = min(cost(iteration.full_record) for iteration in iterations)
    return next(iteration for iteration in iterations if cost(iteration.full_record) <= 5 * least)
