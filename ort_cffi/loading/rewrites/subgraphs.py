"""Having each subgraph give outputs of its own."""

from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.model.subgraphs import OutputCopier
from ort_cffi.model.wire import Message
from ort_cffi.native import quirks, runtime


def copy_subgraph_outputs(draft: Draft) -> None:
    """Copy any that is repeated, passed through or taken from outside."""
    survey = OutputCopier()
    survey.edit_model(draft.source.proto)
    if survey.collects_strings and not quirks.loop_collects_strings(runtime().version):
        raise draft.source.error(
            "a Loop that collects strings crashes this ONNX Runtime. Upgrade onnxruntime to 1.28."
        )
    if survey.copies:  # Only now is it worth reading more than the outline.
        edited = OutputCopier().edit_model(Message(draft.source.contents()))
        draft.source = draft.source.rewritten(bytes(edited))
