"""What each value is compared with, where one of two models is quantised."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ort_cffi.debugging.subject import Subject, sources
from ort_cffi.types.metadata import Node


class Pair(NamedTuple):
    """What each model is asked for: one value, or integers with their scale and zero point."""

    ours: Sequence[str]
    theirs: Sequence[str]


def pairs(subject: Subject, other: Subject) -> dict[str, Pair]:
    """How to compare each of the subject's values that has a counterpart."""
    found = {name: Pair([name], [name]) for name in subject.producers if name in other.producers}
    for name, parts in _dequantised(other, subject).items():
        found[name] = Pair([name], parts)
    for name, parts in _dequantised(subject, other).items():
        found[name if name in subject.producers else parts[0]] = Pair(parts, [name])
    return found


def real_value(parts: Sequence[Any]) -> object:
    """The value that one side of a `Pair` stands for."""
    if len(parts) == 1:
        return parts[0]
    integers, scale, zero_point = parts
    return np.asarray((integers.astype(np.float32) - zero_point.astype(np.float32)) * scale)


def _dequantised(quantised: Subject, plain: Subject) -> dict[str, list[str]]:
    """Where to read those of the plain model's values that the other only has in quantised form."""
    readers, plain_readers = _readers(quantised), _readers(plain)
    outputs = {value.name for value in quantised.info.outputs}
    scalars = {name for name, weight in quantised.weights.items() if weight.shape in ((), (1,))}

    found = {}
    for name in plain.producers:
        if name not in quantised.producers:
            # These are the names that the runtime's quantiser gives in its QOperator format.
            parts = [f"{name}_quantized", f"{name}_scale", f"{name}_zero_point"]
            if parts[0] in quantised.producers and scalars.issuperset(parts[1:]):
                found[_after_folding(name, plain_readers[name], quantised)] = parts
        elif name not in outputs and all(_quantises(node, name) for node in readers[name]):
            # In QDQ format, the pair of nodes may do the work of a Relu or a Clip that is gone.
            later = [each for node in readers[name] for each in readers[node.outputs[0]]]
            if backs := [node.outputs[0] for node in later if node.operator == "DequantizeLinear"]:
                found[name] = backs[:1]
    # Two models that are quantised alike are compared as they are.
    return {name: parts for name, parts in found.items() if parts[0] not in plain.producers}


def _readers(subject: Subject) -> defaultdict[str, list[Node]]:
    readers = defaultdict(list)
    for node in subject.producers.values():
        for name in sources(node):
            readers[name].append(node)
    return readers


def _after_folding(name: str, readers: list[Node], quantised: Subject) -> str:
    """The output of a value's Relu or Clip, if the range of its integers now does that work."""
    if [node.operator for node in readers] not in (["Relu"], ["Clip"]):
        return name
    [output] = readers[0].outputs
    return name if quantised.producers.keys() & {output, f"{output}_quantized"} else output


def _quantises(node: Node, name: str) -> bool:
    return node.operator == "QuantizeLinear" and node.inputs[0] == name
