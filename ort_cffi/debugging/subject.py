"""A model under examination, and the ways to get its values."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Unpack, cast
from uuid import uuid4

import numpy as np

from ort_cffi.loading.inspection import inspect_model
from ort_cffi.loading.options import Options, SessionOptions
from ort_cffi.loading.recipe import Builder, Recipe
from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.loading.rewrites.outputs import keep_outputs
from ort_cffi.model import walk
from ort_cffi.model.building import make_node, make_value
from ort_cffi.model.contents import read_nodes
from ort_cffi.model.declarations import declared_info, weight_types
from ort_cffi.model.model_file import ModelFile, ModelSource
from ort_cffi.model.names import ONNX_DOMAIN
from ort_cffi.model.tensor_data import make_tensor
from ort_cffi.session import Session
from ort_cffi.types.dtypes import Shape
from ort_cffi.types.metadata import Node
from ort_cffi.types.value_types import TensorType, Type, ValueInfo

type Model = ModelSource | Builder

# Unless the caller chooses otherwise, the graph stays as it is written. A session that runs once
# gains nothing from its own copy of the weights.
_INNER_DEFAULTS: SessionOptions = {
    "optimization": "none",
    "map_weights": True,
    "log_level": "error",  # The real session gives the warnings, once.
}
_BYTES_OF_A_STRING = 100
# The runtime has next to no kernels for earlier opsets, so their models can only be small.
_FIRST_OPSET_THAT_JOINS_INTEGERS = 4


class _Opened(NamedTuple):
    """A model that has been read already, in a form that `Session` takes."""

    source: ModelFile

    def to_model_file(self, data_dir: str | None, supplied: Mapping[str, bytes]) -> ModelFile:
        return self.source


class Subject:
    """One model, with the options and the feed that it runs with.

    Attributes:
        model: The model, in a form that can be read again.
        info: The inputs and outputs that it declares.
        feed: Its inputs, in any form that a session takes.
        producers: The node that gives each value, with every value after those that it is made of.
        weights: The type of each initializer. ORT format shows neither these nor any nodes.
    """

    def __init__(self, model: Model, options: SessionOptions, feed: Any) -> None:
        recipe = Recipe(model, options)
        self._source = source = recipe.open()
        self._chosen = recipe.options.expose
        self.model = model if isinstance(model, Builder) else source.path or source.data
        self.feed = feed
        self.is_ort_format = source.is_ort_format
        with source.reading():
            source = _pruned(source, recipe.options)
            outline = source.outline
            # Where the file has no graph to read, the runtime describes it or says what is wrong.
            has_graph = outline.HasField("graph")
            self.info = declared_info(source) if has_graph else inspect_model(self.model)
            nodes = walk.in_order(read_nodes(outline), sources, lambda node: node.outputs)
            # The C API cannot ask for a name that holds a NUL.
            self.producers = {
                name: node for node in nodes for name in node.outputs if name and "\0" not in name
            }
            self.weights = weight_types(outline.graph)
        given = {key: value for key, value in options.items() if value is not None}
        # Every run must draw the same random numbers, but a model in ORT format cannot be seeded.
        seed = {} if self.is_ort_format else {"seed": 0}
        unwanted = dict.fromkeys(["save_optimized", "profile", "expose"])
        self._options = cast(SessionOptions, seed | given | unwanted)

    def names(self) -> list[str]:
        """The values to trace, with the inputs first, in graph order."""
        inputs = [value.name for value in self.info.inputs if value.type.kind != "optional"]
        if not self._chosen or self._chosen == "all":
            return inputs + list(self.producers)
        self._open(self._source, expose=self._chosen).close()  # It refuses an unknown name.
        chosen = {*self._chosen, *(value.name for value in self.info.outputs)}
        return inputs + [name for name in self.producers if name in chosen]

    def outputs(self) -> dict[str, object]:
        """The outputs of the real session, which is optimised as the options say."""
        with Session(_Opened(self._source), **self._options) as session:
            return dict(session.run(self.feed).items())

    def values(self, names: Sequence[str]) -> dict[str, object]:
        """Load the model with these values exposed, and run it."""
        if not names:
            return {}
        with self._open(self._source, expose=names) as session:
            return dict(session.run(self.feed, names).items())

    def read(self, groups: Sequence[Sequence[str]], max_bytes: int) -> Iterator[list[object]]:
        """The values of each group of names, from as many runs as it takes to keep the bound.

        The caller must drop each group before it asks for the next, as one array can keep all the
        memory of its run alive.
        """
        names = _each_once(groups)
        values: dict[str, object] = {}
        with self._open(self._source, expose=names) as session:
            types = {value.name: value.type for value in session.outputs}
            dims = self._dims(session.inputs)
            sizes = {name: size for name in names if (size := _size(types[name], dims)) is not None}
            # Where the runtime infers every shape, and all the values fit, this one load will do.
            if len(sizes) == len(names) and sum(sizes.values()) <= max_bytes:
                values = dict(session.run(self.feed, names).items())
        if not values:
            sizes = self._with_sizes_of({name: types[name] for name in names}, sizes)
        for portion in _portions(groups, sizes, max_bytes):
            values = values or self.values(_each_once(portion))
            for group in portion:
                yield [values[name] for name in group]
            values = {}

    def _dims(self, inputs: Sequence[ValueInfo]) -> dict[str, int]:
        """The sizes of the named dimensions, as far as the arrays of the feed show them."""
        feed = self.feed
        if isinstance(feed, list | tuple):
            feed = dict(zip((value.name for value in inputs), feed, strict=False))
        dims: dict[str, int] = {}
        for value in inputs if isinstance(feed, Mapping) else ():
            shape = getattr(feed.get(value.name), "shape", ())
            for name, size in zip(value.dim_names or (), shape, strict=False):
                if name:
                    dims[name] = max(size, dims.get(name, 0))
        return dims

    def _with_sizes_of(self, types: Mapping[str, Type], sizes: dict[str, int]) -> dict[str, int]:
        """The bytes of all these values, of which the runtime could infer only some."""
        sizes = {name: _size(weight, {}) or 0 for name, weight in self.weights.items()} | sizes
        unknown = [name for name in types if name not in sizes]
        counts = self._counts([name for name in unknown if _can_give_shape(types[name])])
        for name in unknown:
            if name in counts:
                sizes[name] = counts[name] * _item_size(types[name])
            else:  # A container or a narrow tensor is seldom larger than what it was made of.
                parts = sources(self.producers[name]) if name in self.producers else []
                sizes[name] = sum(sizes.get(part, 0) for part in parts)
        return sizes

    def _counts(self, tensors: Sequence[str]) -> dict[str, int]:
        """Run the model for the shapes alone, which lets the runtime free each value as usual."""
        opset = self._source.opsets.get(ONNX_DOMAIN, 0)
        if not tensors or 0 < opset < _FIRST_OPSET_THAT_JOINS_INTEGERS:
            return {}
        model, joined = self._source.copy_outline(), uuid4().hex
        if not opset:
            model.opset_import.add(version=_FIRST_OPSET_THAT_JOINS_INTEGERS)
        # The runtime starts from the last node, so this has it take each shape as soon as it can.
        shapes = {name: f"{joined}:{name}" for name in reversed(tensors)}
        # One output is far quicker than many, so the shapes are joined, each with a -1 after it.
        end = f"{joined}:"
        nodes = [make_node("Constant", [], [end], value=make_tensor("", np.array([-1], np.int64)))]
        nodes += [make_node("Shape", [name], [shape]) for name, shape in shapes.items()]
        parts = [part for shape in shapes.values() for part in (shape, end)]
        model.graph.node.extend([*nodes, make_node("Concat", parts, [joined], axis=0)])
        model.graph.output.append(make_value(joined))
        kept = self._options.get("outputs") and [*(each.name for each in self.info.outputs), joined]
        source = self._source.with_outline(model)
        # The further readers of the logits would keep them from being cut to the last position.
        with self._open(source, outputs=kept, last_position=False) as session:
            [sizes] = session.run(self.feed, [joined])
        starts = np.flatnonzero(np.append(-1, sizes[:-1]) < 0)
        return dict(zip(shapes, np.multiply.reduceat(abs(sizes), starts).tolist(), strict=True))

    def _open(self, source: ModelFile, **changes: Unpack[SessionOptions]) -> Session:
        options = _INNER_DEFAULTS | self._options | {"cache_dir": None} | changes
        return Session(_Opened(source), **options)


def sources(node: Node) -> list[str]:
    """Every value that a node reads."""
    return [name for name in node.inputs + node.captured if name]


def _each_once(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))


def _portions[G: Collection[str]](
    groups: Iterable[G], sizes: Mapping[str, int], max_bytes: int
) -> Iterator[list[G]]:
    portion: list[G] = []
    total = 0
    for group in groups:
        size = sum(sizes[name] for name in set(group))
        if portion and total + size > max_bytes:
            yield portion
            portion, total = [], 0
        portion.append(group)
        total += size
    yield portion


def _pruned(source: ModelFile, options: Options) -> ModelFile:
    draft = Draft(source, options, is_written=False)
    if options.outputs:
        keep_outputs(draft)
    return draft.source


def _can_give_shape(declared: Type) -> bool:
    """The runtime's Shape operator lacks kernels for some of the types that numpy lacks."""
    if type(declared) is not TensorType or declared.dtype is None:
        return False
    return declared.dtype.type.__module__ == "numpy" or declared.dtype.name == "bfloat16"


def _size(declared: Type, dims: Mapping[str, int]) -> int | None:
    """A tensor's bytes, if its shape is known."""
    shape = declared.resolve(dims) if isinstance(declared, TensorType) else None
    if shape is None or None in shape:
        return None
    return math.prod(cast(Shape, shape)) * _item_size(declared)


def _item_size(declared: Type) -> int:
    dtype = declared.dtype if isinstance(declared, TensorType) else None
    return _BYTES_OF_A_STRING if dtype is None or dtype.hasobject else dtype.itemsize
