"""Taking ZipMap out of a model, so that our own `ZipMap` makes the dicts from the scores."""

from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.model.zip_maps import without_zip_maps


def remove_zip_maps(draft: Draft) -> None:
    if draft.zip_maps:
        draft.source = without_zip_maps(draft.source, draft.zip_maps)
