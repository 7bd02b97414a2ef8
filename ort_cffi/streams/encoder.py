"""What an encoder gives a decoder: its output, its mask, and the cache of attention over them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.hardware.memory import memory_of
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.streams import names
from ort_cffi.streams.tensors import checked_input, host_array, pick_rows
from ort_cffi.types.dtypes import Array
from ort_cffi.types.value_types import TensorType
from ort_cffi.values import dense
from ort_cffi.values.tensor import Tensor, adopt_tensor


class Encoded(NamedTuple):
    """The values that are kept, by input name. Those on the host are arrays, which feed fastest."""

    tensors: Mapping[str, Array | Tensor[Any]] = {}
    # Rows with the same number here are copies of each other. It is None until rows are picked.
    origins: Array | None = None


class EncoderInputs:
    """The inputs that are fed once and then kept, and the outputs that fill some of them."""

    def __init__(self, model: LoadedModel, fed: Sequence[str]) -> None:
        self._model, self._fed = model, fed
        self.names = [
            name
            for name in fed
            if names.is_encoders(name) and type(model.input_types[name]) is TensorType
        ]
        self.caches = set(filter(names.is_cache, self.names))
        self.outputs = names.cache_pairs(model.output_types, self.caches)
        self._devices = model.devices("Inputs") if self.names else {}

    def with_copies(self, encoded: Encoded, sources: Mapping[str, object]) -> Encoded:
        """What is kept, with any of these values that are the encoder's."""
        copies = {name: self.copy(name, sources[name]) for name in self.names if name in sources}
        return Encoded({**encoded.tensors, **copies}) if copies else encoded

    def with_results(self, encoded: Encoded, results: Sequence[Array]) -> Encoded:
        """What is kept, with the `outputs` of the first step."""
        caches = {
            name: _kept(Tensor(array).to(self._devices[name]))
            for name, array in zip(self.outputs.values(), results, strict=True)
        }
        return Encoded({**encoded.tensors, **caches})

    def with_feed(self, encoded: Encoded, feed: Mapping[str, object], length: int) -> Encoded:
        """What is kept after a feed. Once attention over a value is cached, it cannot change."""
        new = dict(feed)
        for name in encoded.tensors.keys() & feed.keys() if length and self.caches else ():
            fed = host_array(self._model, name, new.pop(name))
            kept = host_array(self._model, name, encoded.tensors[name])
            if not np.array_equal(fed, kept, equal_nan=True):
                raise InputError(
                    f"Input {name!r} differs from the one that the cache was made with. "
                    "Call reset() before decoding another."
                )
        return self.with_copies(encoded, new)

    def empty_caches(self, rows: int) -> dict[str, object]:
        """What the first step is fed for the caches that it fills."""
        sizes = {0: rows, 1: 0, 2: 0}
        return {name: names.blank(self._model, name, {}, sizes) for name in self.outputs.values()}

    def reordered(self, encoded: Encoded, rows: Array, axis: int | None, count: int) -> Encoded:
        """These of the `count` rows. The beams of one text share theirs, so few calls copy any."""
        before = np.arange(count) if encoded.origins is None else encoded.origins
        if not encoded.tensors or np.array_equal(before[rows], before):
            return encoded
        picked = {}
        for name, tensor in encoded.tensors.items():
            own_axis = names.batch_axis(self._model, name, self._fed) if axis is None else axis
            value = checked_input(self._model, name, tensor)
            picked[name] = _kept(adopt_tensor(pick_rows(value.pointer, rows, own_axis)))
        return Encoded(picked, before[rows])

    def copy(self, name: str, source: object) -> Array | Tensor[Any]:
        """A copy on the device that uses it."""
        value = checked_input(self._model, name, source)
        return _kept(adopt_tensor(dense.transfer(value.pointer, memory_of(self._devices[name]))))


def _kept(tensor: Tensor[Any]) -> Array | Tensor[Any]:
    return tensor.numpy() if tensor.on_host else tensor
