"""The rewrites, in the order in which they are made.

To add one, write a function that changes a `Draft`, and list it here. The list is part of the load
cache's key, as the options are, so raise a rewrite's revision whenever its result changes.
"""

from collections.abc import Callable
from typing import NamedTuple

from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.loading.rewrites.expose import expose_values
from ort_cffi.loading.rewrites.external_data import own_external_data
from ort_cffi.loading.rewrites.initializers import pin_lent_weights, replace_initializers
from ort_cffi.loading.rewrites.locales import replace_absent_locales
from ort_cffi.loading.rewrites.seeds import seed_random_operators
from ort_cffi.loading.rewrites.subgraphs import copy_subgraph_outputs
from ort_cffi.loading.rewrites.zip_maps import remove_zip_maps


class Rewrite(NamedTuple):
    apply: Callable[[Draft], None]
    revision: int


REWRITES = (
    Rewrite(replace_initializers, revision=1),  # First, since it makes the model smaller.
    Rewrite(expose_values, revision=1),
    Rewrite(pin_lent_weights, revision=1),
    Rewrite(remove_zip_maps, revision=1),
    Rewrite(seed_random_operators, revision=1),
    Rewrite(replace_absent_locales, revision=1),
    Rewrite(copy_subgraph_outputs, revision=2),
    Rewrite(own_external_data, revision=1),  # Last, since it asks whether any other has applied.
)


def rewrite(draft: Draft) -> None:
    for step in REWRITES:
        step.apply(draft)


def revisions() -> list[tuple[str, int]]:
    return [(step.apply.__name__, step.revision) for step in REWRITES]
