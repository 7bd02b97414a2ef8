"""Every test of the runtime's version, and every match on the wording of its messages.

A new release of the runtime can change any of these, so they are kept together. A `version` is
text such as "1.24.4", and a `detail` is the full text of one of the runtime's errors.
"""

import re

from ort_cffi.errors import printable


def is_at_least(version: str, minor: int) -> bool:
    """Whether this is ONNX Runtime 1.`minor` or later."""
    return [int(part) for part in re.findall(r"\d+", version)] >= [1, minor]


def copies_packed_sequence_items(version: str) -> bool:
    """Runtime 1.24 overruns its buffer as it copies a 4-bit item out of a sequence."""
    return is_at_least(version, 32)


def blames_output_shape(detail: str) -> bool:
    """Whether a run failed because an output did not have the shape of its bound buffer."""
    return "shape" in detail and "output" in detail.casefold()


# What the runtime puts before the cause: a source line, then a C++ signature or a bare name.
_SOURCE_LINE = r"""(?x) (?<!\S) \S+\.(?:cc|cpp|cu|h|hpp):\d+\ (?:
    (?:(?:virtual|static|const|\S+)\ ){0,3}? \S*::[^\s(]*(?:,\ [^\s(]+)*
    \((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\) \S* (?:\ const)? (?:\ \[with\ .*?\](?=\ ))?
    | \S+ ) \s*"""
_NOISE = (
    r"\[ONNXRuntimeError\] : \d+ : \w+ : ",
    r"Load model from .*? failed: ?",
    r"Exception during (?:initialization|loading): ",
    _SOURCE_LINE,
    r"(?:^|(?<=Message: ))[^\n:]*(?:::[^\n:]*)* was false\. (?=\S)",
)
_FAILED_NODE = (
    r"Non-zero status code returned while running (\S+) node\. Name:'(.*?)' Status Message: "
)


def plain_cause(detail: str) -> str:
    """The runtime's text with the cause first, and without its C++ trimmings."""
    for noise in _NOISE:
        detail = re.sub(noise, "", detail)
    nodes = [
        f"{operator} node {name!r}" if name else f"an unnamed {operator} node"
        for operator, name in re.findall(_FAILED_NODE, detail)
    ]
    cause = " ".join(re.sub(_FAILED_NODE, "", detail).split())
    return printable(f"{cause} (in {', in '.join(reversed(nodes))})" if nodes else cause)
