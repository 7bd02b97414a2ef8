"""Where a NaN came from, what overflows, and which differences are only chance."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ort_cffi.debugging.rows import RANDOM, WEIGHT, TraceRow, flatten, is_float, measure
from ort_cffi.debugging.subject import Subject, sources
from ort_cffi.model import operators
from ort_cffi.types.metadata import Node

# These work element by element, and can make NaN from finite numbers as well.
_HAVE_A_LIMITED_DOMAIN = {"Acos", "Acosh", "Asin", "Atanh", "Div", "Log", "Mod", "Pow", "Sqrt"}
# Their infinities come from a zero, in any precision.
_DIVIDE = {"Div", "Reciprocal"}
# A fault makes the error at least this many times any before it.
_LEAST_STEP = 10
_RANDOM_OPERATORS = {name for _, name in operators.RANDOM}


def with_faulty_weights(subject: Subject, rows: list[TraceRow]) -> list[TraceRow]:
    """The rows, and one for each weight that is not finite and that the first NaN's node reads."""
    index = next((index for index, row in enumerate(rows) if row.nans), None)
    if index is None or rows[index].name not in subject.producers:
        return rows
    read = sources(subject.producers[rows[index].name])
    names = [
        name
        for name, weight in subject.weights.items()
        if name in read and weight.kind == "tensor" and is_float(weight.dtype)
    ]
    values = subject.values(names)
    weights = [measure(name, WEIGHT, "", flatten(values[name])) for name in names]
    return [*rows[:index], *(row for row in weights if row.nans or row.infinities), *rows[index:]]


def infinity_behind(subject: Subject, rows: list[TraceRow], nan: TraceRow) -> TraceRow | None:
    """Where the infinity arose that became this NaN, if one did.

    Only an unbroken line of infinite values leads there, so a mask that a softmax has turned into
    zeros is passed over.
    """
    node = subject.producers.get(nan.name)
    if node is None:
        return None
    infinite = {row.name: row for row in rows if row.infinities}
    suspects = [name for name in sources(node) if name in infinite]
    if suspects and node.operator in _HAVE_A_LIMITED_DOMAIN:
        suspects = _infinite_where_nan(subject, suspects, nan.name)
    origins = _origins(subject.producers, infinite, suspects)

    # A mask's infinities are all negative, so any other is the likelier cause.
    positive = [row for row in origins if _has_positive_infinity(row)]
    if positive:
        return positive[0]
    if "Attention" in node.operator or node.inner_operators:  # It may well expect a mask.
        return None
    return origins[-1] if origins else None


def excuse_chance(row: TraceRow, node: Node, inputs: Sequence[TraceRow]) -> TraceRow:
    """Withdraw the comparison of a value that differs because random numbers do."""
    follows_chance = any(each.note == RANDOM for each in inputs)
    starts_chance = row.differs and _is_random(node) and not any(each.differs for each in inputs)
    if not (follows_chance or starts_chance):
        return row
    row = replace(row, error=None, relative_error=None, cosine=None)
    return replace(row, differs=None, collapsed=False, note=RANDOM)


def is_only_rounding(rows: Sequence[TraceRow], outputs: Sequence[TraceRow]) -> bool:
    """Whether values differ, but the error grew without a step and every output agrees."""
    if not any(row.differs for row in rows) or any(row.differs is not False for row in outputs):
        return False
    before = 0.0
    for row in rows:
        is_step = (row.relative_error or math.inf) >= _LEAST_STEP * before
        if row.differs and (is_step or row.collapsed or row.overflows):
            return False
        before = max(before, row.relative_error or 0)
    return True


def mark_overflow(row: TraceRow, node: Node, inputs: Sequence[TraceRow]) -> TraceRow:
    """Tell an overflow from a float16 value alone, by infinities that nothing else explains.

    Negative ones are left out, since a mask makes them on purpose.
    """
    if row.type != "float16" or not _has_positive_infinity(row):
        return row
    if infinite := [each for each in inputs if _has_positive_infinity(each)]:
        return replace(row, overflows=any(each.overflows for each in infinite))
    return replace(row, overflows=bool(inputs) and node.operator not in _DIVIDE)


def nodes_to_keep(producers: Mapping[str, Node], rows: Iterable[TraceRow]) -> tuple[str, ...]:
    """The nodes that give or read a value that overflows. An unnamed one goes by its output."""
    large = {row.name for row in rows if row.overflows}
    nodes = dict.fromkeys(producers.values() if large else ())
    kept = [node for node in nodes if large.intersection([*sources(node), *node.outputs])]
    return tuple(node.name or node.outputs[0] for node in kept if node.operator != "Shape")


def _is_random(node: Node) -> bool:
    if node.operator == "Dropout":  # It is random only if its third input says that it is training.
        return any(node.inputs[2:])
    return not _RANDOM_OPERATORS.isdisjoint([node.operator, *node.inner_operators])


def _infinite_where_nan(subject: Subject, inputs: list[str], output: str) -> list[str]:
    values = subject.values([*inputs, output])
    is_nan = np.isnan(np.asarray(values[output]))
    return [name for name in inputs if (np.isinf(np.asarray(values[name])) & is_nan).any()]


def _origins(
    producers: Mapping[str, Node], infinite: Mapping[str, TraceRow], suspects: list[str]
) -> list[TraceRow]:
    """The values at which the suspects' infinities began, in graph order."""
    origins, seen, pending = set(), set(), list(suspects)
    while pending:
        name = pending.pop()
        if name in seen:
            continue
        seen.add(name)
        read = sources(producers[name]) if name in producers else []
        earlier = [each for each in read if each in infinite]
        pending += earlier
        row = infinite[name]
        has_both_signs = row.negative_infinities and _has_positive_infinity(row)
        were_all_negative = not any(_has_positive_infinity(infinite[each]) for each in earlier)
        # A value that has been masked can go on to overflow by itself.
        if not earlier or (has_both_signs and were_all_negative):
            origins.add(name)
    return [row for name, row in infinite.items() if name in origins]


def _has_positive_infinity(row: TraceRow) -> bool:
    return row.infinities > row.negative_infinities
