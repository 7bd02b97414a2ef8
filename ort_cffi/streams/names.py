"""What the names in a model say about its state: the pairs, their axes, and how they start."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from ort_cffi.errors import InputError, listing
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.running import feeds
from ort_cffi.types.value_types import SequenceType, TensorType, present

# How exporters get from the name of an output to that of its input. The first kind that finds any
# pair is the one that is used.
_CACHE_NAMES = [("present", "past_key_values"), ("present", "past_key_value"), ("present", "past")]
_STATE_NAMES = [
    (r"^(new|next|updated)_", ""),
    (r"(?i)^(.*(?:state|cache).*?)(N|_out|_new|_next)$", r"\1"),
    (r"(?i)^(.*(?:state|cache).*)_out$", r"\1_in"),
    (r"(?i)^(.*(?:state|cache).*)_next_len$", r"\1_len"),
]
_SPEECH_NAMES = [
    (r"^([hc])n$", r"\1"),
    (r"^([hc])n$", r"\g<1>0"),
    # Without one of these words, `output_lengths` would be taken to feed `input_lengths`.
    (r"(?i)^out((?:put)?_(?:.*(?:state|cache).*|[hc]\d*))$", r"in\1"),
]


class BatchSource(NamedTuple):
    """A state's batch axis, and the axis of a fed input that has the same size."""

    axis: int
    fed_name: str
    fed_axis: int


def find_pairs(model: LoadedModel) -> dict[str, str]:
    for rules in _CACHE_NAMES, _STATE_NAMES, _SPEECH_NAMES:
        pairs = _pairs_by(rules, model.output_types, model.input_types)
        if carried := {output: name for output, name in pairs.items() if not is_encoders(output)}:
            return carried
    raise InputError(
        "The names do not tell which outputs feed which inputs. Give state={output: input}, from "
        f"the outputs {listing(model.output_types)} and the inputs {listing(model.input_names)}."
    )


def cache_pairs(outputs: Iterable[str], inputs: Container[str]) -> dict[str, str]:
    """The input that each of these outputs feeds, if they are named as a decoder's caches are."""
    return _pairs_by(_CACHE_NAMES, outputs, inputs)


def is_cache(name: str) -> bool:
    return "past" in name.lower()


def is_encoders(name: str) -> bool:
    """Whether a value comes from an encoder, and so stays the same from step to step."""
    return bool(re.search("encoder|cross", name))


def batch_source(model: LoadedModel, name: str, fed: Sequence[str]) -> BatchSource | None:
    dynamic = _dynamic_dims(model, name)
    fed_dims = [
        (other, axis, dim) for other in fed for axis, dim in _dynamic_dims(model, other).items()
    ]
    for axis, dim in dynamic.items():
        for other, other_axis, other_dim in fed_dims:
            is_batch = "batch" in dim.lower() or (other_axis == 0 and not _is_length(dim))
            if dim and dim == other_dim and is_batch:
                return BatchSource(axis, other, other_axis)
    # No input shares its name, so go by the custom that the batch comes first.
    leading = [other for other, axis, _ in fed_dims if axis == 0]
    axes = [axis for axis, dim in dynamic.items() if "batch" in dim.lower()]
    if is_cache(name) and len(dynamic) == 2 and 0 in dynamic and not _is_length(dynamic[0]):
        axes.append(0)
    return BatchSource(axes[0], leading[0], 0) if axes and leading else None


def batch_axis(model: LoadedModel, name: str, fed: Sequence[str]) -> int:
    if source := batch_source(model, name, fed):
        return source.axis
    free = [axis for axis, dim in _dynamic_dims(model, name).items() if not _is_length(dim)]
    if len(free) == 1 and not is_cache(name):
        return free[0]
    declared = model.input_types[name]
    raise InputError(f"State {name!r} is {declared}, which does not show its rows. Give axis=.")


def length_axis(
    model: LoadedModel, name: str, batch: BatchSource | None, dims: Container[str]
) -> int | None:
    """The axis along which a state grows, if it is a cache. `dims` has the sizes that were given."""
    free = {
        axis: dim.lower()
        for axis, dim in _dynamic_dims(model, name).items()
        if "batch" not in dim.lower() and not (batch and axis == batch.axis)
    }
    guesses = [[axis for axis, dim in free.items() if "past" in dim]]
    if is_cache(name):
        unsized = [axis for axis, dim in _dynamic_dims(model, name).items() if dim not in dims]
        guesses += [
            list(free),
            [axis for axis in free if axis in unsized],
            [axis for axis, dim in free.items() if _is_length(dim)],
        ]
    return next((axes[0] for axes in guesses if len(axes) == 1), None)


def blank(
    model: LoadedModel, name: str, dims: Mapping[str, int], otherwise: Mapping[int, int]
) -> object:
    """The first value of a state that was given none. `otherwise` has sizes by axis."""
    declared = model.input_types[name]
    if name in model.optional or isinstance(declared, SequenceType):
        return None if name in model.optional else []
    if type(declared) is not TensorType or declared.shape is None:
        raise InputError(f"State {name!r} is {declared}, so it needs initial=.")
    shape = list(declared.shape)
    for axis, dim in _dynamic_dims(model, name).items():
        shape[axis] = dims.get(dim, otherwise.get(axis))
        if shape[axis] is None:
            what = f"dimension {dim!r}" if dim else f"axis {axis}"
            remedy = "initial= or dims=" if dim else "initial="
            raise InputError(f"State {name!r} is {declared}, so for its {what} it needs {remedy}.")
    return feeds.zeros(TensorType(declared.dtype, tuple(shape)), {})


def _pairs_by(
    rules: Sequence[tuple[str, str]], outputs: Iterable[str], inputs: Container[str]
) -> dict[str, str]:
    pairs = {}
    for output in outputs:
        names = [re.sub(pattern, other, output, count=1) for pattern, other in rules]
        if found := [name for name in names if name != output and name in inputs]:
            pairs[output] = found[0]
    return pairs


def _dynamic_dims(model: LoadedModel, name: str) -> dict[int, str]:
    """The name of each dynamic dimension of an input, by axis. It is empty if there is none."""
    declared = present(model.input_types[name])
    if not isinstance(declared, TensorType) or not declared.shape:
        return {}
    names = declared.dim_names or [None] * len(declared.shape)
    return {axis: names[axis] or "" for axis, size in enumerate(declared.shape) if size is None}


def _is_length(dim: str) -> bool:
    return bool(re.search("(?i)past|seq|len|time", dim))
