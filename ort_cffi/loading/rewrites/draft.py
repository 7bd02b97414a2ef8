"""What the rewrites work on."""

from collections.abc import Callable, MutableSequence
from typing import TYPE_CHECKING

from ort_cffi.loading.options import Options
from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.names import encoded
from ort_cffi.native import Handle, c
from ort_cffi.types.dtypes import Array

if TYPE_CHECKING:
    from ort_cffi.loading.rewrites.zip_maps import ZipMap
    from ort_cffi.model.proto import ModelProto


class Draft:
    """A model on its way to the runtime.

    Attributes:
        source: The model so far. Each rewrite replaces it.
        is_written: Whether the runtime writes it out again, so that its outputs must stay as they are.
        may_map: Whether the runtime may map external data that it is expected to let go of.
        outline: The encoded outline of the model that the user asked for. ORT format has none.
        zip_maps: The outputs whose dicts we make ourselves, from a tensor of scores.
        replaced: The arrays that take the place of initializers.
        lent: The names of those that are shared weights, which the session borrows.
        hidden: The outputs that are added, but which the user is not to see.
        copied: The external data that the runtime is to copy as it loads, by the initializer's name.
        mapped: The files that the runtime may map as it loads, but not afterwards.
    """

    def __init__(
        self, source: ModelFile, options: Options, *, is_written: bool, may_map: bool = False
    ) -> None:
        self.source = source
        self.options = options
        self.is_written = is_written
        self.may_map = may_map
        self.outline: bytes | None = None
        self.zip_maps: dict[str, ZipMap] = {}
        self.replaced: dict[str, Array] = {}
        self.lent: set[str] = set()
        self.hidden: set[str] = set()
        self.copied: dict[str, Handle[c.OrtValue]] = {}
        self.mapped: set[str] = set()

    def model_to_edit(self, option: str) -> ModelProto:
        """A copy of the outline, for the sake of an option that only ONNX format allows."""
        from ort_cffi.model.other_formats import why_not_a_model

        source = self.source
        if source.is_ort_format:
            raise source.error(
                f"{option} needs the ONNX form of a model, and this is in ORT format."
            )
        if cause := why_not_a_model(source):
            raise source.error(cause)
        return source.copy_outline()

    def note_interface(self) -> None:
        """Note all that a session must know about its model, once the options have been applied."""
        source, options = self.source, self.options
        if not source.is_ort_format:
            self.outline = source.encoded_outline.data
        if arrays := options.replaced_weights:
            kept = _kept_initializers(source.outline)
            self.replaced = {name: array for name, array in arrays.items() if encoded(name) in kept}
        if self.is_written:
            return
        if options.weights:
            self.lent = self.replaced.keys() - options.initializers.keys()
            self.hidden = self.lent - source.output_names
        if source.encoded_outline.may_use("ZipMap"):
            from ort_cffi.loading.rewrites.zip_maps import find_zip_maps

            self.zip_maps = find_zip_maps(source)


def _kept_initializers(model: ModelProto) -> set[bytes]:
    """The runtime drops those that nothing reads or can feed, and would then refuse their data."""
    from ort_cffi.model.walk import used_names

    graph = model.graph
    can_be_fed = {value.name for value in graph.input if model.ir_version >= 4}
    return {tensor.name for tensor in graph.initializer} & (used_names(graph) | can_be_fed)


def keep_only[T](items: MutableSequence[T], is_kept: Callable[[T], bool]) -> None:
    """Filter a repeated field of a message in place."""
    for index in reversed(range(len(items))):
        if not is_kept(items[index]):
            del items[index]
