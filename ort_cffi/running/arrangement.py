"""From the outputs that are fetched to those that were asked for."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from ort_cffi.loading.zipmap import ZipMap
from ort_cffi.running.outputs import Outputs, outputs_class

Arrange = Callable[[Sequence[Any]], Outputs]


def arrangement(
    names: tuple[str, ...], zip_maps: Mapping[str, ZipMap]
) -> tuple[tuple[str, ...], Arrange]:
    """What to fetch, and what makes `Outputs` of it.

    Each output is fetched once, and a ZipMap's by way of its scores.
    """
    sources = [zip_maps[name].scores if name in zip_maps else name for name in names]
    positions = {name: position for position, name in enumerate(dict.fromkeys(sources))}
    as_outputs = outputs_class(names)
    if tuple(positions) == names:
        return names, as_outputs

    steps: list[tuple[int, Callable[[Any], Any] | None]] = []
    given: set[str] = set()
    for name, source in zip(names, sources, strict=True):
        finish = zip_maps[name].rows if name in zip_maps else deepcopy if name in given else None
        steps.append((positions[source], finish))
        given.add(name)

    def arrange(fetched: Sequence[Any]) -> Outputs:
        return as_outputs([finish(fetched[at]) if finish else fetched[at] for at, finish in steps])

    return tuple(positions), arrange
