"""A table in any form, as a feed for one model."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.tables import matching
from ort_cffi.tables.assembler import Assembler
from ort_cffi.tables.columns import is_single
from ort_cffi.tables.matching import Choice
from ort_cffi.tables.records import Packer, record_packer
from ort_cffi.tables.tables import TOKEN_IDS, Columns, Names, Table, as_table, quoted
from ort_cffi.types.arguments import refusal
from ort_cffi.types.value_types import Type, present

# This converter's models, such as LightGBM's and XGBoost's, know a category only by its code.
_WANTS_CODES = "OnnxMLTools"


class Preparer:
    """Each of `inputs` needs a column, unless it is optional. A column may feed any other too."""

    def __init__(self, model: LoadedModel, inputs: Sequence[str]) -> None:
        self._types = {name: present(declared) for name, declared in model.input_types.items()}
        self._optional = model.optional
        self._required = required = [name for name in inputs if name not in model.optional]
        self._wants_codes = model.metadata.producer == _WANTS_CODES
        self._match = lru_cache(64)(partial(matching.match, self._types, required))
        self._packer = lru_cache(64)(partial(_record_packer, self._types, required))

    def prepare(
        self, data: object, columns: Columns | None = None, missing: object = None
    ) -> dict[str, Any]:
        choice = () if columns is None else matching.as_choice(columns, self._types, self._required)
        if type(data) is dict and (packer := self._packer(tuple(data), choice)):
            feed = packer(data)
            if feed and missing is None:
                return feed
            if feed and not _has_nulls(data):
                _check_missing(missing, data)
                return feed
        table = as_table(data)
        if table is None:
            if isinstance(data, list | tuple) and not data:  # No row shows any names.
                return self.prepare(dict.fromkeys(self._required, ()))
            table = self._unnamed(data, choice)
        if missing is not None:
            _check_missing(missing, table.names)
        sources = self._sources(table, choice)
        values = table.read(list(dict.fromkeys(chain.from_iterable(sources.values()))))
        if self._optional:  # None leaves such an input out, as it does in a run.
            absent = {name for name in self._optional & values.keys() if values[name] is None}
            sources = {name: each for name, each in sources.items() if name not in absent}
        if self._wants_codes:
            _refuse_categories(values, sources)
        return Assembler(values, table.has_rows, missing).feed(self._types, sources)

    def _unnamed(self, data: object, choice: Choice) -> Table:
        """An array or a list is all of the only input."""
        if len(self._required) == 1 and not choice:
            return Table({self._required[0]: data}, (self._required[0],))
        raise InputError(
            "Expected a frame, columns by name, records or a tokenizer's output, "
            f"but got a {type(data).__name__}."
        )

    def _sources(self, table: Table, choice: Choice) -> dict[str, Names]:
        if not choice and self._shares_a_name_with_its_matrix(table):
            choice = ((self._required[0], table.names),)
        try:
            return self._match(table.names, choice, table.has_order)
        except InputError as error:
            if hidden := [name for name in table.index_names if name in self._required]:
                advice = f"The index has {quoted(hidden)}; reset_index() makes columns of it."
                raise InputError(f"{error}\n{advice}") from None
            raise

    def _shares_a_name_with_its_matrix(self, table: Table) -> bool:
        """Whether the only input is named like one of its own columns, as in x, y and z."""
        names = table.names
        if len(self._required) != 1 or self._required[0] not in names or not table.has_order:
            return False
        width = matching.width_of(self._types[self._required[0]])
        if not 1 < len(names) == len(set(names)) == width:
            return False
        values = table.read(names)
        own: Any = values[self._required[0]]
        if is_single(own):
            return True
        if any(map(is_single, values.values())) or not hasattr(own, "__getitem__"):
            return False
        first_row = np.asarray(own[:1], object)
        return first_row.ndim == 1 and all(map(is_single, first_row))


def _record_packer(
    types: Mapping[str, Type], required: Sequence[str], keys: Names, choice: Choice
) -> Packer | None:
    try:
        sources = matching.match(types, required, keys, choice, TOKEN_IDS not in keys)
    except InputError:
        return None
    return record_packer(types, sources)


def _has_nulls(record: Mapping[Hashable, object]) -> bool:
    """For a record that could be packed, and so has no None."""
    return any(isinstance(value, float) and value != value for value in record.values())


def _check_missing(missing: object, names: Collection[Hashable]) -> None:
    if isinstance(missing, Mapping):
        if strangers := missing.keys() - set(names):
            cause = matching.no_such_column(min(strangers, key=repr), tuple(names))
            raise InputError(f"missing= is a dict by column. {cause}")
    elif not is_single(missing):
        raise refusal("missing=", "a value or a dict by column", missing)


def _refuse_categories(values: Mapping[Hashable, object], sources: Mapping[str, Names]) -> None:
    for column in chain.from_iterable(each for each in sources.values() if len(each) > 1):
        if hasattr(
            getattr(values[column], "dtype", None), "ordered"
        ):  # Pandas' categories have it.
            raise InputError(
                f"Column {column!r} is categorical, and such a model takes the codes that it was "
                "trained on, which its file does not hold. Give it "
                ".cat.set_categories(training_categories).cat.codes, or plain numbers."
            )
