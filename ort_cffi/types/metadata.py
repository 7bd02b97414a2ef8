"""What a model says about itself, as plain frozen data."""

from dataclasses import dataclass
from typing import NamedTuple, NoReturn, TypeVar

from ort_cffi.types.display import as_html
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

    def __reduce__(self) -> tuple[object, ...]:
        return FrozenDict, (dict(self),)


@dataclass(frozen=True)
class Metadata:
    """What a model says about itself. A text that the model lacks is empty.

    Attributes:
        producer: The tool that wrote the model.
        graph_name: The name of its main graph.
        domain: Its namespace, such as "com.example".
        description: The model's own documentation.
        graph_description: The main graph's documentation.
        version: The model's version, or 2**63 - 1 if it has none.
        custom: The model's own keys and values, as a read-only dict.

    Examples:
        >>> metadata = ort.Session("relu.onnx").metadata
        >>> metadata.graph_name, metadata.custom
        ('main', {})
    """

    producer: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom: FrozenDict[str, str]


class PlacedNode(NamedTuple):
    """A node as the runtime assigned it: after basic optimisation, before provider fusions.

    Attributes:
        name: The node's name, which may be empty.
        operator: Its type of operator, such as "Relu".
        domain: The operator's domain, which is empty for ONNX's own.

    Examples:
        >>> [node] = ort.Session("relu.onnx").placement["CPUExecutionProvider"]
        >>> node.operator
        'Relu'
    """

    name: str
    operator: str
    domain: str


@dataclass(frozen=True)
class ModelInfo:
    """What `inspect_model` finds. A notebook shows it as tables.

    Attributes:
        inputs: The inputs that a run must be given.
        outputs: The outputs.
        overridable_initializers: The inputs that have a default value.
        metadata: What the model says about itself.
        opsets: The version of each domain of operators. ONNX's own is "ai.onnx".

    Examples:
        >>> info = ort.inspect_model("relu.onnx")
        >>> info.inputs
        (ValueInfo('x0', tensor(float32, [N, 16])),)
        >>> info.opsets
        {'ai.onnx': 21}
    """

    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    overridable_initializers: tuple[ValueInfo, ...]
    metadata: Metadata
    opsets: FrozenDict[str, int]

    def _repr_html_(self) -> str:
        return as_html(self)
