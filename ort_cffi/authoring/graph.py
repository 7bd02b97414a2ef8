"""Building a model, or building around one."""

import os
from collections.abc import Iterable, Mapping
from copy import copy
from functools import cached_property
from itertools import count
from typing import Any, Unpack

import numpy as np
from numpy.typing import DTypeLike

from ort_cffi.authoring.graph_builder import Parts, as_attribute, as_identifier, assemble, names_in
from ort_cffi.errors import InputError, ModelError
from ort_cffi.loading.options import SessionOptions
from ort_cffi.loading.recipe import Recipe
from ort_cffi.model.building import Dims, make_model, make_node, make_value
from ort_cffi.model.model_file import ModelData, ModelFile, ModelSource
from ort_cffi.model.names import ONNX_DOMAIN, encoded
from ort_cffi.model.proto import GraphProto
from ort_cffi.types.arguments import as_dict, as_integer, as_list, as_path, as_text
from ort_cffi.types.dtypes import Array, canonical
from ort_cffi.types.paths import StrPath
from ort_cffi.types.value_types import TensorType
from ort_cffi.values.arrays import as_array

DEFAULT_OPSET = 21
_MOST_OUTPUTS = 2**20


class Graph:
    """A model under construction, which `Session` takes like any other. Values go by name.

    Args:
        base: A model to add the nodes to. They may read any of its values, and produce any of its
            inputs. Its other inputs stay, and so do its outputs unless some are declared here.
        opset: The version of ONNX's operators, unless the base has its own.
        domains: The versions of other domains, which are 1 by default.

    Raises:
        InputError: An argument is of the wrong kind. An invalid graph raises `ModelError` later,
            when it is loaded or saved.

    Examples:
        >>> graph = ort.Graph()
        >>> x = graph.input("x", np.float32, ["batch"])
        >>> y = graph.output(graph.node("Mul", x, np.float32(2)), np.float32, ["batch"])
        >>> ort.Session(graph)([1, 2])[y]
        array([2., 4.], dtype=float32)
    """

    __module__ = "ort_cffi"  # Pickles name it by its public name.

    def __init__(
        self,
        base: ModelSource | None = None,
        *,
        opset: int = DEFAULT_OPSET,
        domains: Mapping[str, int] | None = None,
    ) -> None:
        self.base: ModelData | None = None
        if isinstance(base, str | os.PathLike):
            self.base = as_path("base=", base)
        elif base is not None:  # It is read now, since an open file can be read only once.
            self.base = ModelFile(base).data
        opsets = {"": _as_version("opset=", opset)}
        if domains is not None:
            versions = as_dict("domains=", domains, _as_version)
            opsets |= {_as_domain(domain): version for domain, version in versions.items()}
        self._parts = Parts(opsets)

    def input(self, name: str, dtype: DTypeLike, shape: Dims | None = None) -> str:
        """Declare an input, which is a tensor.

        Args:
            name: Its name, which no other value may have.
            dtype: The type of its elements; `str` for strings.
            shape: A size, a name or None for each dimension. By default, any shape will do.

        Returns:
            The name.
        """
        declaration = _declare(name, dtype, shape)
        self._parts.inputs[self._define(name)] = declaration
        return name

    def output(self, name: str, dtype: DTypeLike, shape: Dims | None = None) -> str:
        """Declare that a tensor is an output.

        Args:
            name: The name of a value, which need not be defined yet.
            dtype: The type of its elements.
            shape: A size, a name or None for each dimension. By default, it is inferred.

        Returns:
            The name.
        """
        declaration = _declare(name, dtype, shape)
        self._parts.outputs[name] = declaration
        return name

    def initializer(
        self, value: object, name: str | None = None, dtype: DTypeLike | None = None
    ) -> str:
        """Add a constant.

        Args:
            value: An array, which is copied, or a list or a number.
            name: Its name. By default, one is made up.
            dtype: The type that a list or a number is to take.

        Returns:
            The name.
        """
        try:
            array = as_array(value, TensorType(None if dtype is None else canonical(dtype))).copy()
        except InputError as error:
            raise InputError(f"Cannot make an initializer: {error}.") from None
        name = as_text("name=", "" if name is None else name) or self._fresh_name("constant")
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
        **attributes: object,
    ) -> Any:
        """Add a node.

        Args:
            operator: Its type, such as "MatMul".
            *inputs: For each, a name, an array for a constant, or None if it is left out.
            outputs: A name, several names, or how many names to make up.
            domain: The operator's domain, if it is not one of ONNX's own.
            name: The node's name. By default, one is made up.
            **attributes: Numbers, text, lists of one of those, or arrays.

        Returns:
            The name of its output, or a tuple of names if it has several.
        """
        operator, domain = as_identifier("An operator", operator), _as_domain(domain)
        name = as_text("name=", name) or self._fresh_name(f"{operator}_{len(self._parts.nodes)}")
        fill = attributes.get("value")
        if operator == "ConstantOfShape" and isinstance(fill, np.ndarray | np.generic):
            attributes["value"] = fill.ravel()  # The runtime wants just one dimension.
        checked = [as_attribute(key, value) for key, value in attributes.items()]
        input_names = [self._input_name(given) for given in inputs]
        names = self._output_names(operator, outputs)
        node = make_node(operator, input_names, names, domain)
        node.name = encoded(name)
        node.attribute.extend(checked)
        self._parts.opsets.setdefault(domain, 1)
        self._parts.nodes.append(node.SerializeToString())
        return names[0] if len(names) == 1 else tuple(names)

    def save(self, path: StrPath, **options: Unpack[SessionOptions]) -> None:
        """Check the model, and write it as it is.

        Args:
            path: The file to write. It is in ORT format if it ends in ".ort".
            **options: Any that `Session` needs to load the model, such as `operators`.

        Raises:
            ModelError: The graph is invalid, or the file cannot be written.
        """
        target = as_path("path=", path)
        Recipe(self, {"optimization": "none", **options, "save_optimized": target}).load()

    def to_model_file(self, data_dir: str | None, supplied: Mapping[str, bytes]) -> ModelFile:
        """The model as it stands. `Session` calls this."""
        empty = make_model(GraphProto(name=b"graph"), {"": self._parts.opsets[""]})
        base = ModelFile(empty if self.base is None else self.base, data_dir, supplied)
        with base.reading():
            return assemble(self._parts, base)

    def __getstate__(self) -> dict[str, object]:
        """The parts are copied, so that `copy.copy` gives an independent graph."""
        return {"base": self.base} | {key: copy(part) for key, part in vars(self._parts).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.base = state.pop("base")
        self._parts = Parts(**state)

    def __repr__(self) -> str:
        parts = self._parts
        return f"<Graph {list(parts.inputs)} -> {list(parts.outputs)}, {len(parts.nodes)} nodes>"

    def _input_name(self, given: object) -> str:
        if given is None:
            return ""
        if isinstance(given, str):
            return as_text("An input's name", given)
        if isinstance(given, int | float | list | tuple):
            raise InputError(f"Give the constant {given!r:.40} a dtype, as with np.float32(...).")
        return self.initializer(given)

    def _output_names(self, operator: str, outputs: object) -> list[str]:
        if isinstance(outputs, int | np.integer):
            how_many = as_integer("outputs=", outputs, most=_MOST_OUTPUTS)
            return [self._define(self._fresh_name(operator)) for _ in range(how_many)]
        given = [outputs] if isinstance(outputs, str) else as_list("outputs=", outputs)
        # An empty name, or None, leaves out an optional output.
        names = [as_text("outputs=", "" if each is None else each) for each in given]
        return [self._define(name) if name else "" for name in names]

    def _fresh_name(self, stem: str) -> str:
        defined = self._parts.defined
        names = (f"{stem}:{number}" for number in count(len(defined)))
        return next(name for name in names if name not in defined and name not in self._taken)

    @cached_property
    def _taken(self) -> set[str]:
        """The base's names, which may have been made up in the same way."""
        return set() if self.base is None else names_in(ModelFile(self.base))

    def _define(self, name: str) -> str:
        if not name or name in self._parts.defined:
            raise ModelError(f"Each value needs a name of its own, but got {name!r}.")
        self._parts.defined.add(name)
        return name


def _as_version(what: str, value: object) -> int:
    return as_integer(what, value, least=1, most=2**31 - 1)


def _as_domain(domain: object) -> str:
    text = as_identifier("domain=", domain)
    return "" if text == ONNX_DOMAIN else text


def _declare(name: str, dtype: DTypeLike, shape: Dims | None) -> bytes:
    dims = None if shape is None else [_as_dim(dim) for dim in as_list("shape=", shape)]
    return make_value(as_text("name=", name), canonical(dtype), dims).SerializeToString()


def _as_dim(dim: object) -> int | str | None:
    if dim is None:
        return None
    if isinstance(dim, str):
        return as_text("A dimension", dim)
    size = as_integer("A dimension", dim, least=-(2**63))
    return size if size >= 0 else None
