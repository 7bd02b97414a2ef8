"""Making room in a model for the arrays that replace its initializers."""

from ort_cffi.loading import weights
from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.model import fields
from ort_cffi.model.tensors import REPLACED, encode_header, encode_reference
from ort_cffi.model.wire import Blob, Message, field, repeated


def replace_initializers(draft: Draft) -> None:
    """Write the small replacements into the model, and mark the large ones as external.

    The runtime's plain override comes too late: constant folding has used the model's own values.
    """
    arrays = draft.options.replaced_weights
    if not arrays:
        return
    if draft.options.weights:
        draft.options.weights.check_fits(draft.source)

    def replace(tensor: Message) -> Blob:
        name = tensor.text(fields.Tensor.NAME)
        if name not in arrays:
            return tensor.data
        array = arrays[name]
        header = encode_header(name, array.dtype, array.shape)
        if weights.is_large(array):
            return header + encode_reference(REPLACED)
        return header + weights.encode_data(array)

    draft.source = draft.source.edited({fields.Graph.INITIALIZERS: replace})


def pin_lent_weights(draft: Draft) -> None:
    """Make each shared weight an output, since no optimiser alters one of those.

    An optimiser may otherwise change an initializer and keep its name, and the shared weight would
    then take the changed one's place.
    """
    if draft.hidden:
        outputs = [field(fields.ValueInfo.NAME, name) for name in sorted(draft.hidden)]
        # Protobuf merges a message that is appended to another.
        more = field(fields.Model.GRAPH, repeated(fields.Graph.OUTPUTS, outputs))
        draft.source = draft.source.rewritten(draft.source.contents() + more)
