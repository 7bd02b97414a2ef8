"""What the caller feeds and asks for: the forms it may take, and what is wrong with it."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol, cast

import numpy as np

from ort_cffi.errors import InputError, OrtError, RunCancelled, RunTimeout, listing, unknown
from ort_cffi.hardware.memory import host
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.running import advice
from ort_cffi.types import arguments
from ort_cffi.types.dtypes import STRING, Array, Shape
from ort_cffi.types.value_types import TensorType, Type, present
from ort_cffi.values import dense
from ort_cffi.values.containers import SequenceMaker
from ort_cffi.values.dense import ValueHandle
from ort_cffi.values.sparse import is_sparse
from ort_cffi.values.value import Value, is_on_foreign_device, to_native


class Frame(Protocol):
    """A data frame or a table, of any library."""

    @property
    def columns(self) -> object: ...


# Inputs by name, inputs by position, or a data frame.
type Feed = Mapping[str, object] | Sequence[object] | Frame
type OutputNames = Iterable[str] | str | None
# What `columns=` takes: the columns of the only input, or those of any inputs by name.
type Columns = Sequence[Hashable] | Mapping[str, Hashable | Sequence[Hashable]]

_MOST_PROBLEMS = 10


def is_record(data: object) -> bool:
    """Whether this is a dict, or an `Encoding` of the tokenizers package."""
    return (isinstance(data, Mapping) and not is_sparse(data)) or hasattr(data, "type_ids")


def as_dict(feed: Feed, model: LoadedModel, positions: Sequence[str]) -> dict[str, object]:
    """A new dict of the inputs, less the optionals that are None: the runtime wants those left out."""
    if isinstance(feed, (list, tuple)) and not hasattr(feed, "keys"):
        if feed and type(feed[0]) is not np.ndarray and _is_record(feed[0], model, positions):
            raise InputError(f"A list is a feed by position, not rows. {advice.PREPARE_RECORDS}")
        named = by_position(feed, {}, positions)
    elif hasattr(feed, "keys"):
        named = dict(cast(Mapping[str, object], feed))
    else:
        raise InputError(
            f"A feed is a dict by name or a list by position, but got a {type(feed).__name__}. "
            + (
                advice.PREPARE_RECORDS
                if is_record(feed)
                else f"Use session(x), or name the inputs: {listing(positions)}."
            )
        )
    for name in model.optional:
        if named.get(name) is None:
            named.pop(name, None)
    return named


def _is_record(first: object, model: LoadedModel, positions: Sequence[str]) -> bool:
    """Whether a list's first item is a record, which the first input could not take."""
    if not positions or not is_record(first):
        return False
    return type(present(model.input_types[positions[0]])) is TensorType


def name_list(names: OutputNames) -> list[str] | None:
    if type(names) is list:
        return [name if type(name) is str else check_name(name) for name in names]
    if names is None:
        return None
    if isinstance(names, dict) and not all(isinstance(value, str) for value in names.values()):
        raise InputError("The feed comes first, and the outputs' names second: run(feed, names).")
    if isinstance(names, str):
        return [names]
    return list(map(check_name, arguments.as_list("A choice of names", names)))


def check_name(name: object) -> str:
    if not isinstance(name, str):
        raise arguments.refusal("The name of an input or output", "a str", name)
    return name


def checked_dims(dims: Mapping[str, int] | None) -> dict[str, int]:
    return {} if dims is None else arguments.as_dict("dims=", dims, arguments.as_integer)


def zeros(declared: Type, dims: Mapping[str, int]) -> Array | None:
    """Zeros or empty strings for a dense tensor, if its whole shape is known."""
    if type(declared) is not TensorType or declared.dtype is None:
        return None
    shape = declared.resolve(dims)
    sizes = [size for size in shape or () if size is not None]
    if shape is None or len(sizes) < len(shape):
        return None
    try:
        if declared.dtype == STRING:
            return np.full(sizes, "", STRING)
        return np.zeros(sizes, declared.dtype)
    except MemoryError, OverflowError, ValueError:
        raise InputError(f"There is no room for a tensor of shape {sizes}.") from None


def by_position(
    values: Sequence[object], named: dict[str, object], names: Sequence[str]
) -> dict[str, object]:
    if len(values) == 1 and names and not named:
        return {names[0]: values[0]}
    feed = dict(zip(names, values))  # noqa: B905  The keyword would slow a small run by a tenth.
    feed |= named
    if len(feed) != len(values) + len(named):
        if len(values) > len(names):
            raise InputError(f"Got {len(values)} inputs, but the model takes {listing(names)}.")
        twice = [name for name in names[: len(values)] if name in named]
        raise InputError(f"Got {listing(twice)} both by position and by name.")
    return feed


def name_problems(model: LoadedModel, fed: Collection[str]) -> list[str]:
    present_names = set(fed)
    strangers = [name for name in fed if name not in model.input_types][:_MOST_PROBLEMS]
    problems = [advice.no_such_input(name, model.input_types, present_names) for name in strangers]
    if missing := [name for name in model.required if name not in present_names]:
        problems.append(f"Missing input{'s' * (len(missing) > 1)}: {listing(missing)}.")
    return problems


def check_output_names(model: LoadedModel, names: Collection[str]) -> None:
    if not names:
        raise InputError("Ask for at least one output, or give None for all of them.")
    if problems := [
        unknown("output", name, model.output_types)
        for name in names
        if name not in model.output_types
    ]:
        hint = " To read an inner value, name it in Session(model, expose=[...])."
        raise InputError("\n".join(problems[:_MOST_PROBLEMS]) + hint)


def to_input(
    model: LoadedModel, name: str, source: object, maker: SequenceMaker | None = None
) -> ValueHandle:
    """`to_native`, with a copy of a value that the session could not reach, or might empty."""
    declared = present(model.input_types[name])
    if model.may_empty(name):
        value = to_native(source, declared)
        return to_native(source.to_python(), declared) if isinstance(source, Value) else value
    value = to_native(source, declared, maker)
    may_be_elsewhere = type(declared) is TensorType and (
        isinstance(source, Value) or is_on_foreign_device(source)
    )
    if may_be_elsewhere and not model.can_reach(dense.locate(value.pointer)):
        return dense.transfer(value.pointer, host())
    return value


def input_problem(name: str, declared: Type, cause: object) -> str:
    return f"Input {name!r} wants {declared}, but {cause}."


def problems(
    model: LoadedModel, feed: Mapping[str, object], given: Iterable[str] = ()
) -> list[str]:
    """All that is wrong with a feed. `given` names inputs that are supplied besides it."""
    found = name_problems(model, [*feed, *given])
    for name, source in feed.items():
        if declared := model.input_types.get(name):
            try:
                _checked_shape(source, present(declared))
            except InputError as cause:
                found.append(input_problem(name, declared, cause))
    return found


def explain(
    model: LoadedModel, feed: Mapping[str, object], error: OrtError, given: Iterable[str] = ()
) -> OrtError:
    """The error to raise for a run that failed. Runs check little, so this looks at everything."""
    if isinstance(error, RunCancelled | RunTimeout):
        return error
    if found := problems(model, feed, given):
        return InputError("\n".join(found), error.code, error.detail if error.code else None)
    # Real models reuse names such as "?", so sizes that differ are no error in themselves.
    error.args = (" ".join([str(error), *_differing_dims(model, feed)]),)
    return error


def _differing_dims(model: LoadedModel, feed: Mapping[str, object]) -> Iterator[str]:
    # For each named dimension, the first input in which it has each size.
    sizes: dict[str, dict[int, str]] = {}
    for name, source in feed.items():
        if type(tensor := present(model.input_types[name])) is TensorType:
            for dim, size in zip(
                tensor.dim_names or (), _checked_shape(source, tensor), strict=False
            ):
                if dim:
                    sizes.setdefault(dim, {}).setdefault(size, name)
    for dim, seen in sizes.items():
        if len(seen) > 1:
            places = " but ".join(f"{size} in {name!r}" for size, name in seen.items())
            yield f"Dimension {dim!r} is {places}."


def _checked_shape(source: object, declared: Type) -> Shape:
    """Raise `InputError` unless a value fits its type. Only a tensor has a shape to give."""
    if type(declared) is not TensorType:
        to_native(source, declared)
        return ()
    try:
        value = to_native(source, declared)
    except InputError as cause:
        shape = getattr(source, "shape", None)
        # An array of one element may stand for a scalar, and the cause covers any other.
        if isinstance(shape, tuple) and declared.shape and not declared.admits(shape):
            raise InputError(f"{cause}. It also {_wrong_shape(declared, shape)}") from None
        raise
    _, shape, _ = dense.describe(value.pointer)
    check_shape(declared, shape)
    return shape


def check_shape(declared: TensorType, shape: Shape) -> None:
    if not declared.admits(shape):
        raise InputError(_wrong_shape(declared, shape))


def _wrong_shape(declared: TensorType, shape: Shape) -> str:
    return f"got shape {list(shape)}{advice.for_shape(declared, shape)}"
