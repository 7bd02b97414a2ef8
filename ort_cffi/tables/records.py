"""A quick way for records of plain values, which is what a service gets with each request.

It gives None to leave the records, and every refusal, to the general way.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import iadd, ior, itemgetter

from ort_cffi.errors import InputError
from ort_cffi.tables.assembler import fitted
from ort_cffi.tables.matching import Match
from ort_cffi.tables.tables import Record
from ort_cffi.types.dtypes import Array, DType, Shape
from ort_cffi.types.value_types import TensorType, Type
from ort_cffi.values.frames import Names
from ort_cffi.values.scalars import from_plain_lists, tuple_packer


class _Group:
    """Inputs of one dtype and shape, which are converted together as the parts of one array."""

    def __init__(self, sources: Mapping[str, Names], dtype: DType, shape: Shape) -> None:
        self._names, self._dtype, self._shape = list(sources), dtype, shape
        keys = [key for columns in sources.values() for key in columns]
        # For a single key, `itemgetter` would give no tuple.
        self._pick = itemgetter(*keys) if len(keys) > 1 else lambda record: (record[keys[0]],)
        self._pack = tuple_packer(dtype, shape if len(sources) == 1 else (len(sources), *shape))

    def pack(self, record: Record) -> dict[str, Array] | None:
        array, names = self._pack(self._pick(record)), self._names
        if array is None:
            return None
        return {names[0]: array} if len(names) == 1 else dict(zip(names, array, strict=False))

    def pack_rows(self, records: Sequence[Record]) -> dict[str, Array] | None:
        try:
            items: list[object] = reduce(iadd, map(self._pick, records), [])
        except KeyError:
            return None
        array = from_plain_lists(items, self._dtype)
        if array is None or array.ndim != 1 or self._shape[0] != 1:
            return None
        parts = array.reshape(len(records), len(self._names), *self._shape[1:]).swapaxes(0, 1)
        return dict(zip(self._names, parts.copy(), strict=True))


class _Groups:
    def __init__(self, groups: list[_Group]) -> None:
        self._groups = groups

    def pack(self, record: Record) -> dict[str, Array] | None:
        return _joined([group.pack(record) for group in self._groups])

    def pack_rows(self, records: Sequence[Record]) -> dict[str, Array] | None:
        return _joined([group.pack_rows(records) for group in self._groups])


type Packer = _Group | _Groups


def _joined(parts: list[dict[str, Array] | None]) -> dict[str, Array] | None:
    return None if None in parts else reduce(ior, parts, {})


def record_packer(
    types: Mapping[str, Type], find_match: Callable[..., Match], *form: object
) -> Packer | None:
    """None if records of this form are refused, or a field must hold more than a single value."""
    groups: dict[tuple[DType, Shape], dict[str, Names]] = {}
    try:
        for name, columns in find_match(*form).sources.items():
            declared = types[name]
            if type(declared) is not TensorType or declared.dtype is None or declared.shape == ():
                return None
            row = (1,) if len(columns) == 1 else (1, len(columns))
            shape = fitted(row, declared.shape, has_rows=True, is_one_row=True)
            groups.setdefault((declared.dtype, shape), {})[name] = columns
    except InputError:
        return None
    packers = [_Group(group, *kind) for kind, group in groups.items()]
    return packers[0] if len(packers) == 1 else _Groups(packers)
