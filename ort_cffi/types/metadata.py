"""What a model says about itself, as plain frozen data."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, NoReturn, TypedDict

from ort_cffi.errors import ModelError
from ort_cffi.types.value_types import ValueInfo


class FrozenDict[K, V](dict[K, V]):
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


class Node(NamedTuple):
    """A node of a model's main graph, as its file has it.

    Attributes:
        name: The node's name, which may be empty.
        operator: Its type of operator, such as "Relu".
        inputs: The names of the values that it takes. One that is left out is empty.
        outputs: The names of the values that it gives, likewise.
        domain: The operator's domain, which is empty for ONNX's own.
        captured: The values of the main graph that its subgraphs read.
        inner_operators: The operators in its subgraphs, or in the function that it calls.

    Examples:
        >>> [node] = ort.inspect_model("relu.onnx").nodes
        >>> node.operator, node.inputs, node.outputs
        ('Relu', ('x0',), ('y0',))
    """

    name: str
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    domain: str = ""
    captured: tuple[str, ...] = ()
    inner_operators: tuple[str, ...] = ()


class Contents(TypedDict):
    """The part of a `ModelInfo` that is read only on demand. Pickles hold it as it is."""

    nodes: tuple[Node, ...]
    weights: tuple[ValueInfo, ...]
    parameters: int
    weight_bytes: int
    operators: dict[str, int]
    is_ort_format: bool


@dataclass(frozen=True)
class ModelInfo:
    """What `inspect_model` finds. A notebook shows it as tables.

    The properties are read from the model when one of them is first used. They raise `ModelError`
    if its file has changed by then.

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
        >>> info.operators, info.parameters
        ({'Relu': 1}, 0)
    """

    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    overridable_initializers: tuple[ValueInfo, ...]
    metadata: Metadata
    opsets: FrozenDict[str, int]
    _read_contents: Callable[[], Contents] | None = field(default=None, repr=False, compare=False)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes of the main graph, in the order of the file."""
        return self._contents["nodes"]

    @property
    def weights(self) -> tuple[ValueInfo, ...]:
        """The name and type of each initializer of the main graph."""
        return self._contents["weights"]

    @property
    def parameters(self) -> int:
        """How many elements all the initializers and constant tensors have, in subgraphs too.

        Weights that are packed into bytes, as for MatMulNBits, each count as one.
        """
        return self._contents["parameters"]

    @property
    def weight_bytes(self) -> int:
        """The size of those parameters, external or not. Strings are left out."""
        return self._contents["weight_bytes"]

    @property
    def operators(self) -> FrozenDict[str, int]:
        """The count of each operator, in subgraphs and functions too, with the commonest first."""
        return FrozenDict(self._contents["operators"])

    @property
    def is_ort_format(self) -> bool:
        """Whether the model is in ORT format, whose inner values cannot be exposed."""
        return self._contents["is_ort_format"]

    @cached_property
    def _contents(self) -> Contents:
        if self._read_contents is None:
            raise ModelError("This description was stored without nodes. Inspect the model again.")
        return self._read_contents()

    def __getstate__(self) -> dict[str, object]:
        """The contents go along, since the model may be out of reach where this is loaded."""
        state = {**vars(self), "_read_contents": None}
        with suppress(ModelError):
            state["_contents"] = self._contents
        return state

    def _repr_html_(self) -> str:
        from ort_cffi.types import display, text_tables  # A load has no need of these.

        page = display.as_html(self)
        with suppress(ModelError):
            table = display.contents_table(self.parameters, self.weight_bytes, self.operators)
            page += text_tables.as_html(table)
        return page
