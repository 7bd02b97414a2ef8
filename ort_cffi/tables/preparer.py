"""A table in any form, as a feed for one model."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.running.feeds import Columns
from ort_cffi.tables import matching
from ort_cffi.tables.assembler import assemble
from ort_cffi.tables.columns import is_series, is_single
from ort_cffi.tables.matching import Choice, Match
from ort_cffi.tables.records import record_packer
from ort_cffi.tables.tables import Frame, Record, Records, Table, as_table, from_frame
from ort_cffi.types.arguments import refusal
from ort_cffi.types.value_types import present
from ort_cffi.values.frames import Names, check_order, features, has_categories, is_frame, quoted


class Preparer:
    """Each of `inputs` needs a column, unless it is optional.

    Any other input takes a column of its name too, but a weight only one that is chosen for it.
    """

    def __init__(self, model: LoadedModel, inputs: Sequence[str]) -> None:
        self._model = model
        self._types = {name: present(declared) for name, declared in model.input_types.items()}
        self._required = [name for name in inputs if name not in model.optional]
        match = partial(matching.match, self._types, model.input_names, self._required)
        self._match = lru_cache(64)(match)
        self._packer = lru_cache(64)(partial(record_packer, self._types, self._match))

    def prepare(
        self, data: object, columns: Columns | None = None, missing: object = None
    ) -> dict[str, Any]:
        choice = () if columns is None else matching.as_choice(columns, self._types, self._required)
        if (
            type(data) is dict
            and (packer := self._packer(tuple(data), choice))
            and (feed := packer.pack(data))
            and (missing is None or _needs_no_filling(data, data, missing))
        ):
            return feed
        table = as_table(data)
        if table is None:
            if isinstance(data, list | tuple) and not data:  # No row shows any names.
                return self.prepare(dict.fromkeys(self._required, ()))
            table = self._unnamed(data, choice)
        feed = None
        if type(table) is Frame and table.is_short():
            feed = self._from_few_rows(table, choice, missing)
        elif type(table) is Records:
            # The first record's keys will do, unless a key that it lacks would be no error.
            if missing is not None or len(self._required) < len(self._model.inputs):
                table.find_every_key()
            if missing is None and (packer := self._packer(table.names, choice)):
                feed = packer.pack_rows(table.source)
        return feed or self._feed(table, choice, missing)

    @cached_property
    def _coded(self) -> Collection[str]:
        from ort_cffi.tables.codes import inputs_that_take_codes  # It imports protobuf.

        return inputs_that_take_codes(self._model)

    def _unnamed(self, data: object, choice: Choice) -> Table:
        """An array or a list is all of the only input."""
        if len(self._required) == 1 and not choice:
            return Table({self._required[0]: data}, (self._required[0],))
        raise InputError(
            "Expected a frame, columns by name, records or a tokenizer's output, "
            f"but got a {type(data).__name__}."
        )

    def _from_few_rows(
        self, table: Frame, choice: Choice, missing: object
    ) -> dict[str, Any] | None:
        """A short frame is packed as records are, since picking columns would take longer."""
        form = table.names, choice, table.has_order, table.stored_index
        packer = self._packer(*form)
        if packer is None or len(set(table.names)) < len(table.names):
            return None
        if self._coded and has_categories(table.source):
            return None
        match = self._match(*form)
        rows = table.records(match.columns)
        if not rows or not all(_needs_no_filling(row, table.names, missing) for row in rows):
            return None
        if feed := packer.pack(rows[0]) if len(rows) == 1 else packer.pack_rows(rows):
            self._check_order(match)
        return feed

    def _feed(self, table: Table, choice: Choice, missing: object) -> dict[str, Any]:
        names = table.names
        if missing is not None:
            self._cover_absent_keys(table, choice, missing)
        match = self._matched(table, choice)
        if missing is not None:
            _check_missing(missing, (*names, *match.columns))
        values, sources = dict(table.read(match.columns)), match.sources
        if optional := self._model.optional:  # None leaves such an input out, as it does in a run.
            absent = {name for name in optional & values.keys() if values[name] is None}
            sources = {name: each for name, each in sources.items() if name not in absent}
        inner = [] if table.has_rows else self._open_frames(sources, values)
        self._refuse_categories(sources, values)
        feed = assemble(self._types, sources, values, table.has_rows, missing)
        for each in match, *inner:
            self._check_order(each)
        return feed

    def _cover_absent_keys(self, table: Table, choice: Choice, missing: object) -> None:
        """Give records a null for each key that they lack and `missing` covers.

        A key that no record has may be misspelt, so `missing` or the choice has to name it.
        """
        chosen = [column for _, columns in choice for column in columns]
        named = missing if isinstance(missing, Mapping) else chosen
        absent = set(named).difference(table.names)
        if not choice and len(self._required) == 1:  # The only input would lose all its data.
            absent.clear()
        if absent:  # A null must not take the place of a column whose name was converted.
            absent -= set(map(matching.converted, table.names)).difference(chosen)
        if type(table) is Records:
            table.names += tuple(absent)
            table.nullable = missing if isinstance(missing, Mapping) else set(table.names)
        elif absent and type(table.source) is dict and _is_one_record(table.source):
            table.names += tuple(absent)
            table.source = dict.fromkeys(absent) | table.source

    def _matched(self, table: Table, choice: Choice) -> Match:
        form = table.names, choice, table.has_order, table.stored_index
        if not choice and self._shares_a_name_with_its_matrix(table):
            return matching.match(self._types, (), self._required, *form)
        try:
            return self._match(*form)
        except InputError as error:
            index = getattr(getattr(table.source, "index", None), "names", ())
            if hidden := [name for name in index if name in self._required]:
                advice = f"The index has {quoted(hidden)}; reset_index() makes columns of it."
                raise InputError(f"{error}\n{advice}") from None
            raise

    def _shares_a_name_with_its_matrix(self, table: Table) -> bool:
        """Whether the only input is named like one of its own columns, as in x, y and z."""
        if len(self._required) != 1 or self._required[0] not in table.names:
            return False
        names = features(table.names, table.stored_index)
        width = matching.width_of(self._types[self._required[0]])
        if not 1 < len(names) == len(set(names)) == width or self._required[0] not in names:
            return False
        values = table.read(names)
        own: Any = values[self._required[0]]
        if is_single(own):
            return True
        if _is_one_record(values) or is_frame(own) or not hasattr(own, "__getitem__"):
            return False
        first_row = np.asarray(own[:1], object)
        return first_row.ndim == 1 and all(map(is_single, first_row))

    def _open_frames(
        self, sources: Mapping[str, Names], values: dict[Hashable, object]
    ) -> list[Match]:
        """Replace each frame among a dict's values with its columns, and say which those are."""
        matches = []
        for name, columns in sources.items():
            for column in filter(lambda column: is_frame(values[column]), columns):
                frame = from_frame(values[column])
                names = features(frame.names, frame.stored_index)
                matching.refuse_repeats(names, Counter(names))
                matches.append(Match({name: names}, dict.fromkeys(names), name))
                values[column] = inner = Table(frame.read(names), names)
                self._refuse_categories({name: names}, inner.source)
        return matches

    def _refuse_categories(self, sources: Mapping[str, Names], values: Record) -> None:
        # Most dicts hold lists and arrays, for which the graph need not be read.
        if not any(map(is_series, set(map(type, values.values())))):
            return
        for name in self._coded:
            for column in sources.get(name, ()):
                if has_categories(values[column]):
                    raise InputError(
                        f"Column {column!r} is categorical, and a model of LightGBM's or XGBoost's "
                        "takes the codes that it was trained on, which its file does not hold. Give "
                        ".cat.set_categories(training_categories).cat.codes, or plain numbers."
                    )

    def _check_order(self, match: Match) -> None:
        if match.by_order is not None:
            check_order(self._model.column_orders, match.by_order, match.sources[match.by_order])


def _is_one_record(values: Record) -> bool:
    return not values or any(map(is_single, values.values()))


def _needs_no_filling(record: Record, names: Collection[Hashable], missing: object) -> bool:
    """For a record that could be packed, and so has no null but NaN."""
    if missing is None:
        return True
    if isinstance(missing, Mapping) and not missing.keys() <= set(names):
        return False
    _check_missing(missing, names)
    return not any(isinstance(value, float) and value != value for value in record.values())


def _check_missing(missing: object, names: Collection[Hashable]) -> None:
    if isinstance(missing, Mapping):
        if strangers := missing.keys() - set(names):
            cause = matching.no_such_column(min(strangers, key=repr), tuple(dict.fromkeys(names)))
            raise InputError(f"missing= is a dict by column. {cause}")
    elif not is_single(missing):
        raise refusal("missing=", "a value or a dict by column", missing)
