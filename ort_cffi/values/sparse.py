"""Sparse tensors, to and from SciPy's arrays or plain tuples of numpy arrays."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ort_cffi.errors import InputError, OrtError
from ort_cffi.native import c, check, create, fetch, ffi, lib, runtime
from ort_cffi.types.arguments import as_integer
from ort_cffi.types.dtypes import Array, DType, element, is_plain
from ort_cffi.types.value_types import TensorType
from ort_cffi.values import dense
from ort_cffi.values.arrays import as_array
from ort_cffi.values.dense import ValueHandle
from ort_cffi.values.type_info import tensor_from_info


class Coo(NamedTuple):
    """A sparse tensor by coordinates, for use without SciPy.

    Attributes:
        data: The stored elements, as a vector.
        coords: Their indices, with one row for each dimension, as in SciPy.
        shape: The shape of the whole tensor.

    Examples:
        >>> ort.Value(ort.Coo(np.float32([5]), np.array([[0], [1]]), (2, 2))).type
        sparse(float32, [2, 2])
    """

    data: Array
    coords: Array
    shape: tuple[int, ...]


class Csr(NamedTuple):
    """A sparse matrix in compressed rows, for use without SciPy.

    Attributes:
        data: The stored elements, as a vector.
        indices: The column of each.
        indptr: Where each row starts in those two, and then their length.
        shape: The numbers of rows and columns.

    Examples:
        >>> ort.Value(ort.Csr(np.float32([5]), np.array([1]), np.array([0, 1, 1]), (2, 2))).type
        sparse(float32, [2, 2])
    """

    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, ...]


def is_sparse(source: object) -> bool:
    return isinstance(source, Coo | Csr) or hasattr(source, "tocoo")


def make_sparse(source: Any, dtype: DType | None) -> ValueHandle:
    if not is_sparse(source):
        raise InputError(f"got a {type(source).__name__}; give a SciPy sparse array, Coo or Csr")
    if not isinstance(source, Coo | Csr):
        source = _from_scipy(source)
    data, shape = as_array(source.data, TensorType(dtype)), _shape(source.shape)
    if data.ndim != 1 or not is_plain(data.dtype):
        raise InputError("got sparse data that is not a vector of whole-byte numbers")
    arguments = runtime().allocator, shape, len(shape), element(data.dtype).code
    tensor = create(lib.CreateSparseTensorAsOrtValue, *arguments, error=InputError)

    # The runtime trusts the indices to be in range, in order and unique.
    if isinstance(source, Csr):
        starts = _indices(source.indptr)
        coords = [_rows(starts, shape, len(data)), _indices(source.indices)]
    else:
        coords = list(np.atleast_1d(_indices(source.coords)))
    order, flat = _row_major_order(coords, shape, len(data))
    stored = tensor.pointer, runtime().cpu, data.shape, 1, ffi.from_buffer(data[order])
    # Kernels refuse the runtime's form of an empty CSR matrix.
    if isinstance(source, Csr) and len(data):
        status = lib.FillSparseTensorCsr(*stored, *_sized(coords[1][order]), *_sized(starts))
    else:
        # Kernels want pairs for a matrix. The indices of other ranks can only be flat.
        indices = np.transpose(coords)[order] if len(shape) == 2 else flat
        status = lib.FillSparseTensorCoo(*stored, *_sized(indices))
    check(status, InputError)
    return tensor


def _sized(indices: Array) -> tuple[c.Pointer[int], int]:
    return ffi.from_buffer("int64_t[]", np.ascontiguousarray(indices)), indices.size


def read_sparse(tensor: c.OrtValue) -> object:
    """A SciPy array if SciPy is installed and can hold it; else a `Coo` or `Csr`."""
    parts = _read_parts(tensor)
    with suppress(ImportError, ValueError, TypeError):
        from scipy.sparse import coo_array, csr_array

        if isinstance(parts, Csr):
            return csr_array(parts[:3], shape=parts.shape)
        return coo_array((parts.data, tuple(parts.coords)), shape=parts.shape)
    return parts


def _from_scipy(matrix: Any) -> Coo | Csr:
    matrix = matrix.copy() if matrix.format == "csr" and matrix.ndim == 2 else matrix.tocoo(True)
    matrix.sum_duplicates()
    if matrix.format == "csr":
        return Csr(matrix.data, matrix.indices, matrix.indptr, matrix.shape)
    return Coo(matrix.data, matrix.coords, matrix.shape)


def _shape(source: Any) -> tuple[int, ...]:
    with suppress(InputError, TypeError):
        return tuple(as_integer("A size", size) for size in source)
    raise InputError(f"got the sparse shape {source!r:.40}; give a tuple of whole numbers")


def _indices(source: object) -> Array:
    array = np.asarray(source)
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"got sparse indices of {array.dtype}")
    return array.astype(np.int64)


def _rows(starts: Array, shape: tuple[int, ...], count: int) -> Array:
    well_formed = len(shape) == 2 and starts.shape == (shape[0] + 1,)
    if not well_formed or starts[0] or starts[-1] != count or (np.diff(starts) < 0).any():
        raise InputError("got an indptr that does not match the shape and the data")
    return np.repeat(np.arange(shape[0]), np.diff(starts))


def _row_major_order(
    coords: list[Array], shape: tuple[int, ...], count: int
) -> tuple[Array, Array]:
    """The order that sorts the entries, and their sorted flat indices."""
    try:
        flat, order = np.unique(np.ravel_multi_index(tuple(coords), shape), return_index=True)
    except TypeError, ValueError:
        raise InputError(f"got sparse indices that do not fit the shape {shape}") from None
    if not len(flat) == count == np.size(coords[0]):
        raise InputError("got sparse indices that repeat, or are not one for each value")
    return order, flat


def _read_parts(tensor: c.OrtValue) -> Coo | Csr:
    whole = tensor_from_info(create(lib.GetTensorTypeAndShape, tensor))
    stored = tensor_from_info(create(lib.GetSparseTensorValuesTypeAndShape, tensor))
    layout = fetch(lib.GetSparseTensorFormat, tensor)
    if layout == lib.ORT_SPARSE_BLOCK_SPARSE or not is_plain(stored.dtype):
        raise OrtError("Only COO and CSR sparse tensors of whole-byte numbers can be read.")
    shape: Any = whole.shape
    values = fetch(lib.GetSparseTensorValues, tensor)
    data = dense.view_memory(values, stored.dtype, stored.shape, None).flatten()  # type: ignore[arg-type]
    if layout == lib.ORT_SPARSE_CSRC:
        columns = _read_indices(tensor, lib.ORT_SPARSE_CSR_INNER_INDICES)
        starts = _read_indices(tensor, lib.ORT_SPARSE_CSR_OUTER_INDICES)
        return Csr(data, columns, starts if len(data) else np.zeros(shape[0] + 1, np.int64), shape)
    indices = _read_indices(tensor, lib.ORT_SPARSE_COO_INDICES)
    if len(indices) == len(data):
        return Coo(data, np.array(np.unravel_index(indices, shape)), shape)
    return Coo(data, indices.reshape(len(data), -1).T, shape)


def _read_indices(tensor: c.OrtValue, which: int) -> Array:
    count = ffi.new("size_t *")
    data = fetch(lib.GetSparseTensorIndices, tensor, which, count)
    return dense.view_memory(data, np.dtype(np.int64), [count[0]], None).copy()
