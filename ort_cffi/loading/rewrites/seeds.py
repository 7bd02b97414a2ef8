"""Seeding a model's random operators, for which the C API has no call."""

import itertools
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ort_cffi.errors import ModelError
from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.operators import RANDOM

if TYPE_CHECKING:
    from ort_cffi.model.proto import AttributeProto, NodeProto

_FUSED_DROPOUTS = ("BiasDropout", "BitmaskBiasDropout", "BitmaskDropout")
_OPERATORS = RANDOM | {("com.microsoft", name) for name in _FUSED_DROPOUTS}
# Most operators take their seed as a 32-bit float, which holds whole numbers of this size exactly.
_SEED_BYTES = 3


class CannotSeed(ModelError):
    """The model has random operators, but is in a format that we cannot edit."""


def seed_random_operators(draft: Draft, seed: int) -> None:
    """Give each random node a seed of its own, unless the model has given it one."""
    # `compat` imports this module for its error alone, so what is slow to import waits until now.
    from ort_cffi.loading.rewrites.attributes import with_attribute

    if draft.source.is_ort_format:
        _check_has_no_random_operator(draft.source)
        return
    seeds = _node_seeds(seed)

    def next_seed(node: NodeProto, own: AttributeProto | None) -> int | float | None:
        # Dropout is random only with its third input, `training_mode`. Early opsets refuse a seed.
        if own or (node.op_type == "Dropout" and len(node.input) < 3):
            return None
        return next(seeds) if node.op_type.endswith("Dropout") else float(next(seeds))

    draft.source = with_attribute(draft.source, _OPERATORS, "seed", next_seed)


def _node_seeds(seed: int) -> Iterator[int]:
    """Seeds that all differ. The runtime gives related numbers for nearby ones, so they are hashed."""
    from hashlib import sha256

    used = {0}  # The runtime's generator treats 0 as 1.
    for index in itertools.count():
        digest = sha256(f"{seed} {index}".encode()).digest()
        candidate = int.from_bytes(digest[:_SEED_BYTES])
        if candidate not in used:
            used.add(candidate)
            yield candidate


def _check_has_no_random_operator(source: ModelFile) -> None:
    contents = source.contents()
    for _, name in sorted(_OPERATORS):
        # This is how ORT format stores a string.
        if struct.pack("<I", len(name)) + name.encode() + b"\0" in contents:
            raise CannotSeed(
                f"Cannot seed the {name} operator of {source.label}, which is in ORT format. "
                "Load the ONNX model instead, or give the seed when you convert it."
            )
