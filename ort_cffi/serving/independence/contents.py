"""What a node's result holds, where that matters: sizes, and the positions of rows.

Exporters compute shapes with ordinary operators, so the contents of small tensors are followed.
"""

from collections.abc import Callable
from functools import partial, reduce
from math import prod
from operator import add, eq, floordiv, mod, mul, sub
from typing import Any

import numpy as np

from ort_cffi.model.proto import TensorProto
from ort_cffi.model.tensor_data import array_of
from ort_cffi.serving.independence.nodes import Node, Rule
from ort_cffi.serving.independence.shaping import picks_own_rows, slices
from ort_cffi.serving.independence.sizes import ROWS, Product, product, quotient, times_rows
from ort_cffi.serving.independence.values import Index, Item, Obstacle, Value
from ort_cffi.types.dtypes import Array

_MOST_ITEMS = 64
_INT32, _INT64 = 6, 7  # ONNX's codes.
_ARITHMETIC = {"Add": add, "Div": floordiv, "Equal": eq, "Mod": mod, "Mul": mul, "Sub": sub}
_KEEPING_ORDER = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}


class _Lost(Exception):
    """The contents cannot be followed through a node."""


def constant(tensor: TensorProto) -> Value:
    dims = list(tensor.dims)
    return Value(dims, items=as_items(array_of(tensor)) if prod(dims) <= _MOST_ITEMS else None)


def as_items(array: Array | None) -> Array | None:
    """Narrower integers would overflow where Python's do not."""
    if array is None or array.dtype not in (np.int64, np.int32, np.bool_, np.float32):
        return None
    return array.astype(object) if array.size <= _MOST_ITEMS else None


def add_contents(node: Node, rule: Rule, result: Value) -> None:
    """Give a result its items, and the fault that it inherits or starts."""
    operator = node.proto.op_type
    data = {position: each for position, each in node.operands.items() if position in rule.data}
    if operator in ("Shape", "Size", "OptionalHasElement"):
        data = {}
    elif operator in ("Gather", "GatherND", "ScatterND") and picks_own_rows(node):
        del data[1]
    result.fault = next((each.fault for each in data.values() if each.fault), None)

    known = [size for size in result.shape if isinstance(size, int)]
    if len(known) == result.rank and prod(known) <= _MOST_ITEMS:
        try:
            result.items = np.broadcast_to(np.asarray(_items(node, known), object), known)
        except _Lost:
            pass
        else:
            if not any(map(times_rows, result.items.flat)):
                result.fault = None
            elif not result.fault:
                result.fault = Obstacle(f"{node} reads the number of rows, which reaches a result")
    if operator == "Range" and result.axis is not None:
        result.fault = Obstacle(f"{node} numbers the rows, and those numbers reach a result")
    result.index = _index(node, result)
    result.is_coordinates = operator == "Concat" and _are_coordinates(node)


def _items(node: Node, shape: list[int]) -> Any:
    match operator := node.proto.op_type:
        case "Shape":
            return node[0].shape[node.get("start", 0) : node.get("end")]
        case "Size":
            return product(node[0].shape)
        case "ConstantOfShape" if "value" in node.attributes:
            return _held(constant(node.get("value"))).item()
        case _ if operator in _KEEPING_ORDER:
            return _held(node[0]).reshape(shape)
        case "Expand":
            return _held(node[0])
        case "Cast" if node.get("to") in (_INT32, _INT64):
            return _each(partial(_as_integer, node.get("to")), node)
        case "Concat":
            return np.concatenate(list(map(_held, node.operands.values())), node.get("axis"))
        case "Transpose":
            return _held(node[0]).transpose(node.get("perm"))
        case "Gather":
            indices = np.array(_integers(*_held(node[1]).flat), int).reshape(_held(node[1]).shape)
            return _held(node[0]).take(indices, node.get("axis", 0))
        case "Slice":
            cuts = {axis % node[0].rank: slice(*_integers(*cut)) for axis, *cut in slices(node)}
            return _held(node[0])[tuple(cuts.get(axis, slice(None)) for axis in range(len(shape)))]
        case "ReduceProd" if prod(shape) == 1:
            return reduce(partial(_calculate, "Mul"), [1, *_held(node[0]).flat])
        case "Where":
            return _each(_choose, node)
        case _ if operator in _ARITHMETIC:
            return _each(partial(_calculate, operator), node)
    raise _Lost


def _held(value: Value) -> Array:
    if value.items is not None:
        return value.items
    known = [size for size in value.shape if isinstance(size, int)]
    if value.fault or len(known) < value.rank or prod(known) > _MOST_ITEMS:
        raise _Lost
    return np.full(known, None)


def _integers(*items: Item) -> tuple[Item, ...]:
    if not all(isinstance(item, int) for item in items):
        raise _Lost
    return items


def _each(function: Callable[..., Item], node: Node) -> Any:
    return np.frompyfunc(function, len(node.operands), 1)(*map(_held, node.operands.values()))


def _as_integer(dtype: int, item: Item) -> Item:
    overflows = dtype == _INT32 and isinstance(item, int) and abs(item) >= 2**31
    return None if overflows or isinstance(item, float) else item


def _calculate(operator: str, left: Item, right: Item) -> Item:
    if isinstance(left, int) and isinstance(right, int):
        if operator in ("Div", "Mod") and (left < 0 or right <= 0):
            return None  # The runtime may round the other way.
        return _as_integer(_INT32, int(_ARITHMETIC[operator](left, right)))
    if isinstance(left, int | Product) and isinstance(right, int | Product):
        is_negative = any(isinstance(each, int) and each < 0 for each in (left, right))
        if operator == "Equal" and (is_negative or left == right):
            return not is_negative
        if operator == "Mul" and not is_negative:
            return product([left, right])
        if operator == "Div" and not is_negative and (whole := quotient(left, right)):
            return whole
    return _unknown_from(left, right)


def _choose(condition: Item, chosen: Item, other: Item) -> Item:
    if condition is None:
        return _unknown_from(chosen, other)
    return chosen if condition else other


def _unknown_from(*items: Item) -> Item:
    if any(map(times_rows, items)):
        raise _Lost
    return None


def _index(node: Node, result: Value) -> Index | None:
    """Follow `row * length + position`, with which exporters pick from a flattened mask."""
    operator, operands = node.proto.op_type, list(node.operands.values())
    if operator == "Range":
        [start], [step] = node.items(0), node.items(2)
        if result.axis is not None:
            return Index(1) if isinstance(start, int) else None
        is_rising = start == 0 and step == 1
        return Index(0, has_offset=True) if is_rising and isinstance(start, int) else None
    if operator == "ArgMax" and not result.fault:
        return Index(0, has_offset=True, bound=node[0].shape[node.get("axis", 0)])
    if operator in _KEEPING_ORDER or operator == "Expand":
        return node[0].index
    if operator == "Cast" and node.get("to") == _INT64:
        return node[0].index
    if operator in ("Add", "Mul"):
        for first, second in operands, operands[::-1]:
            if first.index is None or first.index.bound is not None or second.fault:
                continue
            if operator == "Add" and second.index and second.index.stride == 0:
                if first.index.has_offset and second.index.bound is not None:
                    return None
                return second.index._replace(stride=first.index.stride)
            if operator == "Mul" and second.items is not None and second.items.size == 1:
                factor = second.items.item()
                if isinstance(factor, Product) or (isinstance(factor, int) and factor > 0):
                    return first.index._replace(stride=product([first.index.stride, factor]))
    return None


def _are_coordinates(node: Node) -> bool:
    first, *others = node.operands.values()
    return (
        first.index == Index(1)
        and node.get("axis") in (-1, first.rank - 1)
        and first.shape[-1] == 1
        and ROWS in first.shape
        and not any(each.fault for each in others)
    )
