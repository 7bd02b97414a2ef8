"""Building a model, or building around one, through the runtime's editor API."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ort_cffi.authoring.graph_builder import Node, Parts, create_session, names_in
from ort_cffi.errors import InputError, ModelError
from ort_cffi.loading.options import NativeOptions
from ort_cffi.native import Handle, Pointer
from ort_cffi.onnx_format.model_file import ModelData, ModelFile
from ort_cffi.onnx_format.wire import WireError
from ort_cffi.session import Session
from ort_cffi.types.dtypes import STRING, Array
from ort_cffi.types.paths import StrPath, absolute
from ort_cffi.types.value_types import ANY_TENSOR, tensor_type
from ort_cffi.values.arrays import as_array
from ort_cffi.values.strings import as_bytes

DEFAULT_OPSET = 21
Dims = Iterable[int | str | None]


class Graph:
    """A model under construction, which `Session` takes like any other. Values go by name.

    With a `base` model, the nodes are added to it. They may read any of its values, and produce
    any of its inputs. Its other inputs stay, and so do its outputs unless some are declared here.
    """

    def __init__(
        self,
        base: ModelData | None = None,
        *,
        opset: int = DEFAULT_OPSET,
        domains: Mapping[str, int] | None = None,
    ) -> None:
        """`opset` is ONNX's, unless the base has its own. Other `domains` default to version 1."""
        self.base = absolute(base) if isinstance(base, str | os.PathLike) else base
        self._parts = Parts({"": opset, **(domains or {})}, {}, {}, {}, [])
        self._defined: set[str] = set()

    def input(self, name: str, dtype: DTypeLike, shape: Dims | None = None) -> str:
        """Declare an input. Each dimension is a size, a name, or None."""
        declared = tensor_type(dtype, shape)
        self._parts.inputs[self._define(name)] = declared
        return name

    def output(self, name: str, dtype: DTypeLike, shape: Dims | None = None) -> str:
        """Declare that a value is an output."""
        self._parts.outputs[name] = tensor_type(dtype, shape)
        return name

    def initializer(
        self, value: object, name: str | None = None, dtype: DTypeLike | None = None
    ) -> str:
        """Add a copy of an array as a constant. `dtype` is for lists and numbers."""
        try:
            array = as_array(value, ANY_TENSOR if dtype is None else tensor_type(dtype)).copy()
        except InputError as error:
            raise InputError(f"Cannot make an initializer: {error}.") from None
        name = name or self._fresh_name("constant")
        if array.dtype == STRING:  # The editor API refuses these, but not a node that makes them.
            flat = self.node("Constant", value_strings=array.ravel().tolist() or [""])
            shape = np.array(array.shape, np.int64)
            # To Reshape, a zero means that the dimension stays.
            return str(self.node("Reshape" if array.size else "Expand", flat, shape, outputs=name))
        self._parts.initializers[self._define(name)] = array
        return name

    def node(
        self,
        operator: str,
        /,
        *inputs: str | Array | np.generic | None,
        outputs: str | int | Iterable[str] = 1,
        domain: str = "",
        name: str = "",
        **attributes: Any,
    ) -> Any:
        """Add a node, and give the name of its output, or a tuple of names if it has several.

        An input is a name, an array for a constant, or None if it is left out.
        `outputs` is a name, several names, or how many names to make up.
        """
        if isinstance(attributes.get("value"), np.ndarray | np.generic) and not domain:
            # The editor API has no tensor attributes. These nodes have equivalents without them.
            if operator == "Constant":
                operator, inputs = "Identity", (attributes.pop("value"),)
            elif operator == "ConstantOfShape":
                operator, inputs = "Expand", (np.reshape(attributes.pop("value"), ()), *inputs)
        prepared = {key: _attribute(key, value) for key, value in attributes.items()}
        input_names = [self._input_name(given) for given in inputs]
        if isinstance(outputs, int):
            names = [self._define(self._fresh_name(operator)) for _ in range(outputs)]
        else:
            names = [
                self._define(each) if each else ""
                for each in ([outputs] if isinstance(outputs, str) else outputs)
            ]
        self._parts.opsets.setdefault(domain, 1)
        node_name = name or self._fresh_name(f"{operator}_{len(self._parts.nodes)}")
        self._parts.nodes.append(Node(operator, domain, node_name, input_names, names, prepared))
        return names[0] if len(names) == 1 else tuple(names)

    def save(self, path: StrPath, **options: Any) -> None:
        """Write the model as it is. `options` are those that `Session` needs to load it."""
        Session(self, **{"optimization": "none", **options, "save_optimized": path}).close()

    def create_session(
        self, base: ModelFile | None, native: NativeOptions, prepacked: Pointer
    ) -> Handle:
        """For `Session` to call."""
        return create_session(self._parts, base, native, prepacked)

    def __copy__(self) -> Self:
        twin = type(self)(self.base)
        twin._parts = Parts(*(part.copy() for part in self._parts))  # type: ignore[arg-type]
        twin._defined = self._defined.copy()
        return twin

    def __repr__(self) -> str:
        parts = self._parts
        return f"<Graph {list(parts.inputs)} -> {list(parts.outputs)}, {len(parts.nodes)} nodes>"

    def _input_name(self, given: object) -> str:
        if given is None or isinstance(given, str):
            return given or ""
        if isinstance(given, int | float | list | tuple):
            raise InputError(f"Give the constant {given!r:.40} a dtype, as with np.float32(...).")
        return self.initializer(given)

    def _fresh_name(self, stem: str) -> str:
        names = (f"{stem}:{number}" for number in count(len(self._defined)))
        return next(name for name in names if name not in self._defined and name not in self._taken)

    @cached_property
    def _taken(self) -> set[str]:
        """The base's names, which may have been made up in the same way."""
        if self.base is not None:
            with suppress(WireError):  # Loading it will say so.
                return names_in(ModelFile(self.base))
        return set()

    def _define(self, name: str) -> str:
        if not name or name in self._defined:
            raise ModelError(f"Each value needs a name of its own, but got {name!r}.")
        self._defined.add(name)
        return name


def _attribute(name: str, value: Any) -> Any:
    """An int, float or bytes, or a list of one of these."""
    items = list(value) if isinstance(value, list | tuple | range) else [value]
    items = [item.item() if isinstance(item, np.generic) else item for item in items]
    items = [as_bytes(item) if isinstance(item, str) else item for item in items]
    for kind, accepted in (int, int), (float, (int, float)), (bytes, bytes):
        if all(isinstance(item, accepted) for item in items):
            items = list(map(kind, items))
            return items if isinstance(value, list | tuple | range) else items[0]
    raise InputError(f"Attribute {name!r} must be a number, text, or a list of one kind.")
