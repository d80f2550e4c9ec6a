"""A small local search, for the planners."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

Key = TypeVar("Key")
Option = TypeVar("Option")


def descend(
    choice: dict[Key, Option],
    options: Mapping[Key, Sequence[Option]],
    cost: Callable[[dict[Key, Option], Key], float],
) -> dict[Key, Option]:
    """Change one key's option at a time, for as long as that lowers the cost.

    `cost` is told which key is in question, so it may leave out what that key cannot affect.
    """
    improved = True
    while improved:
        improved = False
        for key, candidates in options.items():
            best, lowest = choice[key], cost(choice, key)
            for option in [option for option in candidates if option != best]:
                choice[key] = option
                if (price := cost(choice, key)) < lowest - 1e-6:
                    best, lowest, improved = option, price, True
            choice[key] = best
    return choice
