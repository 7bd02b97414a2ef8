"""What a model says about itself, as plain frozen data."""

from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar

from ort_cffi.types.value_types import ValueInfo

K = TypeVar("K")
V = TypeVar("V")


class FrozenDict(dict[K, V]):
    """A dict that cannot be changed. Unlike a mapping proxy, it pickles and serialises."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("This mapping is read-only.")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


@dataclass(frozen=True)
class Metadata:
    """`version` is 2**63 - 1 if the model has none. `custom` holds its own keys and values."""

    producer: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom: FrozenDict[str, str]


class PlacedNode(NamedTuple):
    """A node as the runtime assigned it: after basic optimisation, before provider fusions."""

    name: str
    operator: str
    domain: str


@dataclass(frozen=True)
class ModelInfo:
    """What `inspect_model` finds. `opsets` maps each domain to its version; ONNX's is "ai.onnx"."""

    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    overridable_initializers: tuple[ValueInfo, ...]
    metadata: Metadata
    opsets: FrozenDict[str, int]

    def _repr_html_(self) -> str:
        from ort_cffi.types.display import as_html

        return as_html(self)
