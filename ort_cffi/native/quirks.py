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


def can_limit_spinning(version: str) -> bool:
    """An earlier runtime ignores the config entries that say how long idle workers spin."""
    return is_at_least(version, 26)


def loop_collects_strings(version: str) -> bool:
    """An earlier runtime crashes on a Loop that has strings as a scan output."""
    return is_at_least(version, 28)


def records_every_provider(version: str) -> bool:
    """Runtime 1.24 leaves some providers' nodes out of its record of their placement."""
    return is_at_least(version, 32)


def is_also_raised(place: str, text: str) -> bool:
    """Whether a message in the log repeats the error of the run or the load that wrote it."""
    is_from_kernel = place.endswith((" ExecuteKernel", "::ExecuteKernel"))  # The last on Windows.
    return is_from_kernel or text.startswith("Exception during ")


def blames_unknown_operator(detail: str) -> bool:
    return "not a registered function/op" in detail


def node_without_kernel(detail: str) -> tuple[str, ...] | None:
    """The node's operator and name, if a model was refused for want of its kernel."""
    found = re.search(r"find an implementation for (\w+)\(\d+\) node with name '(.*)'", detail)
    return found.groups() if found else None


def can_only_be_read_as_declared(detail: str) -> bool:
    """Whether a model has an unknown operator or type, or a subgraph with linked external data."""
    others = "not currently registered or supported", "is a symbolic link"
    return blames_unknown_operator(detail) or any(words in detail for words in others)


def blames_provider(detail: str, short_name: str) -> bool:
    """Whether a load failed in this provider. The model's path comes before the cause."""
    return short_name in detail.casefold().rpartition("failed:")[2]


def blames_openvino_import(detail: str) -> bool:
    """Whether OpenVINO failed to read a compiled context. This number is all that it says."""
    return "Unhandled exception type: 1" in detail


def blames_compiled_nodes(detail: str) -> bool:
    """Whether a graph could not be saved because a provider had compiled part of it."""
    return "compiled nodes" in detail


def blames_writing(detail: str) -> bool:
    return bool(re.search(r"(?i)serialization failed|failed to (write|save)", detail))


def blames_absent_attribute(detail: str) -> bool:
    """Whether a node lacks an attribute, as against having it with another type."""
    return "No attribute" in detail


def unsupported_ir_version(detail: str) -> tuple[str, ...] | None:
    """The model's IR version and the runtime's highest, if that is why it was refused."""
    found = re.search(r"IR version: (\d+), max supported IR version: (\d+)", detail)
    return found.groups() if found else None


def unsupported_opset(detail: str) -> tuple[str, ...] | None:
    """The model's opset and the runtime's highest, if that is why it was refused."""
    found = re.search(r"(?s)Opset (\d+) is under development.*? is till opset (\d+)", detail)
    return found.groups() if found else None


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
