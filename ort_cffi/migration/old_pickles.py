"""Reading the pickles of the first release, which name modules and attributes that are now gone."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

# The names that pickles may hold, by the module that they were in. Most are public names now.
_MOVED = {
    "editor": "Graph",
    "graph_parts": "Node Parts",
    "hardware": "Device DeviceType",
    "metadata": "FrozenDict Metadata ModelInfo PlacedNode",
    "operators": "Operator",
    "profiling": "OperatorCost Profile",
    "types": "MapType OpaqueType OptionalType SequenceType SparseType TensorType ValueInfo",
}
_NEW_HOMES = {
    "metadata": "ort_cffi.types.metadata",
    "profiling": "ort_cffi.types.profile",
    "types": "ort_cffi.types.value_types",
}


def resolve_moved_names() -> None:
    """Have pickle find each of them. It looks in `sys.modules`, and then for an attribute."""
    for old_home in _MOVED:
        name = f"ort_cffi.{old_home}"
        # Two of the old modules are now packages, which have been imported already.
        module = sys.modules.setdefault(name, ModuleType(name))
        vars(module)["__getattr__"] = partial(_find, old_home)


def _find(old_home: str, name: str) -> object:
    if name not in _MOVED[old_home].split():
        raise AttributeError(f"module 'ort_cffi.{old_home}' has no attribute {name!r}")
    stand_ins = {"Graph": _Graph, "Node": _Node, "Parts": _Parts}
    if name in stand_ins:
        return stand_ins[name]
    return getattr(import_module(_NEW_HOMES.get(old_home, "ort_cffi")), name)


class _Node(NamedTuple):
    operator: str
    domain: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, object]


class _Parts(NamedTuple):
    opsets: dict[str, int]
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    initializers: dict[str, object]
    nodes: list[_Node]


class _Graph:
    """Becomes a `Graph` as it is unpickled, by repeating the calls that built it."""

    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        parts: _Parts = state["_parts"]
        self.__class__ = import_module("ort_cffi").Graph
        self.__init__(state["base"], domains=parts.opsets)
        for declare, values in (self.input, parts.inputs), (self.output, parts.outputs):
            for name, kind in values.items():
                pairs = zip(kind.dim_names or (), kind.shape or (), strict=True)
                dims = [dim_name or size for dim_name, size in pairs]
                declare(name, kind.dtype, None if kind.shape is None else dims)
        for name, array in parts.initializers.items():
            self.initializer(array, name)
        for node in parts.nodes:
            keywords = {"outputs": node.outputs, "domain": node.domain, "name": node.name}
            self.node(node.operator, *node.inputs, **keywords, **node.attributes)
