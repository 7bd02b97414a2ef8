"""Kernels assume that no output shares memory with anything else, so a binding refuses that."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ort_cffi.binding.bound_values import BoundValue
from ort_cffi.errors import InputError
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.types.dtypes import Shape
from ort_cffi.values.arrays import address_of
from ort_cffi.values.tensor import Tensor


class _Span(NamedTuple):
    device: str
    start: int
    end: int
    shape: Shape
    name: str
    is_output: bool


def check_overlap(
    model: LoadedModel, inputs: Mapping[str, BoundValue], outputs: Mapping[str, BoundValue]
) -> None:
    spans = [_span(name, bound.target, True) for name, bound in outputs.items()]
    if not any(spans):
        return
    spans += [_span(name, bound.target, False) for name, bound in inputs.items()]
    # In order of their starts, each span need only be compared with the input and the output that
    # reach furthest.
    furthest: dict[tuple[str, bool], _Span] = {}
    for span in _without_shared_pasts(model, sorted(filter(None, spans))):
        for is_output in False, True:
            other = furthest.get((span.device, is_output))
            if other and span.start < other.end and (is_output or span.is_output):
                raise InputError(
                    f"Cannot bind {span.name!r} and {other.name!r} to overlapping memory."
                )
        key = span.device, span.is_output
        if key not in furthest or furthest[key].end < span.end:
            furthest[key] = span


def _without_shared_pasts(model: LoadedModel, spans: list[_Span]) -> list[_Span]:
    """A past that is the very same tensor as its present is left for that one to stand for."""
    if len({span.start for span in spans}) == len(spans):
        return spans
    from ort_cffi.running.sharing import shared_caches  # It reads the graph, which few need.

    caches = shared_caches(model)
    pasts = {
        span._replace(name=caches[span.name].past, is_output=False)
        for span in spans
        if span.is_output and span.name in caches
    }
    return [span for span in spans if span not in pasts]


def _span(name: str, target: object, is_output: bool) -> _Span | None:
    if isinstance(target, np.ndarray) and target.size:
        start = address_of(target)
        return _Span("host", start, start + target.nbytes, target.shape, name, is_output)
    if isinstance(target, Tensor) and all(target.shape):
        # A WebGPU address names a buffer, not a range of bytes.
        size = 1 if target.device.provider.startswith("WebGpu") else target.nbytes
        device = "host" if target.on_host else repr(target.device)
        return _Span(device, target.address, target.address + size, target.shape, name, is_output)
    return None
