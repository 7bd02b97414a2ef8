"""Making inner values into outputs, for `expose=`."""

from collections.abc import Collection

from ort_cffi.errors import InputError, listing
from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.model import fields
from ort_cffi.model.contents import computed_names, given_names, nested_names
from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.other_formats import why_not_a_model
from ort_cffi.model.wire import field, repeated


def expose_values(draft: Draft) -> None:
    """Declare them by name alone, as the runtime infers their types."""
    source, wanted = draft.source, draft.options.expose
    if not wanted:
        return
    if source.is_ort_format:
        raise source.error("expose= needs the ONNX form of a model, and this is in ORT format.")
    if cause := why_not_a_model(source):
        raise source.error(cause)
    # The C API cannot ask for a name that holds a NUL.
    names = [name for name in computed_names(source.graph) if "\0" not in name]
    if wanted != "all":
        _check_names(source, wanted, {*names, *given_names(source.graph)})
        names = list(wanted)
    new = (field(fields.ValueInfo.NAME, name) for name in names if name not in source.output_names)
    # Protobuf merges a message that is appended to another.
    more = field(fields.Model.GRAPH, repeated(fields.Graph.OUTPUTS, new))
    draft.source = source.rewritten(source.contents() + more)


def _check_names(source: ModelFile, wanted: Collection[str], valid: Collection[str]) -> None:
    missing = [name for name in wanted if name not in valid]
    if not missing:
        return
    from difflib import get_close_matches

    name = missing[0]
    if name in nested_names(source.proto):
        cause = (
            "it is inside a subgraph or a function. Expose the output of the node that holds it."
        )
    elif nearest := get_close_matches(name, valid, n=3, cutoff=0.5):
        cause = f"there is no such value. The nearest names are: {listing(nearest)}."
    else:
        cause = "there is no such value. inspect_model(model).nodes lists them."
    others = f" Also not found: {listing(missing[1:], 5)}." if missing[1:] else ""
    raise InputError(f"Cannot expose {name!r}: {cause}{others}")
