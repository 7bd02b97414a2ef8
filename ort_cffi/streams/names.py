"""What the names in a model say about its state: the pairs, their batch axes, and how they start."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ort_cffi.errors import InputError, listing
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.running import feeds
from ort_cffi.types.value_types import SequenceType, TensorType, present

# How exporters get from the name of an output to that of its input. The first kind that finds any
# pair is the one that is used.
_CACHE_NAMES = [("present", "past_key_values"), ("present", "past_key_value"), ("present", "past")]
_OTHER_NAMES = [
    (r"^(new|next|updated)_", ""),
    (r"(?i)^(.*(?:state|cache).*?)(N|_out|_new|_next)$", r"\1"),
    (r"(?i)^(.*(?:state|cache).*)_out$", r"\1_in"),
]
# Attention over an encoder's output is computed once, and is not given again by later steps.
_NOT_CARRIED = "encoder|cross"


class BatchSource(NamedTuple):
    """A state's batch axis, and the axis of a fed input that has the same size."""

    axis: int
    fed_name: str
    fed_axis: int


def find_pairs(model: LoadedModel) -> dict[str, str]:
    for rules in _CACHE_NAMES, _OTHER_NAMES:
        pairs: dict[str, str] = {}
        for output in model.output_types:
            names = [re.sub(pattern, other, output, count=1) for pattern, other in rules]
            found = [name for name in names if name != output and name in model.input_types]
            if found and not re.search(_NOT_CARRIED, output):
                pairs[output] = found[0]
        if pairs:
            return pairs
    raise InputError(
        "The names do not tell which outputs feed which inputs. Give state={output: input}, from "
        f"the outputs {listing(model.output_types)} and the inputs {listing(model.input_names)}."
    )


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
    if _is_cache(name) and len(dynamic) == 2 and 0 in dynamic and not _is_length(dynamic[0]):
        axes.append(0)
    return BatchSource(axes[0], leading[0], 0) if axes and leading else None


def batch_axis(model: LoadedModel, name: str, fed: Sequence[str]) -> int:
    if source := batch_source(model, name, fed):
        return source.axis
    free = [axis for axis, dim in _dynamic_dims(model, name).items() if not _is_length(dim)]
    if len(free) == 1 and not _is_cache(name):
        return free[0]
    declared = model.input_types[name]
    raise InputError(f"State {name!r} is {declared}, which does not show its rows. Give axis=.")


class Blank:
    """The first value of a state that was given none. It may have to wait for the first feed."""

    def __init__(
        self, model: LoadedModel, name: str, dims: Mapping[str, int], fed: Sequence[str]
    ) -> None:
        self._declared = declared = model.input_types[name]
        self._sizes: dict[int, int] = {}
        self.batch: BatchSource | None = None
        if name in model.optional or isinstance(declared, SequenceType):
            return
        if type(declared) is not TensorType or declared.shape is None:
            raise InputError(f"State {name!r} is {declared}, so it needs initial=.")
        dynamic = _dynamic_dims(model, name)
        self._sizes = {axis: dims[dim] for axis, dim in dynamic.items() if dim in dims}
        unknown = [axis for axis in dynamic if axis not in self._sizes]
        source = batch_source(model, name, fed)
        if source and source.axis in unknown:
            self.batch = source
            unknown.remove(source.axis)
        if len(unknown) == 1:
            dim = dynamic[unknown[0]]
            if "past" in dim.lower() or (_is_cache(name) and "batch" not in dim.lower()):
                self._sizes[unknown.pop()] = 0
        if unknown:
            dim = dynamic[unknown[0]]
            what = f"dimension {dim!r}" if dim else f"axis {unknown[0]}"
            remedy = "initial= or dims=" if dim else "initial="
            raise InputError(f"State {name!r} is {declared}, so for its {what} it needs {remedy}.")

    def make(self, batch_size: int = 0) -> object:
        declared = self._declared
        if not isinstance(declared, TensorType):
            return [] if isinstance(declared, SequenceType) else None
        sizes = self._sizes | ({self.batch.axis: batch_size} if self.batch else {})
        shape = tuple(sizes.get(axis, size) for axis, size in enumerate(declared.shape or ()))
        return feeds.zeros(TensorType(declared.dtype, shape), {})


def _dynamic_dims(model: LoadedModel, name: str) -> dict[int, str]:
    """The name of each dynamic dimension of an input, by axis. It is empty if there is none."""
    declared = present(model.input_types[name])
    if not isinstance(declared, TensorType) or not declared.shape:
        return {}
    names = declared.dim_names or [None] * len(declared.shape)
    return {axis: names[axis] or "" for axis, size in enumerate(declared.shape) if size is None}


def _is_cache(name: str) -> bool:
    return "past" in name.lower()


def _is_length(dim: str) -> bool:
    return bool(re.search("(?i)past|seq|len|time", dim))
