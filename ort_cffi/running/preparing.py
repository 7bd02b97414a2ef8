"""A loaded model's `Preparer`s."""

from collections.abc import Sequence
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from ort_cffi.loading.loaded_model import LoadedModel

if TYPE_CHECKING:
    from ort_cffi.tables.preparer import Preparer

_preparers: WeakKeyDictionary[LoadedModel, dict[tuple[str, ...], Preparer]] = WeakKeyDictionary()


def preparer_for(model: LoadedModel, inputs: Sequence[str]) -> Preparer:
    """One that needs columns for these inputs, unless they are optional, and may feed any other."""
    known, names = _preparers.setdefault(model, {}), tuple(inputs)
    if names not in known:
        from ort_cffi.tables.preparer import Preparer

        known[names] = Preparer(model, names)
    return known[names]
