"""`Outputs`: the result of a run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import lru_cache
from itertools import islice
from typing import Any, ClassVar, SupportsIndex

import numpy as np

from ort_cffi.errors import unknown
from ort_cffi.types.dtypes import dtype_name

_item_at = tuple.__getitem__
# A decoder has dozens of outputs, each of thousands of numbers, so `repr` leaves most out.
_MOST_SHOWN, _MOST_ELEMENTS_SHOWN, _MOST_CHARACTERS = 8, 100, 2000


class Outputs(tuple[Any, ...]):
    """A tuple of a run's outputs that also takes their names, like `sqlite3.Row`.

    Indexing it with a name that it lacks raises `KeyError`.

    Examples:
        >>> outputs = ort.Session("relu.onnx")([[-1] * 16])
        >>> outputs["y0"] is outputs[0]
        True
    """

    __slots__ = ()
    _names: ClassVar[tuple[str, ...]] = ()
    _positions: ClassVar[dict[str, int]] = {}

    def __getitem__(self, key: str | SupportsIndex | slice) -> Any:
        if isinstance(key, str):
            try:
                key = self._positions[key]
            except KeyError:
                raise KeyError(unknown("output", key, self._positions)) from None
        return _item_at(self, key)

    def __contains__(self, item: object) -> bool:
        if isinstance(item, str):
            return item in self._positions
        return any(item is own for own in self)

    def keys(self) -> list[str]:
        """Give the outputs' names, in order."""
        return list(self._names)

    def values(self) -> list[Any]:
        """Give the outputs, in order."""
        return list(self)

    def items(self) -> Iterator[tuple[str, Any]]:
        """Give each output's name with the output."""
        return zip(self._names, self, strict=True)

    def __repr__(self) -> str:
        shown = [f"{name!r}: {_brief(value)}" for name, value in islice(self.items(), _MOST_SHOWN)]
        if len(self) > len(shown):
            shown.append(f"and {len(self) - len(shown)} more")
        return f"Outputs({', '.join(shown)})"

    def __reduce__(self) -> tuple[object, ...]:
        return make_outputs, (self._names, tuple(self))


def _brief(value: object) -> str:
    if isinstance(value, np.ndarray) and value.size > _MOST_ELEMENTS_SHOWN:
        return f"<{dtype_name(value.dtype)} array of shape {list(value.shape)}>"
    if isinstance(value, list):
        is_long = len(value) > _MOST_SHOWN
        return f"<list of {len(value)} items>" if is_long else f"[{', '.join(map(_brief, value))}]"
    text = repr(value)
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."


type Arrange = Callable[[Sequence[object]], Outputs]
type Finish = Callable[[Any], object]


@lru_cache(maxsize=256)
def outputs_class(names: tuple[str, ...]) -> type[Outputs]:
    """The names live in a class, so that making an instance costs no more than a tuple."""
    positions: dict[str, int] = {}
    for position, name in enumerate(names):
        positions.setdefault(name, position)
    return type("Outputs", (Outputs,), {"__slots__": (), "_names": names, "_positions": positions})


def make_outputs(names: tuple[str, ...], values: Sequence[object]) -> Outputs:
    return outputs_class(names)(values)


def arrangement(
    names: tuple[str, ...], finishers: Mapping[str, Finish]
) -> tuple[tuple[str, ...], Arrange]:
    """What to fetch for these names, which is each output once, and what makes `Outputs` of that.

    An output with a finisher is passed through it. One that is asked for again is copied.
    """
    as_outputs = outputs_class(names)
    positions: dict[str, int] = {}
    steps: list[tuple[int, Finish | None]] = []
    for name in names:
        finish = finishers.get(name) or (deepcopy if name in positions else None)
        steps.append((positions.setdefault(name, len(positions)), finish))
    if not any(finish for _, finish in steps):
        return names, as_outputs

    def arrange(fetched: Sequence[object]) -> Outputs:
        outputs = []
        for position, finish in steps:
            outputs.append(finish(fetched[position]) if finish else fetched[position])
        return as_outputs(outputs)

    return tuple(positions), arrange
