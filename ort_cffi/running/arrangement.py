"""From the outputs that are fetched to those that were asked for."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from ort_cffi.running.outputs import Outputs, outputs_class

Arrange = Callable[[Sequence[Any]], Outputs]


def arrangement(
    names: tuple[str, ...], finishers: Mapping[str, Callable[[Any], Any]]
) -> tuple[tuple[str, ...], Arrange]:
    """What to fetch, which is each output once, and what makes `Outputs` of it."""
    positions = {name: position for position, name in enumerate(dict.fromkeys(names))}
    as_outputs = outputs_class(names)
    if len(positions) == len(names) and finishers.keys().isdisjoint(names):
        return names, as_outputs

    unseen = dict.fromkeys(names)
    steps = [(positions[name], finishers.get(name) or unseen.pop(name, deepcopy)) for name in names]

    def arrange(fetched: Sequence[Any]) -> Outputs:
        outputs = []
        for position, finish in steps:
            outputs.append(finish(fetched[position]) if finish else fetched[position])
        return as_outputs(outputs)

    return tuple(positions), arrange
