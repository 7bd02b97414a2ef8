"""A quick way for one record of plain values, which is what a service gets with each request."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from operator import itemgetter

from ort_cffi.errors import InputError
from ort_cffi.tables.shapes import Sizes, fitted
from ort_cffi.tables.tables import Names
from ort_cffi.types.dtypes import Array, DType
from ort_cffi.types.value_types import TensorType, Type
from ort_cffi.values.scalars import tuple_packer

type Record = Mapping[Hashable, object]
# It gives a record's feed, or None to leave the record, and every refusal, to the general way.
type Packer = Callable[[Record], dict[str, Array] | None]


def record_packer(types: Mapping[str, Type], sources: Mapping[str, Names]) -> Packer | None:
    """None if one of these columns must hold more than a single value."""
    groups: dict[tuple[DType, Sizes], dict[str, Names]] = {}
    for name, columns in sources.items():
        declared = types[name]
        if type(declared) is not TensorType or declared.dtype is None or declared.shape == ():
            return None
        row = (1,) if len(columns) == 1 else (1, len(columns))
        try:
            shape = fitted(row, declared.shape, has_rows=True, is_one_row=True)
        except InputError:
            return None
        groups.setdefault((declared.dtype, shape), {})[name] = columns
    packers = [_group_packer(group, *form) for form, group in groups.items()]
    return packers[0] if len(packers) == 1 else partial(_pack_groups, packers)


def _group_packer(sources: Mapping[str, Names], dtype: DType, shape: Sizes) -> Packer:
    """Inputs of one dtype and shape are converted together, as the rows of one array."""
    names = list(sources)
    keys = [key for columns in sources.values() for key in columns]
    # For a single key, `itemgetter` would give no tuple.
    pick = itemgetter(*keys) if len(keys) > 1 else lambda record: (record[keys[0]],)
    is_alone = len(names) == 1
    pack = tuple_packer(dtype, shape if is_alone else (len(names), *shape))

    def pack_group(record: Record) -> dict[str, Array] | None:
        array = pack(pick(record))
        if array is None:
            return None
        return {names[0]: array} if is_alone else dict(zip(names, array, strict=False))

    return pack_group


def _pack_groups(packers: list[Packer], record: Record) -> dict[str, Array] | None:
    feed: dict[str, Array] = {}
    for pack in packers:
        if (part := pack(record)) is None:
            return None
        feed |= part
    return feed
