"""What a model takes and gives, as plain frozen data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from numpy.typing import DTypeLike

from ort_cffi.errors import printable
from ort_cffi.types.dtypes import DType, canonical, dtype_name, is_plain

Shape: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True, repr=False)
class TensorType:
    """`shape` is None for unknown rank, and holds None for each dynamic dimension.

    `dtype` is None for an element type that is newer than this package.
    """

    kind: ClassVar[str] = "tensor"
    dtype: DType | None
    shape: Shape | None = None
    dim_names: tuple[str | None, ...] | None = None

    def __repr__(self) -> str:
        return f"{self.kind}({dtype_name(self.dtype)}, {self.shape_text()})"

    def shape_text(self) -> str:
        if self.shape is None:
            return "any shape"
        names = self.dim_names or [None] * len(self.shape)
        dims = [
            printable(name or "?") if size is None else str(size)
            for size, name in zip(self.shape, names, strict=True)
        ]
        return f"[{', '.join(dims)}]"

    def admits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None or len(shape) != len(self.shape):
            return self.shape is None
        for wanted, size in zip(self.shape, shape):  # noqa: B905, SIM110  Either would be slower.
            if wanted != size and wanted is not None:
                return False
        return True

    def resolve(self, dims: Mapping[str, int]) -> Shape | None:
        """The shape, with the named dimensions in `dims` filled in."""
        if self.shape is None or self.dim_names is None:
            return self.shape
        return tuple(
            dims.get(name) if size is None and name else size
            for size, name in zip(self.shape, self.dim_names, strict=True)
        )


class SparseType(TensorType):
    kind = "sparse"


@dataclass(frozen=True, repr=False)
class _WrapperType:
    """A type that holds values of one other."""

    kind: ClassVar[str]
    element: "Type"

    def __repr__(self) -> str:
        return f"{self.kind}({self.element})"


class SequenceType(_WrapperType):
    kind = "sequence"


class OptionalType(_WrapperType):
    kind = "optional"


@dataclass(frozen=True, repr=False)
class MapType:
    """`key` is a dtype, and `value` a type."""

    kind: ClassVar[str] = "map"
    key: DType | None
    value: "Type"

    def __repr__(self) -> str:
        value = self.value
        shown = dtype_name(value.dtype) if isinstance(value, TensorType) else value
        return f"map({dtype_name(self.key)}, {shown})"


@dataclass(frozen=True, repr=False)
class OpaqueType:
    """A kind of value that the C API cannot look into."""

    kind: ClassVar[str] = "opaque"

    def __repr__(self) -> str:
        return "opaque"


Type: TypeAlias = TensorType | SequenceType | OptionalType | MapType | OpaqueType
ANY_TENSOR = TensorType(None)


def tensor_type(dtype: DTypeLike, shape: Iterable[int | str | None] | None = None) -> TensorType:
    """A tensor's type. Each dimension is a size, a name, or None."""
    if shape is None:
        return TensorType(canonical(dtype))
    return TensorType(canonical(dtype), *split_dims(shape))


def split_dims(dims: Iterable[int | str | None]) -> tuple[Shape, tuple[str | None, ...]]:
    """Dimensions as sizes and as names."""
    dims = list(dims)
    sizes = tuple(None if dim is None or isinstance(dim, str) or dim < 0 else dim for dim in dims)
    return sizes, tuple(dim if dim and isinstance(dim, str) else None for dim in dims)


def without_shapes(full: Type) -> object:
    """What two types must share for a value of one to serve as the other."""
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
    return declared.dtype if type(declared) is TensorType and is_plain(declared.dtype) else None


def present(declared: Type) -> Type:
    """The type of a value that is not None."""
    return declared.element if isinstance(declared, OptionalType) else declared


@dataclass(frozen=True, repr=False)
class ValueInfo:
    """An input or output. `dtype`, `shape` and `dim_names` are None unless it is a tensor."""

    name: str
    type: Type

    @property
    def dtype(self) -> DType | None:
        return self._tensor.dtype

    @property
    def shape(self) -> Shape | None:
        return self._tensor.shape

    @property
    def dim_names(self) -> tuple[str | None, ...] | None:
        return self._tensor.dim_names

    @property
    def _tensor(self) -> TensorType:
        inner = present(self.type)
        return inner if isinstance(inner, TensorType) else ANY_TENSOR

    def __repr__(self) -> str:
        return f"ValueInfo({self.name!r}, {self.type})"
