"""The string tensors of fixed-shape runs."""

from math import prod
from weakref import WeakSet

from ort_cffi.native import check, ffi, lib, runtime
from ort_cffi.running.io_binding import IoBinding
from ort_cffi.types.dtypes import STRING, Array
from ort_cffi.values import dense
from ort_cffi.values.strings import StringReader, write_strings

_MOST_BYTES = 8 * 1024 * 1024
_EMPTY = ffi.new("char[]", b"")


class StringBudget:
    """Strings never give memory back, so after this much text has passed, all are replaced."""

    def __init__(self) -> None:
        self.bytes_left = _MOST_BYTES
        self.tensors: WeakSet[BoundStrings] = WeakSet()

    def renew_if_spent(self) -> None:
        """Call this between runs."""
        if self.bytes_left < 0:
            for tensor in self.tensors:
                if tensor.is_used:
                    tensor.renew()
            self.bytes_left = _MOST_BYTES


class BoundStrings:
    """A string tensor that stays bound, and is written before each run or read after it."""

    def __init__(
        self, binding: IoBinding, name: str, like: Array, is_output: bool, budget: StringBudget
    ) -> None:
        self._binding, self._name, self._is_output = binding, name, is_output
        self._shape, self._count = like.shape, prod(like.shape)
        self._blanks = ffi.new("char *[]", [_EMPTY] * self._count * is_output)
        self._budget = budget
        self.renew()
        budget.tensors.add(self)

    def put(self, array: Array) -> None:
        self.is_used = True
        self._budget.bytes_left -= write_strings(self._tensor, array)

    def clear(self) -> None:
        """Kernels expect new strings, and leave some as they find them."""
        check(lib.FillStringTensor(self._tensor, self._blanks, self._count))

    def read(self) -> Array:
        array = self._reader.read(self._tensor)
        self.is_used = True
        self._budget.bytes_left -= self._reader.size
        return array

    def renew(self) -> None:
        tensor = dense.allocate(STRING, self._shape, runtime().allocator)
        self._binding.bind_value(self._name, tensor, self._is_output)
        self._tensor, self._reader = tensor.pointer, StringReader(self._shape)
        self.is_used = False
