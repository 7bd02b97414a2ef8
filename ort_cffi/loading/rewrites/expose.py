"""Making inner values into outputs, for `expose=`."""

from collections.abc import Collection

from ort_cffi.errors import InputError, listing
from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.model import walk
from ort_cffi.model.building import make_value
from ort_cffi.model.model_file import encoded, text
from ort_cffi.model.proto import ModelProto


def expose_values(draft: Draft) -> None:
    """Declare them by name alone, as the runtime infers their types."""
    source, wanted = draft.source, draft.options.expose
    model = draft.model_to_edit("expose=")
    # The C API cannot ask for a name that holds a NUL.
    names = [text(name) for name in walk.computed_names(model.graph) if b"\0" not in name]
    if wanted != "all":
        _check_names(model, wanted, {*names, *map(text, walk.given_names(model.graph))})
        names = list(wanted)
    model.graph.output.extend(make_value(name) for name in names if name not in source.output_names)
    draft.source = source.with_outline(model)


def _check_names(model: ModelProto, wanted: Collection[str], valid: Collection[str]) -> None:
    missing = [name for name in wanted if name not in valid]
    if not missing:
        return
    from difflib import get_close_matches

    name = missing[0]
    if any(encoded(name) in walk.computed_names(body) for body in walk.bodies(model)):
        cause = (
            "it is inside a subgraph or a function. Expose the output of the node that holds it."
        )
    elif nearest := get_close_matches(name, valid, n=3, cutoff=0.5):
        cause = f"there is no such value. The nearest names are: {listing(nearest)}."
    else:
        cause = "there is no such value. inspect_model(model).nodes lists them."
    others = f" Also not found: {listing(missing[1:], 5)}." if missing[1:] else ""
    raise InputError(f"Cannot expose {name!r}: {cause}{others}")
