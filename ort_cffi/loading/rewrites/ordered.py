"""The rewrites, in the order in which they are made.

To add one, write a function that changes a `Draft`, and call it here. Most loads need none, so each
is imported only if it may apply.
"""

from ort_cffi.loading.rewrites.draft import Draft


def rewrite(draft: Draft) -> None:
    apply_options(draft)
    _suit_the_runtime(draft)


def apply_options(draft: Draft) -> None:
    """Make the model that the user has asked for. This reads no weights."""
    options = draft.options
    if options.replaced_weights:
        from ort_cffi.loading.rewrites.initializers import replace_initializers

        replace_initializers(draft)
    if options.outputs:
        from ort_cffi.loading.rewrites.outputs import keep_outputs

        keep_outputs(draft)
    if options.last_position:
        from ort_cffi.loading.rewrites.last_position import keep_last_position

        keep_last_position(draft)
    if options.expose:
        from ort_cffi.loading.rewrites.outputs import expose_values

        expose_values(draft)
    draft.note_interface()


def _suit_the_runtime(draft: Draft) -> None:
    """Make up for what the runtime lacks. A model from the cache has been through this."""
    outline = draft.source.encoded_outline
    if draft.hidden:
        from ort_cffi.loading.rewrites.initializers import pin_lent_weights

        pin_lent_weights(draft)
    if draft.zip_maps:
        from ort_cffi.loading.rewrites.zip_maps import without_zip_maps

        draft.source = without_zip_maps(draft.source, draft.zip_maps)
    if draft.options.seed is not None:
        from ort_cffi.loading.rewrites.seeds import seed_random_operators

        seed_random_operators(draft, draft.options.seed)
    if outline.may_use("StringNormalizer"):
        from ort_cffi.loading.rewrites.locales import replace_absent_locales

        replace_absent_locales(draft)
    if outline.may_use("If", "Loop", "Scan", "SequenceMap"):
        from ort_cffi.loading.rewrites.subgraphs import copy_subgraph_outputs

        copy_subgraph_outputs(draft)
    if outline.may_have_external_data():
        from ort_cffi.loading.rewrites.external_data import own_external_data

        own_external_data(draft)
