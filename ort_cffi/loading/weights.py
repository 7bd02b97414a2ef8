"""Weights that replace a model's own, or that several sessions share."""

from collections.abc import Collection, Iterator, Mapping
from math import prod
from typing import Any

import numpy as np

from ort_cffi.errors import InputError, unknown
from ort_cffi.native import Handle, Pointer, check, create, encode, fetch, lib, runtime, text_array
from ort_cffi.onnx_format import fields
from ort_cffi.onnx_format.external_data import external_place
from ort_cffi.onnx_format.model_file import ModelData, ModelFile
from ort_cffi.onnx_format.wire import Message, WireError, field
from ort_cffi.types.dtypes import STRING, Array, from_onnx_code, is_plain
from ort_cffi.types.paths import StrPath
from ort_cffi.types.value_types import TensorType
from ort_cffi.values import dense
from ort_cffi.values.arrays import as_array
from ort_cffi.values.strings import as_bytes

_WORTH_SHARING = 1024


class SharedWeights:
    """One copy of a model's weights, and of their prepacked forms, for many sessions.

    Give it to each as `weights=`. It is read from a model, or given as arrays by name.
    """

    def __init__(
        self, weights: ModelData | Mapping[str, object], data_dir: StrPath | None = None
    ) -> None:
        runtime()
        self._is_from_a_model = not isinstance(weights, Mapping)
        if not isinstance(weights, Mapping):
            weights = _large_weights(ModelFile(weights, data_dir))
        self.arrays = {name: _own(name, given, TensorType(None)) for name, given in weights.items()}
        self.prepacked = create(lib.CreatePrepackedWeightsContainer)

    def check_origin(self, source: ModelFile) -> None:
        """A model's large weights would not go with the small ones of another version."""
        own = _large_weights(source) if self._is_from_a_model else {}
        for name in sorted(own.keys() & self.arrays.keys()):
            if not np.array_equal(own[name].view(np.uint8), self.arrays[name].view(np.uint8)):
                raise InputError(
                    f"The shared weights were read from another model than {source.label}: "
                    f"{name!r} differs. To use them anyway, give SharedWeights their `arrays`."
                )

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedWeights, (self.arrays,), {"_is_from_a_model": self._is_from_a_model}

    def __repr__(self) -> str:
        size = sum(array.nbytes for array in self.arrays.values())
        return f"<SharedWeights: {len(self.arrays)} tensors, {size:,} bytes>"


def own_overrides(source: ModelFile, given: Mapping[str, object]) -> dict[str, Array]:
    """Checked copies of the arrays that are to replace a model's initializers."""
    return {name: _own(name, value, _declared(source, name)) for name, value in given.items()}


def stand_in_for(source: ModelFile, arrays: Mapping[str, Array]) -> ModelFile:
    """The model with these initializers replaced if small, or else marked as external.

    The runtime's plain override comes too late: constant folding has used the model's own values.
    """
    for name, array in arrays.items():
        _convert(name, array, _declared(source, name))
    if all(
        external_place(source.initializers[name]) and _is_large(arrays[name]) for name in arrays
    ):
        return source

    def replace(tensor: Message) -> bytes | memoryview:
        name = tensor.text(fields.Tensor.NAME)
        return _stand_in(tensor, arrays[name]) if name in arrays else tensor.data

    return source.edited({fields.Graph.INITIALIZERS: replace})


def add_weights(options: Pointer, arrays: Mapping[str, Array], lent: Collection[str]) -> object:
    """Supply what `stand_in_for` left out. The session copies it, except for what is `lent`."""
    tensors = {name: _borrowing(array) for name, array in arrays.items() if _is_large(array)}
    pointers = [tensor.pointer for tensor in tensors.values()]
    check(
        lib.AddExternalInitializers(options, text_array(tensors), pointers, len(tensors)),
        InputError,
    )
    for name in tensors.keys() & lent:
        check(lib.AddInitializer(options, encode(name), tensors[name].pointer), InputError)
    return tensors


def _is_large(array: Array) -> bool:
    """Shape inference cannot read an external tensor, and strings cannot be one."""
    if is_plain(array.dtype):
        return array.size >= _WORTH_SHARING
    return bool(array.dtype != STRING)


def _borrowing(array: Array) -> Handle:
    """The runtime refuses an initializer that owns its memory, as a packed tensor does."""
    tensor = dense.from_array(array)
    data = fetch(lib.GetTensorMutableData, tensor.pointer)
    return dense.wrap(data, array.dtype, array.shape, runtime().cpu, tensor)


def _declared(source: ModelFile, name: str) -> TensorType:
    if source.is_ort_format:
        raise InputError("Initializers cannot be replaced in ORT format, which is already folded.")
    if name not in source.initializers:
        raise InputError(unknown("initializer", name, source.initializers))
    tensor = source.initializers[name]
    dtype = from_onnx_code(tensor.integer(fields.Tensor.ELEMENT))
    return TensorType(dtype, tuple(tensor.integers(fields.Tensor.DIMS)))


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


def _stand_in(tensor: Message, array: Array) -> bytes:
    numbers = fields.Tensor
    parts = [field(numbers.DIMS, size) for size in array.shape]
    parts.append(field(numbers.ELEMENT, tensor.integer(numbers.ELEMENT)))
    parts.append(field(numbers.NAME, tensor.text(numbers.NAME)))
    if array.dtype == STRING:
        parts += [field(numbers.STRINGS, item) for item in array.flat]
    elif not _is_large(array):
        parts.append(field(numbers.RAW_DATA, array.tobytes()))
    else:
        place = field(fields.Entry.KEY, "location"), field(fields.Entry.VALUE, "replaced")
        parts += [field(numbers.EXTERNAL_DATA, *place), field(numbers.IS_EXTERNAL, 1)]
    return b"".join(parts)


def _large_weights(source: ModelFile) -> dict[str, Array]:
    try:
        return dict(_read_large_weights(source))
    except (OSError, ValueError, WireError) as error:
        raise source.error(f"its weights cannot be read: {error}") from None


def _read_large_weights(source: ModelFile) -> Iterator[tuple[str, Array]]:
    if fields.Model.GRAPH not in source.proto:
        raise ValueError("it is not in ONNX format")
    for name, tensor in source.initializers.items():
        declared: Any = _declared(source, name)
        if is_plain(declared.dtype) and prod(declared.shape) >= _WORTH_SHARING:
            data = _stored_bytes(source, tensor)
            if data is not None:
                flat = np.frombuffer(data, declared.dtype, prod(declared.shape))
                yield name, flat.reshape(declared.shape)


def _stored_bytes(source: ModelFile, tensor: Message) -> Any:
    place = external_place(tensor)
    if not place:
        return next(iter(tensor.blobs(fields.Tensor.RAW_DATA)), None)
    return source.map_external(place.get("location", ""))[int(place.get("offset", 0)) :]
