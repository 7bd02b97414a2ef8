"""A model under examination, and the ways to get its values."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from os import PathLike
from pathlib import Path
from typing import IO, Any, Protocol, cast

import numpy as np

from ort_cffi.authoring.graph import Graph
from ort_cffi.errors import ModelError
from ort_cffi.loading.inspection import inspect_model
from ort_cffi.loading.options import SessionOptions
from ort_cffi.session import Session
from ort_cffi.types.metadata import Node
from ort_cffi.types.value_types import ValueInfo


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


# A trace loads its model many times, which an open file does not allow.
type Reloadable = str | PathLike[str] | bytes | bytearray | memoryview | Graph
type Model = Reloadable | ModelProto | IO[bytes]

# Unless the caller chooses otherwise, the graph stays as it is written. A session that runs once
# gains nothing from a memory plan, or from its own copy of the weights.
_INNER_DEFAULTS: SessionOptions = {
    "optimization": "none",
    "memory_pattern": False,
    "map_weights": True,
    "log_level": "error",  # The real session gives the warnings, once.
}
_BYTES_OF_A_STRING = 100
# The runtime has next to no kernels for earlier opsets, so their models can only be small.
_FIRST_OPSET_THAT_JOINS_INTEGERS = 4


class Subject:
    """One model, with the options and the feed that it runs with.

    Attributes:
        info: Its description.
        feed: Its inputs, in any form that a session takes.
        producers: The node that gives each value, with every value after those that it is made of.
    """

    def __init__(self, model: Reloadable, options: SessionOptions, feed: Any) -> None:
        self.info = inspect_model(model)
        self.feed = feed
        self.producers = _in_graph_order(self.info.nodes)
        self._model = model
        given = cast(
            SessionOptions, {key: value for key, value in options.items() if value is not None}
        )
        # Every run must draw the same random numbers, but a model in ORT format cannot be seeded.
        seed: SessionOptions = {} if self.info.is_ort_format else {"seed": 0}
        self._options = seed | given | {"save_optimized": None, "profile": None}

    def outputs(self) -> dict[str, object]:
        """The outputs of the real session, which is optimised as the options say."""
        with Session(self._model, **self._options | {"expose": None}) as session:
            return dict(session.run(self.feed).items())

    def values(self, names: Sequence[str]) -> dict[str, object]:
        """Load the model with these values exposed, and run it."""
        if not names:
            return {}
        with self._open(self._model, names) as session:
            return dict(session.run(self.feed, names).items())

    def sizes(self) -> dict[str, int]:
        """How many bytes each value to be traced has, with the inputs first, in graph order."""
        if self.info.is_ort_format:
            return {}
        inputs = [value.name for value in self.info.inputs if value.type.kind != "optional"]
        chosen = self._options.get("expose") or "all"
        with self._open(self._model, chosen) as session:
            exposed = {value.name: value for value in (*session.inputs, *session.outputs)}
        names = inputs + [name for name in self.producers if name in exposed]
        shapes = self._shapes([name for name in names if _can_give_shape(exposed[name])])

        sizes = {weight.name: _size(weight, weight.shape or ()) for weight in self.info.weights}
        for name in names:
            if name in shapes:
                sizes[name] = _size(exposed[name], shapes[name])
            else:  # A container or a narrow tensor is seldom larger than what it was made of.
                parts = sources(self.producers[name]) if name in self.producers else []
                sizes[name] = sum(sizes.get(part, 0) for part in parts)
        return {name: sizes[name] for name in names}

    def _shapes(self, tensors: Sequence[str]) -> dict[str, list[int]]:
        """Run the model for the shapes alone, which lets the runtime free each value as usual."""
        opset = self.info.opsets.get("ai.onnx", _FIRST_OPSET_THAT_JOINS_INTEGERS)
        if not tensors or opset < _FIRST_OPSET_THAT_JOINS_INTEGERS:
            return {}
        graph = copy(self._model) if isinstance(self._model, Graph) else Graph(self._model)
        # The runtime starts from the last node, so this has it take each shape as soon as it can.
        names = tensors[::-1]
        # One output is far quicker than many, so the shapes are joined, each with a -1 after it.
        end = graph.node("Constant", value=np.array([-1], np.int64))
        parts = [part for name in names for part in (graph.node("Shape", name), end)]
        output = graph.output(graph.node("Concat", *parts, axis=0), np.int64)
        with self._open(graph, None) as session:
            [joined] = session.run(self.feed, [output])
        shapes = np.split(joined, np.flatnonzero(joined < 0)[:-1] + 1)
        return {name: shape[:-1].tolist() for name, shape in zip(names, shapes, strict=True)}

    def _open(self, model: Reloadable, expose: Iterable[str] | None) -> Session:
        options = _INNER_DEFAULTS | self._options | {"expose": expose, "cache_dir": None}
        return Session(model, **options)


def reloadable(model: Model) -> Reloadable:
    """The model in a form that can be loaded again. What is no model is left to be refused."""
    try:
        if hasattr(model, "SerializeToString"):
            return model.SerializeToString()
        if hasattr(model, "read") and not isinstance(model, io.TextIOBase):
            return model.read()
        if isinstance(model, str | PathLike) and Path(model).is_fifo():
            return Path(model).read_bytes()
    except Exception as error:  # Each kind of file has its own errors, and so has protobuf.
        raise ModelError(f"Cannot read the model: {error!r}") from error
    return model


def sources(node: Node) -> list[str]:
    """Every value that a node reads."""
    return [name for name in node.inputs + node.captured if name]


def _can_give_shape(value: ValueInfo) -> bool:
    """The runtime's Shape operator lacks kernels for some of the types that numpy lacks."""
    if value.type.kind != "tensor" or value.dtype is None:
        return False
    return value.dtype.type.__module__ == "numpy" or value.dtype.name == "bfloat16"


def _size(tensor: ValueInfo, shape: Sequence[int | None]) -> int:
    count = math.prod(size or 0 for size in shape)
    if tensor.dtype is None or tensor.dtype.hasobject:
        return count * _BYTES_OF_A_STRING
    return count * tensor.dtype.itemsize


def _in_graph_order(nodes: Iterable[Node]) -> Mapping[str, Node]:
    """The file's order is kept where it is valid, but the runtime takes nodes in any order."""
    unsorted = {name: node for node in nodes for name in node.outputs if name}
    ordered: dict[str, Node] = {}
    visited: set[str] = set()
    pending = list(reversed(unsorted))
    while pending:
        name = pending.pop()
        if name in ordered:
            continue
        node = unsorted[name]
        missing = [each for each in sources(node) if each in unsorted and each not in ordered]
        if not missing:
            ordered[name] = node
        elif name in visited:
            raise ModelError(f"The model's graph has a cycle through {name!r}.")
        else:
            visited.add(name)
            pending += [name, *reversed(missing)]
    return ordered
