"""Which columns go to which inputs."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from itertools import chain
from math import prod
from typing import Any, NamedTuple

from ort_cffi.errors import InputError, listing, unknown
from ort_cffi.running.feeds import Columns
from ort_cffi.tables.tables import TOKEN_IDS
from ort_cffi.types.arguments import refusal
from ort_cffi.types.value_types import TensorType, Type
from ort_cffi.values.frames import Names, features, quoted

# `Columns` in one form, which can be hashed.
type Choice = tuple[tuple[str, Names], ...]

_MOST_PROBLEMS = 10


class Match(NamedTuple):
    sources: dict[str, Names]  # The columns of each input that gets any.
    columns: dict[Hashable, None]  # All of those, once each.
    by_order: str | None = None  # The input that takes several columns in the table's own order.


def as_choice(columns: Columns, inputs: Collection[str], required: Sequence[str]) -> Choice:
    if type(columns) is list or not isinstance(columns, Mapping):
        if len(required) != 1:
            raise InputError(
                f"Give columns= as a dict by input, of which there are {listing(inputs)}."
            )
        return ((required[0], _as_names(columns)),)
    for name in columns:
        if name not in inputs:
            raise InputError(unknown("input", name, inputs))
    return tuple((name, _as_names(chosen)) for name, chosen in columns.items())


def match(
    types: Mapping[str, Type],
    named: Sequence[str],
    required: Sequence[str],
    names: Names,
    choice: Choice,
    has_order: bool = False,
    stored_index: Names = (),
) -> Match:
    """Inputs that are not chosen take the column of their name, if they are among the `named`."""
    counts = Counter(names)
    sources = dict(choice)
    chosen = {name for columns in sources.values() for name in columns}
    if strangers := chosen - counts.keys():
        raise InputError(no_such_column(min(strangers, key=repr), names))
    free = counts.keys() - chosen
    sources |= {name: (name,) for name in named if name in free and name not in sources}
    if wanting := [name for name in named if name not in sources]:
        sources |= _by_converted_name(wanting, dict.fromkeys(_spare(names, sources)))
    if not has_order:
        _refuse_weights(_spare(names, sources), types.keys() - {*sources, *required})
    by_order = None
    if absent := [name for name in required if name not in sources]:
        spare, name = features(_spare(names, sources), stored_index), absent[0]
        if len(required) > 1 or TOKEN_IDS in names or not isinstance(types[name], TensorType):
            raise InputError(_no_columns(absent, spare))
        if len(spare) > 1:
            if not has_order:
                raise InputError(
                    f"Input {name!r} has no column of its own, and the keys of a dict or a record "
                    f"have no order that can be trusted. Choose from {quoted(spare)} with "
                    "columns=, in the order that the model was trained on."
                )
            by_order = name
        sources[name] = spare
    for name, columns in sources.items():
        _check_columns(name, types[name], columns, counts)
    sources = {name: sources[name] for name in types if name in sources}
    return Match(sources, dict.fromkeys(chain.from_iterable(sources.values())), by_order)


def width_of(declared: Type) -> int | None:
    """How many values each row of an input has, if that is fixed."""
    if not isinstance(declared, TensorType) or not declared.shape:
        return None
    if len(declared.shape) == 1:
        return 1 if declared.shape[0] is None else None
    sizes = [size for size in declared.shape[1:] if size is not None]
    return prod(sizes) if len(sizes) == len(declared.shape) - 1 else None


def wrong_count(name: str, declared: Type, count: int, columns: Names) -> InputError:
    return InputError(
        f"Input {name!r} wants {declared}, which is {width_of(declared)} a row, but got "
        f"{count} from the columns {quoted(columns)}. Name the right ones, in order, with columns=."
    )


def no_such_column(name: Hashable, names: Names) -> str:
    return unknown("column", name, [str(each) for each in names])


def _as_names(columns: Any) -> Names:
    if type(columns) is not list:
        if isinstance(columns, set | frozenset):
            raise InputError("columns= takes a list, since a set has no order.")
        if isinstance(columns, str) or not isinstance(columns, Iterable):
            columns = [columns]
    try:
        hash(names := tuple(columns))
    except TypeError:
        raise refusal("columns=", "names", columns) from None
    return names


def _spare(names: Names, sources: Mapping[str, Names]) -> Names:
    used = {name for columns in sources.values() for name in columns}
    return tuple(name for name in names if name not in used)


def converted(name: Hashable) -> str:
    """The name that scikit-learn's converter gives a column's input."""
    text = re.sub(r"[^\w+]", "_", str(name))
    return f"_{text}" if re.match("[0-9]", text) else text


def _by_converted_name(inputs: Sequence[str], columns: Collection[Hashable]) -> dict[str, Names]:
    candidates: dict[str, list[Hashable]] = {}
    for column in columns:
        for name in {str(column), converted(column)}:
            candidates.setdefault(name, []).append(column)
    for name in inputs:
        if len(found := candidates.get(name, [])) > 1:
            raise InputError(
                f"Input {name!r} could be any of the columns {quoted(found)}. "
                f"Say which, as in columns={{{name!r}: {found[0]!r}}}."
            )
    return {name: tuple(candidates[name]) for name in inputs if name in candidates}


def _refuse_weights(spare: Names, weights: Collection[str]) -> None:
    """A run would feed such a key to the weight, but here it may be a field that nothing needs."""
    for name in spare:
        if name in weights:
            raise InputError(
                f"The key {name!r} has the name of a weight that the model lets you override. "
                f"Leave it out, or feed it with columns={{{name!r}: {name!r}}}."
            )


def _no_columns(absent: Sequence[str], spare: Names) -> str:
    problems = [no_such_column(name, spare) for name in absent[:_MOST_PROBLEMS]]
    return "\n".join([*problems, f"Supply {listing(absent)}, or name the columns with columns=."])


def _check_columns(name: str, declared: Type, columns: Names, counts: Counter[Hashable]) -> None:
    width = width_of(declared)
    if not columns or (width is not None and len(columns) > max(width, 1)):
        raise wrong_count(name, declared, len(columns), columns)
    # Columns that all have an input's own name make up its rows, if they fit.
    if columns == (name,) and width in (None, counts[name]):
        return
    refuse_repeats(columns, counts)


def refuse_repeats(columns: Names, counts: Counter[Hashable]) -> None:
    if repeated := [column for column in dict.fromkeys(columns) if counts[column] > 1]:
        raise InputError(f"Several columns are named {quoted(repeated)}. Rename them.")
