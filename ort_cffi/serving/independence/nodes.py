"""A node as a rule sees it, and the list of the operators that have a rule."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ort_cffi.model.names import text
from ort_cffi.model.proto import AttributeProto, NodeProto
from ort_cffi.serving.independence.sizes import Size, unknown
from ort_cffi.serving.independence.values import Item, Mixes, Value

ALL = range(2**31)

_FIELDS = {
    AttributeProto.INT: "i",
    AttributeProto.FLOAT: "f",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.GRAPH: "g",
    AttributeProto.INTS: "ints",
    AttributeProto.FLOATS: "floats",
    AttributeProto.STRINGS: "strings",
}


@dataclass(slots=True)
class Node:
    proto: NodeProto
    operands: Mapping[int, Value]  # By position, without those that are left out.
    attributes: Mapping[str, AttributeProto]
    opset: int
    fixed_rows: int | None

    def __getitem__(self, position: int) -> Value:
        return self.operands[position]

    def __str__(self) -> str:
        name = self.proto.name or next(iter(self.proto.output), b"")
        return f"the {self.proto.op_type!r} node {text(name)!r}"

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute's value."""
        attribute = self.attributes.get(name)
        return default if attribute is None else getattr(attribute, _FIELDS[attribute.type])

    def items(self, position: int, name: str = "") -> list[Item]:
        """An operand's elements, or the attribute that older opsets have instead, or none."""
        if name in self.attributes:
            return list(self.get(name))
        if (operand := self.operands.get(position)) is None:
            return []
        if operand.items is not None:
            return list(operand.items.flat)
        match operand.shape:
            case []:
                return [None]
            case [int(length)]:
                return [None] * length
        raise Mixes("takes a list of sizes whose length is unknown")

    def integers(self, position: int, name: str = "") -> list[int]:
        items = self.items(position, name)
        integers = [item for item in items if isinstance(item, int)]
        if len(integers) < len(items):
            raise Mixes("takes its axes from a value that is not constant")
        return integers

    def sizes(self, position: int) -> list[Size]:
        return [as_size(item) for item in self.items(position)]


def as_size(item: Item) -> Size:
    return unknown() if item is None or isinstance(item, float) else item


type Apply = Callable[[Node], Value | Sequence[Value | None]]


class Rule(NamedTuple):
    """How to find an operator's outputs. Any that `apply` does not give are taken to mix rows.

    Only the operands at the positions in `data` may have rows, and their contents never decide a
    shape. Those in `sizes` may hold the number of rows. All the others must be free of both.
    """

    apply: Apply
    data: Container[int]
    sizes: Container[int]


RULES: dict[tuple[str, str], Rule] = {}


def rule(
    operators: str, domain: str = "", *, data: Container[int] = (0,), sizes: Container[int] = ()
) -> Callable[[Apply], Apply]:
    """Make a function the rule for these operators, whose names are separated by spaces."""

    def register(apply: Apply) -> Apply:
        RULES.update({(domain, name): Rule(apply, data, sizes) for name in operators.split()})
        return apply

    return register
