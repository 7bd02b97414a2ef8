"""What a model takes and gives, as plain frozen data."""

__lazy_modules__ = ["numpy.typing"]  # Only annotations use it.

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar

from numpy.typing import DTypeLike

from ort_cffi.errors import printable
from ort_cffi.types.dtypes import DType, Shape, canonical, dtype_name, is_plain

type DeclaredShape = tuple[int | None, ...]


@dataclass(frozen=True, repr=False)
class TensorType:
    """The type of a dense tensor. `tensor_type` is the easy way to make one.

    Attributes:
        kind: "tensor".
        dtype: The element type, or None for one that is newer than this package.
        shape: The sizes, with None for each dynamic dimension. It is None if the rank is unknown.
        dim_names: The name of each dimension, or None where it has none.

    Examples:
        >>> declared = ort.Session("relu.onnx").inputs[0].type
        >>> declared.dtype, declared.shape, declared.dim_names
        (dtype('float32'), (None, 16), ('N', None))
    """

    kind: ClassVar[str] = "tensor"
    dtype: DType | None
    shape: DeclaredShape | None = None
    dim_names: tuple[str | None, ...] | None = None

    def __repr__(self) -> str:
        return f"{self.kind}({dtype_name(self.dtype)}, {self.shape_text()})"

    def shape_text(self) -> str:
        """The shape as it is printed, such as "[batch, ?, 3]" or "any shape"."""
        if self.shape is None:
            return "any shape"
        names = self.dim_names or [None] * len(self.shape)
        dims = [
            printable(name or "?") if size is None else str(size)
            for size, name in zip(self.shape, names, strict=True)
        ]
        return f"[{', '.join(dims)}]"

    def admits(self, shape: Shape) -> bool:
        """Whether a tensor of this shape fits the type.

        Args:
            shape: The tensor's sizes.

        Returns:
            True if the rank and every fixed size agree. Dimensions of one name may differ.
        """
        if self.shape is None:
            return True
        if len(shape) != len(self.shape):
            return False
        # Runs come through here, and both `strict=` and `all()` would slow them.
        for wanted, size in zip(self.shape, shape):  # noqa: B905, SIM110
            if wanted != size and wanted is not None:
                return False
        return True

    def resolve(self, dims: Mapping[str, int]) -> DeclaredShape | None:
        """Fill in named dimensions.

        Args:
            dims: Sizes, by the names of dimensions.

        Returns:
            The shape, with None for each size that is still unknown, or None for unknown rank.
        """
        if self.shape is None or self.dim_names is None:
            return self.shape
        return tuple(
            dims.get(name) if size is None and name else size
            for size, name in zip(self.shape, self.dim_names, strict=True)
        )


class SparseType(TensorType):
    """The type of a sparse tensor. It has the attributes of `TensorType`.

    Examples:
        >>> ort.SparseType(np.dtype("float32"), (2, 3))
        sparse(float32, [2, 3])
    """

    kind = "sparse"


@dataclass(frozen=True, repr=False)
class _WrapperType:
    """A type that holds values of one other."""

    kind: ClassVar[str]
    element: Type

    def __repr__(self) -> str:
        return f"{self.kind}({self.element})"


class SequenceType(_WrapperType):
    """The type of a sequence, which passes as a list.

    Attributes:
        kind: "sequence".
        element: The type of each item.

    Examples:
        >>> ort.SequenceType(ort.tensor_type(np.int64, [2]))
        sequence(tensor(int64, [2]))
    """

    kind = "sequence"


class OptionalType(_WrapperType):
    """The type of a value that may be None.

    Attributes:
        kind: "optional".
        element: The value's type when it is not None.

    Examples:
        >>> ort.OptionalType(ort.tensor_type(np.int64, [2]))
        optional(tensor(int64, [2]))
    """

    kind = "optional"


@dataclass(frozen=True, repr=False)
class MapType:
    """The type of a map, which passes as a dict.

    Attributes:
        kind: "map".
        key: The dtype of the keys.
        value: The type of the values.

    Examples:
        >>> ort.MapType(np.dtype("int64"), ort.tensor_type(np.float32))
        map(int64, float32)
    """

    kind: ClassVar[str] = "map"
    key: DType | None
    value: Type

    def __repr__(self) -> str:
        value = self.value
        shown = dtype_name(value.dtype) if isinstance(value, TensorType) else value
        return f"map({dtype_name(self.key)}, {shown})"


@dataclass(frozen=True, repr=False)
class OpaqueType:
    """The type of a value that the C API cannot look into.

    Attributes:
        kind: "opaque".

    Examples:
        >>> ort.OpaqueType().kind
        'opaque'
    """

    kind: ClassVar[str] = "opaque"

    def __repr__(self) -> str:
        return "opaque"


type Type = TensorType | SequenceType | OptionalType | MapType | OpaqueType
ANY_TENSOR = TensorType(None)


def tensor_type(dtype: DTypeLike, shape: Iterable[int | str | None] | None = None) -> TensorType:
    """Make the type of a tensor.

    Args:
        dtype: A numpy dtype, or its name. `str` and "string" stand for text.
        shape: A size, a name or None for each dimension. Without it, any rank fits.

    Returns:
        The type.

    Raises:
        InputError: The runtime has no tensors of this dtype.

    Examples:
        >>> ort.tensor_type(np.float32, ["batch", None, 3])
        tensor(float32, [batch, ?, 3])
    """
    if shape is None:
        return TensorType(canonical(dtype))
    return TensorType(canonical(dtype), *split_dims(shape))


def split_dims(dims: Iterable[int | str | None]) -> tuple[DeclaredShape, tuple[str | None, ...]]:
    """Dimensions as sizes and as names. A negative size or an empty name counts as unknown."""
    sizes: list[int | None] = []
    names: list[str | None] = []
    for dim in dims:
        if isinstance(dim, str):
            sizes.append(None)
            names.append(dim or None)
        else:
            sizes.append(None if dim is None or dim < 0 else dim)
            names.append(None)
    return tuple(sizes), tuple(names)


def without_shapes(full: Type) -> object:
    """What two types must share for a value of one to serve as the other."""
    # To numpy, None equals float64, so whether a dtype is None has to be compared as well.
    match full:
        case TensorType(dtype):
            return full.kind, dtype is None, dtype
        case MapType(key, value):
            return key is None, key, without_shapes(value)
        case SequenceType(item):
            return [without_shapes(item)]
    return full


def plain_dtype(declared: Type) -> DType | None:
    """The dtype of a dense tensor that numpy and the runtime can share."""
    if type(declared) is TensorType and is_plain(declared.dtype):
        return declared.dtype
    return None


def scalars_as_any_shape(declared: Type) -> Type:
    """The type as the runtime checks it, which lets a tensor of any shape pass for a scalar."""
    if isinstance(declared, SequenceType | OptionalType):
        return type(declared)(scalars_as_any_shape(declared.element))
    if type(declared) is TensorType and declared.shape == ():
        return TensorType(declared.dtype)
    return declared


def present(declared: Type) -> Type:
    """The type of a value that is not None."""
    return declared.element if isinstance(declared, OptionalType) else declared


@dataclass(frozen=True, repr=False)
class ValueInfo:
    """An input or an output of a model.

    Attributes:
        name: Its name.
        type: Its whole type, such as a `TensorType` or a `SequenceType`.

    Examples:
        >>> [info] = ort.Session("relu.onnx").inputs
        >>> info.name, info.dtype, info.shape
        ('x0', dtype('float32'), (None, 16))
    """

    name: str
    type: Type

    @property
    def dtype(self) -> DType | None:
        """The element type of a tensor, optional or not. It is None for any other value."""
        return self._tensor.dtype

    @property
    def shape(self) -> DeclaredShape | None:
        """A tensor's sizes, with None for each dynamic one. It is None for unknown rank."""
        return self._tensor.shape

    @property
    def dim_names(self) -> tuple[str | None, ...] | None:
        """The names of a tensor's dimensions, with None for each that has no name."""
        return self._tensor.dim_names

    @property
    def _tensor(self) -> TensorType:
        inner = present(self.type)
        return inner if isinstance(inner, TensorType) else ANY_TENSOR

    def __repr__(self) -> str:
        return f"ValueInfo({self.name!r}, {self.type})"
