"""Made-up inputs for a model, both as values and as the code that makes them."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

import ort_cffi as ort
from ort_cffi.cli import dimensions
from ort_cffi.cli.arguments import Arguments
from ort_cffi.cli.saved_inputs import read_inputs
from ort_cffi.errors import listing, unknown
from ort_cffi.streams.names import cache_pairs, is_cache, is_encoders
from ort_cffi.streams.supplied import RANKS
from ort_cffi.types.dtypes import DType
from ort_cffi.types.value_types import Type


class Sample(NamedTuple):
    """One input. It is made only when it is needed, because it may be large."""

    code: str
    make: Callable[[], object]


class Sampler:
    """Makes up a model's inputs, as ones, with the choices of --dim, --shape and --value.

    The arrays of --inputs are fed as they are, and size the dimensions that they share with the rest.
    """

    def __init__(self, model: str | bytes, info: ort.ModelInfo, arguments: Arguments) -> None:
        dims, self._shapes = dict(arguments.dim), dict(arguments.shape)
        self._values = dict(arguments.value)
        self._given = {} if arguments.inputs is None else read_inputs(arguments.inputs, info)
        _check_names("dimension", dims, dimensions.names_in(info.inputs))
        _check_names("input", [*self._shapes, *self._values], [each.name for each in info.inputs])
        self._usual = dimensions.usual_sizes(model, info)
        shapes = self._shapes | {name: array.shape for name, array in self._given.items()}
        # The call to paste uses a stream, unless the user has chosen what that would supply.
        self._streamed = _streamed_inputs(info)
        sets_length = any("past" in name or "total" in name for name in dims)
        if sets_length or not self._streamed.isdisjoint([*shapes, *self._values]):
            self._streamed = set()
        # This operator takes a batch of prompts only with an empty cache.
        if self._streamed and "GroupQueryAttention" in info.operators:
            dims["past_sequence_length"] = 0
        self._dims = dimensions.sizes(info.inputs, self._usual, shapes, dims)
        self._samples = {
            value.name: self._sample(value.name, value.type)
            for value in info.inputs
            if value.name not in self._given
        }

    @property
    def made_up(self) -> list[str]:
        """The names of the inputs that were not given."""
        return list(self._samples)

    @contextmanager
    def running(self, path: str) -> Iterator[None]:
        """Have a failure name the model, and say if made-up inputs may be to blame."""
        try:
            yield
        except (ort.InputError, ort.RunError) as error:
            message = f"Cannot run {path!r}: {error}"
            if self._samples:
                which = f"The inputs {listing(self.made_up, 3)}" if self._given else "The inputs"
                message += f" {which} were made up: adjust them with --dim, --shape or --value."
            raise type(error)(message) from None

    def feed(self) -> dict[str, object]:
        """The inputs, by name."""
        try:
            made = {name: sample.make() for name, sample in self._samples.items()}
        except (MemoryError, OverflowError, ValueError) as error:
            raise ort.InputError(f"Cannot make up the inputs: {error}") from None
        return {**made, **self._given}

    def program(self, path: str) -> str:
        """A call to paste. Text from the model appears only inside string literals."""
        lines = ["# To run it:"]
        if any("ml_dtypes." in sample.code for sample in self._samples.values()):
            lines.append("import ml_dtypes")
        lines += [
            "import numpy as np",
            "import ort_cffi as ort",
            f"session = ort.Session({path!r})",
        ]
        if self._streamed:
            lines.append(
                "stream = session.stream()  # It keeps the cache, so feed only new tokens."
            )
        lines.append(f"outputs = {'stream' if self._streamed else 'session'}.run({{")
        fed = [name for name in self._samples if name not in self._streamed]
        lines += [f"    {name!r}: {self._samples[name].code}," for name in fed]
        return "\n".join([*lines, "})"])

    def _sample(self, name: str, declared: Type) -> Sample:
        match declared:
            case ort.SparseType(dtype) if dtype is not None:
                return _sparse(self._shape(name, declared), dtype)
            case ort.TensorType(dtype) if dtype is not None:
                return _array(self._shape(name, declared), dtype, self._fill(name, dtype))
            case ort.SequenceType(element):
                item = self._sample(name, element)
                return Sample(f"[{item.code}]", lambda: [item.make()])
            case ort.MapType(key, ort.TensorType(dtype)):
                mapping = {self._fill("", key): self._fill(name, dtype)}
                return Sample(repr(mapping), lambda: mapping)
        return Sample("None", lambda: None)

    def _shape(self, name: str, declared: ort.TensorType) -> tuple[int, ...]:
        shape = self._shapes.get(name, declared.resolve(self._dims))
        if shape is None:
            return (1,)
        usual = self._usual.get(name, {})
        return tuple(
            usual.get(axis, 1) if size is None else size for axis, size in enumerate(shape)
        )

    def _fill(self, name: str, dtype: DType | None) -> object:
        """What each element of an input is set to."""
        if dtype is not None and dtype.hasobject:
            return self._values.get(name, "a")
        text = self._values.get(name, "1")
        number = _number(text, may_be_fraction="float" in str(dtype))
        if number is None:
            raise ort.InputError(
                f"Input {name!r} holds {dtype}, and cannot be filled with {text!r}."
            )
        return number


def _streamed_inputs(info: ort.ModelInfo) -> set[str]:
    """What a stream supplies to a decoder that then needs only tokens. Other models get none."""
    shapes = {value.name: value.shape or () for value in info.inputs}
    caches = cache_pairs((value.name for value in info.outputs), shapes).values()
    supplied = {name for name, shape in shapes.items() if len(shape) == RANKS.get(name)}
    rest = shapes.keys() - {*caches, *supplied}
    fed_each_step = {name for name in rest if is_cache(name) or not is_encoders(name)}
    grows = caches and all(None in shapes[name][1:] for name in caches)
    return {*caches, *supplied} if grows and fed_each_step == {"input_ids"} else set()


def _check_names(kind: str, given: Iterable[str], valid: Collection[str]) -> None:
    for name in given:
        if name not in valid:
            raise ort.InputError(unknown(kind, name, valid))


def _number(text: str, may_be_fraction: bool) -> float | None:
    """The finite number in the text, if there is one. A whole number stays exact."""
    try:
        if not may_be_fraction or text.lstrip("-").isdecimal():
            return int(text)
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _array(shape: tuple[int, ...], dtype: DType, fill: object) -> Sample:
    module = "np" if dtype.type.__module__ == "numpy" else "ml_dtypes"
    dtype_code = "object" if dtype.hasobject else f"{module}.{dtype.name}"
    if fill == 1:
        return Sample(f"np.ones({shape}, {dtype_code})", lambda: np.full(shape, fill, dtype))
    return Sample(f"np.full({shape}, {fill!r}, {dtype_code})", lambda: np.full(shape, fill, dtype))


def _sparse(shape: tuple[int, ...], dtype: DType) -> Sample:
    """A sparse tensor whose first element is 1."""
    coords = [[0]] * len(shape)
    return Sample(
        f"ort.Coo({_array((1,), dtype, 1).code}, {coords}, {shape})",
        lambda: ort.Coo(np.ones(1, dtype), np.array(coords), shape),
    )
