"""Sizes for a model's dynamic dimensions, some of which are sums of others.

An exported decoder names its mask's length "past_sequence_length + sequence_length". Such a name is
split at its signs, and never evaluated.
"""

import math
import re
from collections.abc import Mapping, Sequence

import ort_cffi as ort
from ort_cffi.model.model_file import ModelFile
from ort_cffi.streams.attention import read_attention
from ort_cffi.streams.names import is_cache

_WORD = re.compile(r"[A-Za-z_]\w*|[0-9]{1,18}")
# Some exporters give the sum a plain name.
_KNOWN_SUMS = {"total_sequence_length": "past_sequence_length + sequence_length"}
# Most image models are trained at this size, and their strides divide it.
_IMAGE_SIDE = 224
_NOT_OF_AN_IMAGE = re.compile("(?i)past|seq|mask|cache|state")


def names_in(inputs: Sequence[ort.ValueInfo]) -> list[str]:
    """The names of the dimensions, and the names inside those that are sums."""
    names = {dim for info in inputs for dim in info.dim_names or () if dim}
    words = {word for name in names for term in _terms(name) for word in term}
    return sorted(names | {word for word in words if not word.isdecimal()})


def usual_sizes(model: str | bytes, info: ort.ModelInfo) -> dict[str, dict[int, int]]:
    """Sizes, by input and axis, for the dynamic dimensions for which 1 will not do."""
    usual = {value.name: _image_sizes(info, value) for value in info.inputs}
    if any(is_cache(value.name) for value in info.inputs):
        head_sizes = read_attention(ModelFile(model).outline).head_sizes
        usual |= {name: {3: size} for name, size in head_sizes.items()}
    return usual


def _image_sizes(info: ort.ModelInfo, value: ort.ValueInfo) -> dict[int, int]:
    shape, names = value.shape or (), value.dim_names or ()
    if len(shape) != 4 or None not in shape[1:]:
        return {}
    if _NOT_OF_AN_IMAGE.search(" ".join([value.name, *filter(None, names)])):
        return {}
    if shape[1] is None and (shape[3] in (1, 3, 4) or "chan" in (names[3] or "").lower()):
        return {1: _IMAGE_SIDE, 2: _IMAGE_SIDE, 3: 3}
    return {1: shape[1] or _channels(info, value.name), 2: _IMAGE_SIDE, 3: _IMAGE_SIDE}


def _channels(info: ort.ModelInfo, image: str) -> int:
    """As many as the convolution that reads the image has, or else three."""
    readers = [node for node in info.nodes if node.operator == "Conv" and node.inputs[0] == image]
    kernels = {node.inputs[1] for node in readers}
    shapes = [weight.shape for weight in info.weights if weight.name in kernels]
    return next((shape[1] for shape in shapes if shape and shape[1:] and shape[1]), 3)


def sizes(
    inputs: Sequence[ort.ValueInfo],
    usual: Mapping[str, Mapping[int, int]],
    shapes: Mapping[str, Sequence[int]],
    chosen: Mapping[str, int],
) -> dict[str, int]:
    """A size for each name: as chosen, as in a known shape, as is usual, its sum, or else 1."""
    known: dict[str, int] = {}
    for by_axis in usual, {name: dict(enumerate(shape)) for name, shape in shapes.items()}:
        for info in inputs:
            given, dims = by_axis.get(info.name, {}), enumerate(info.dim_names or ())
            known |= {dim: given[axis] for axis, dim in dims if dim and axis in given}
    known |= chosen

    names = names_in(inputs)
    sums = {name: _terms(name) for name in names}
    for name, text in _KNOWN_SUMS.items():
        if name in sums and all(word in sums for [word] in _terms(text)):
            sums[name] = _terms(text)
    for name, terms in sums.items():
        if name in known:
            known |= _missing_part(terms, known[name], known)
    return {name: _add_up(terms, known) if terms else 1 for name, terms in sums.items()} | known


def _terms(name: str) -> list[list[str]]:
    """The factors of each term of a sum of products. It is empty for any other text."""
    terms = [[word.strip() for word in term.split("*")] for term in name.split("+")]
    is_sum = all(_WORD.fullmatch(word) for term in terms for word in term)
    return terms if is_sum and not name.strip().isdecimal() else []


def _add_up(terms: list[list[str]], known: Mapping[str, int]) -> int:
    def size(word: str) -> int:
        return int(word) if word.isdecimal() else known.get(word, 1)

    return sum(math.prod(map(size, term)) for term in terms)


def _missing_part(terms: list[list[str]], total: int, known: Mapping[str, int]) -> dict[str, int]:
    """The one term that a known sum leaves open, such as the past's length from a real mask's."""
    unknown = [
        term for term in terms if any(not word.isdecimal() and word not in known for word in term)
    ]
    if len(unknown) != 1 or len(unknown[0]) != 1:
        return {}
    rest = _add_up([term for term in terms if term is not unknown[0]], known)
    return {unknown[0][0]: max(0, total - rest)}
