"""`Outputs`: the result of a run."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, ClassVar

from ort_cffi.errors import unknown

_item_at = tuple.__getitem__


class Outputs(tuple[Any, ...]):
    """A tuple of a run's outputs that also takes their names, like `sqlite3.Row`."""

    __slots__ = ()
    _names: ClassVar[tuple[str, ...]] = ()
    _positions: ClassVar[dict[str, int]] = {}

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            try:
                key = self._positions[key]
            except KeyError:
                raise KeyError(unknown("output", key, self._positions)) from None
        return _item_at(self, key)

    def __contains__(self, item: object) -> bool:
        return (
            item in self._positions if isinstance(item, str) else any(item is own for own in self)
        )

    def keys(self) -> list[str]:
        return list(self._names)

    def values(self) -> list[Any]:
        return list(self)

    def items(self) -> Iterator[tuple[str, Any]]:
        return zip(self._names, self, strict=True)

    def __repr__(self) -> str:
        return f"Outputs({', '.join(f'{name!r}: {value!r}' for name, value in self.items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return make_outputs, (self._names, tuple(self))


@lru_cache(maxsize=256)
def outputs_class(names: tuple[str, ...]) -> type[Outputs]:
    """The names live in a class, so that making an instance costs no more than a tuple."""
    positions = {name: position for position, name in reversed(list(enumerate(names)))}
    return type("Outputs", (Outputs,), {"__slots__": (), "_names": names, "_positions": positions})


def make_outputs(names: tuple[str, ...], values: Sequence[object]) -> Outputs:
    return outputs_class(names)(values)
