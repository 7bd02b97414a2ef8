"""Made-up inputs for a model, both as values and as the code that makes them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

import ort_cffi as ort
from ort_cffi.errors import unknown
from ort_cffi.types.value_types import Type


class Sample(NamedTuple):
    code: str
    make: Callable[[], Any]


class Sampler:
    def __init__(
        self,
        inputs: Sequence[ort.ValueInfo],
        dims: Iterable[tuple[str, int]],
        shapes: Iterable[tuple[str, tuple[int, ...]]],
        values: Iterable[tuple[str, str]],
    ) -> None:
        self._dims, self._shapes, self._values = dict(dims), dict(shapes), dict(values)
        names = [info.name for info in inputs]
        dim_names = sorted({dim for info in inputs for dim in info.dim_names or () if dim})
        for kind, given, valid in (
            ("dimension", self._dims, dim_names),
            ("input", self._shapes | self._values, names),
        ):
            for name in given.keys() - set(valid):
                raise ort.InputError(unknown(kind, name, valid))
        self._samples = {info.name: self._sample(info.name, info.type) for info in inputs}

    def feed(self) -> dict[str, object]:
        try:
            return {name: sample.make() for name, sample in self._samples.items()}
        except (MemoryError, OverflowError, ValueError) as error:
            raise ort.InputError(f"Cannot make up the inputs: {error}") from None

    def program(self, path: str) -> str:
        """A call to paste. Text from the model appears only inside string literals."""
        codes = [sample.code for sample in self._samples.values()]
        return "\n".join([
            "# To run it:",
            *["import ml_dtypes"] * any("ml_dtypes." in code for code in codes),
            "import numpy as np",
            "import ort_cffi as ort",
            f"session = ort.Session({path!r})",
            "outputs = session.run({",
            *(f"    {name!r}: {code}," for name, code in zip(self._samples, codes, strict=True)),
            "})",
        ])  # fmt: skip

    def _sample(self, name: str, declared: Type) -> Sample:
        match declared:
            case ort.SparseType(dtype) if dtype is not None:
                shape = self._shape(name, declared)
                data, coords = _array((1,), dtype, 1), [[0]] * len(shape)
                return Sample(
                    f"ort.Coo({data.code}, {coords}, {shape})",
                    lambda: ort.Coo(data.make(), np.array(coords), shape),
                )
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
        return (1,) if shape is None else tuple(1 if size is None else size for size in shape)

    def _fill(self, name: str, dtype: Any) -> object:
        if dtype is not None and dtype.hasobject:
            return self._values.get(name, "a")
        text = self._values.get(name, "1")
        try:
            number = (
                int(text)
                if text.lstrip("-").isdecimal() or "float" not in str(dtype)
                else float(text)
            )
        except ValueError:
            number = np.nan
        if not abs(number) < np.inf:
            raise ort.InputError(
                f"Input {name!r} holds {dtype}, and cannot be filled with {text!r}."
            )
        return number


def _array(shape: tuple[int, ...], dtype: np.dtype[Any], fill: object) -> Sample:
    module = "np" if dtype.type.__module__ == "numpy" else "ml_dtypes"
    dtype_code = "object" if dtype.hasobject else f"{module}.{dtype.name}"
    code = (
        f"np.ones({shape}, {dtype_code})"
        if fill == 1
        else f"np.full({shape}, {fill!r}, {dtype_code})"
    )
    return Sample(code, lambda: np.full(shape, fill, dtype))
