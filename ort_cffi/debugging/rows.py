"""What a trace records about one value."""

from dataclasses import dataclass

# These take the place of an operator for the values that no node computes.
INPUT, WEIGHT = "input", "weight"
# The note of a value that is not compared, because it depends on random numbers that differ.
RANDOM = "random"


@dataclass(frozen=True, slots=True)
class TraceRow:
    """One value of a model, as one run gave it. The figures of a container cover all its items.

    Attributes:
        name: The value's name.
        operator: The operator that gave it, or "input" or "weight".
        node: The name of the node that gave it, which may be empty.
        type: A tensor's dtype, such as "float32" or "string"; or "sequence", "map", "sparse", or
            "none" for an empty optional.
        shape: A tensor's shape, or a container's length.
        minimum: Its least finite element, or None if it has none.
        maximum: Its greatest finite element, or None if it has none.
        nans: How many of its elements are NaN.
        infinities: How many are infinite, of either sign.
        negative_infinities: How many of those are negative.
        differs: Whether the other model's value differs beyond the tolerance. It is None if the
            value was not compared.
        error: The greatest absolute difference from the other model's value. It is infinite where
            only one of them is finite, and None for strings and for shapes that differ.
        relative_error: The greatest difference as a share of the element's size plus the value's
            usual size. This is what the tolerance limits.
        cosine: The cosine similarity of the two values, leaving out masked and non-finite elements.
        note: What the figures do not show, such as the other value's shape.

    Examples:
        >>> row = ort.trace("relu.onnx", [[[-1, 2] * 8]])["y0"]
        >>> row.operator, row.shape, row.minimum, row.maximum, row.nans
        ('Relu', (1, 16), 0.0, 2.0, 0)
    """

    name: str
    operator: str
    node: str
    type: str
    shape: tuple[int, ...]
    minimum: float | None = None
    maximum: float | None = None
    nans: int = 0
    infinities: int = 0
    negative_infinities: int = 0
    differs: bool | None = None
    error: float | None = None
    relative_error: float | None = None
    cosine: float | None = None
    note: str = ""
