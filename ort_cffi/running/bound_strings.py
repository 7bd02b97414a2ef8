"""The string tensors of replays."""

from math import prod
from weakref import WeakSet

from ort_cffi.native import Handle, check, encode, ffi, lib, runtime
from ort_cffi.types.dtypes import STRING, Array
from ort_cffi.values import dense
from ort_cffi.values.strings import StringReader, write_strings

_MOST_BYTES = 8 * 1024 * 1024
_EMPTY = ffi.new("char[]", b"")


class StringBudget:
    """Strings never give memory back, so after this much text has passed, all are replaced."""

    def __init__(self) -> None:
        self.left = _MOST_BYTES
        self.users: WeakSet[BoundStrings] = WeakSet()

    def settle(self) -> None:
        """Call this between runs."""
        if self.left < 0:
            for texts in self.users:
                if texts.is_used:
                    texts.renew()
            self.left = _MOST_BYTES


class BoundStrings:
    """A string tensor that stays bound, and is written before each run or read after it."""

    def __init__(
        self, binding: Handle, name: str, like: Array, is_output: bool, budget: StringBudget
    ) -> None:
        self._binding, self._name, self._shape = binding, encode(name), like.shape
        self._bind = lib.BindOutput if is_output else lib.BindInput
        self._budget = budget
        self.renew()
        budget.users.add(self)

    def take(self, array: Array) -> None:
        self.is_used = True
        self._budget.left -= write_strings(self._tensor.pointer, array)

    def clear(self) -> None:
        """Kernels expect new strings, and leave some as they find them."""
        check(lib.FillStringTensor(*self._blank))

    def read(self) -> Array:
        array = self._reader.read(self._tensor.pointer)
        self.is_used = True
        self._budget.left -= self._reader.size
        return array

    def renew(self) -> None:
        self._tensor = dense.allocate(STRING, self._shape, runtime().allocator)
        check(self._bind(self._binding.pointer, self._name, self._tensor.pointer))
        self._reader, count = StringReader(self._shape), prod(self._shape)
        self._blank = self._tensor.pointer, ffi.new("char *[]", [_EMPTY] * count), count
        self.is_used = False
