"""The string tensors of fixed-shape runs."""

from ort_cffi.native import check, ffi, lib, runtime
from ort_cffi.running.io_binding import IoBinding
from ort_cffi.types.dtypes import STRING, Array
from ort_cffi.values import dense
from ort_cffi.values.strings import StringReader, write_strings

_MOST_BYTES = 8 * 1024 * 1024
_EMPTY = ffi.new("char[]", b"")


class StringBudget:
    """Strings never give memory back, so runs that keep them are dropped after this much text."""

    bytes_left = _MOST_BYTES

    def check(self) -> None:
        if self.bytes_left < 0:
            raise ValueError("These tensors have held too much text.")


class BoundStrings:
    """A string tensor that stays bound, and is written before each run or read after it."""

    def __init__(
        self, binding: IoBinding, name: str, like: Array, is_output: bool, budget: StringBudget
    ) -> None:
        tensor = dense.allocate(STRING, like.shape, runtime().allocator)
        binding.bind_value(name, tensor, is_output)
        self._tensor, self._reader, self._budget = tensor.pointer, StringReader(like.shape), budget
        self._blanks = ffi.new("char *[]", [_EMPTY] * like.size)

    def put(self, array: Array) -> None:
        self._budget.check()
        self._budget.bytes_left -= write_strings(self._tensor, array)

    def clear(self) -> None:
        """Kernels expect new strings, and leave some as they find them."""
        self._budget.check()
        check(lib.FillStringTensor(self._tensor, self._blanks, len(self._blanks)))

    def read(self) -> Array:
        array = self._reader.read(self._tensor)
        self._budget.bytes_left -= self._reader.size
        return array
