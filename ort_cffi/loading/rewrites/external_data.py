"""Giving a session its own copy of a model's external data.

The runtime maps those files, so writing over one would change a live session's answers, and
truncating one would kill the process.
"""

import os

from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.model import tensors
from ort_cffi.model.external_data import why_missing
from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.private_copy import private_copy, tensors_in_files


def own_external_data(draft: Draft) -> None:
    source = draft.source
    locations = [name for name in source.external_files if name != tensors.REPLACED]
    if cause := why_missing(source, locations):
        raise source.error(cause)
    if locations and not (draft.options.map_weights and _can_be_mapped(source)):
        draft.source, draft.files, draft.folder = private_copy(source)


def _can_be_mapped(source: ModelFile) -> bool:
    """The runtime follows a snapshot's links only by path, and for the main graph's initializers."""
    if source.supplied:
        return False
    if not (source.path and os.path.islink(source.path)):
        return True
    in_main_graph = sum(bool(tensors.location_of(each)) for each in source.initializers.values())
    return source.loads_by_path and in_main_graph == len(tensors_in_files(source))
