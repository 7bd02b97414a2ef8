"""Weights that replace a model's own, or that several sessions share."""

from collections.abc import Iterable, Iterator, Mapping
from math import prod

import numpy as np

from ort_cffi.errors import InputError, unknown
from ort_cffi.model.model_file import ModelData, ModelFile
from ort_cffi.model.names import text
from ort_cffi.native import Handle, c, create, fetch, lib, runtime
from ort_cffi.types.arguments import as_dict, as_path
from ort_cffi.types.dtypes import STRING, Array, from_onnx_code, is_plain
from ort_cffi.types.paths import StrPath
from ort_cffi.types.value_types import ANY_TENSOR, TensorType
from ort_cffi.values import dense
from ort_cffi.values.arrays import as_array
from ort_cffi.values.strings import as_bytes

_WORTH_SHARING = 1024


class SharedWeights:
    """One copy of a model's weights, and of their prepacked forms, for many sessions.

    Give it to each as `weights=`. A session of another version of the model refuses it.

    Args:
        weights: A model, whose weights of 1,024 elements or more are copied. Or arrays by name,
            which serve any model that has initializers of those names.
        data_dir: The folder of the model's external data, if that is not beside it.

    Attributes:
        arrays: The weights by name, which are read-only.

    Raises:
        ModelError: The model's weights cannot be read.
        InputError: One of the arrays cannot be a tensor.

    Examples:
        >>> weights = ort.SharedWeights("relu.onnx")
        >>> sessions = [ort.Session("relu.onnx", weights=weights) for _ in range(4)]
    """

    __module__ = "ort_cffi"  # Pickles name it by its public name.

    def __init__(
        self, weights: ModelData | Mapping[str, object], data_dir: StrPath | None = None
    ) -> None:
        runtime()
        self._is_from_a_model = not isinstance(weights, Mapping)
        if isinstance(weights, Mapping):
            given = as_dict("SharedWeights", weights, lambda _, value: value)
            self.arrays = {name: _own(name, value, ANY_TENSOR) for name, value in given.items()}
        else:
            folder = None if data_dir is None else as_path("data_dir=", data_dir)
            source = ModelFile(weights, folder)
            with source.reading():
                source.watch_external_files()
                found = _large_weights(source)
                self.arrays = {name: _own(name, value, ANY_TENSOR) for name, value in found}
        self.prepacked = create(lib.CreatePrepackedWeightsContainer)

    def check_fits(self, source: ModelFile) -> None:
        """Refuse a model that these are not the weights of. `Session` calls this."""
        for name, declared in _declared(source, self.arrays):
            _convert(name, self.arrays[name], declared)
        if not self._is_from_a_model or source.supplied:
            return
        # A model's large weights would not go with the small ones of another version.
        for name, own in _large_weights(source):
            if name in self.arrays and own.tobytes() != self.arrays[name].tobytes():
                raise InputError(
                    f"The shared weights were read from another model than {source.label}: "
                    f"{name!r} differs. To use them anyway, give SharedWeights their `arrays`."
                )

    def __reduce__(self) -> tuple[object, ...]:
        return SharedWeights, (self.arrays,), {"_is_from_a_model": self._is_from_a_model}

    def __repr__(self) -> str:
        size = sum(array.nbytes for array in self.arrays.values())
        return f"<SharedWeights: {len(self.arrays)} tensors, {size:,} bytes>"


def own_overrides(source: ModelFile, given: Mapping[str, object]) -> dict[str, Array]:
    """Checked copies of the arrays that are to replace a model's initializers."""
    if not given:
        return {}
    return {name: _own(name, given[name], declared) for name, declared in _declared(source, given)}


def as_tensors(arrays: Mapping[str, Array]) -> dict[str, Handle[c.OrtValue]]:
    """The arrays that were left out of the model, as tensors that borrow them."""
    return {name: _borrowing(array) for name, array in arrays.items() if is_large(array)}


def is_large(array: Array) -> bool:
    """Shape inference cannot read an external tensor, and strings cannot be one."""
    return bool(array.dtype != STRING) and array.size >= _WORTH_SHARING


def _borrowing(array: Array) -> Handle[c.OrtValue]:
    """The runtime refuses an initializer that owns its memory, as a packed tensor does."""
    tensor = dense.from_array(array)
    data = fetch(lib.GetTensorMutableData, tensor.pointer)
    return dense.wrap(data, array.dtype, array.shape, runtime().cpu, tensor)


def _declared(source: ModelFile, names: Iterable[str]) -> Iterator[tuple[str, TensorType]]:
    from ort_cffi.model.declarations import weight_types  # Most loads never import protobuf.

    if source.is_ort_format:
        raise InputError("Initializers cannot be replaced in ORT format, which is already folded.")
    types = weight_types(source.outline.graph)
    for name in names:
        if name not in types:
            raise InputError(unknown("initializer", name, types))
        yield name, TensorType(types[name].dtype, types[name].shape)


def _convert(name: str, value: object, declared: TensorType) -> Array:
    try:
        array = as_array(value, declared)
        if not declared.admits(array.shape):
            raise InputError(f"got shape {list(array.shape)}")
        if array.dtype == STRING:
            array = np.array(list(map(as_bytes, array.flat)), STRING).reshape(array.shape)
    except InputError as error:
        raise InputError(f"Initializer {name!r} wants {declared}, but {error}.") from None
    return array


def _own(name: str, value: object, declared: TensorType) -> Array:
    array = _convert(name, value, declared).copy()
    array.flags.writeable = False
    return array


def _large_weights(source: ModelFile) -> Iterator[tuple[str, Array]]:
    """One at a time, so that they are never all in memory twice."""
    from ort_cffi.model.external_data import read_extents
    from ort_cffi.model.tensor_data import extent_of, location_of

    try:
        if not source.encoded_outline.has_graph():
            raise ValueError("it is not in ONNX format")
        for name, tensor in {text(t.name): t for t in source.outline.graph.initializer}.items():
            dtype = from_onnx_code(tensor.data_type)
            if dtype is None or not is_plain(dtype) or prod(tensor.dims) < _WORTH_SHARING:
                continue
            if location_of(tensor) is not None:
                [data] = read_extents(source, [extent_of(tensor)]).values()
                yield name, data.view(dtype).reshape(tensor.dims)
            elif stored := source.whole_tensor(tensor).raw_data:
                yield name, np.frombuffer(stored, dtype).reshape(tensor.dims)
    except (OSError, ValueError) as error:
        raise source.error(f"its weights cannot be read: {error}.") from None
