"""What the rewrites work on."""

from ort_cffi.loading.options import Options
from ort_cffi.loading.zip_map import ZipMap
from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.temporary_folder import TemporaryFolder
from ort_cffi.model.zip_maps import find_zip_maps
from ort_cffi.types.dtypes import Array


class Draft:
    """A model on its way to the runtime.

    What a session must know about the rewrites is decided here, from the model's outline, because
    a model that comes from the cache is not rewritten again.

    Attributes:
        source: The model so far. Each rewrite replaces it.
        zip_maps: The outputs whose dicts we make ourselves, from a tensor of scores.
        lent: The shared weights that the session borrows.
        hidden: The outputs that are added, but which the user is not to see.
        files: The external data that the runtime is to copy as it loads.
        folder: Holds the external data that the runtime is to map, if it was copied to disk.
    """

    def __init__(self, source: ModelFile, options: Options, *, is_written: bool) -> None:
        """A model that `is_written` out again must keep its outputs as they are."""
        self.source = source
        self.options = options
        found = {} if is_written else find_zip_maps(source)
        self.zip_maps = {output: ZipMap(labels) for output, labels in found.items()}
        self.lent: set[str] = set()
        self.hidden: set[str] = set()
        if options.weights and not is_written:
            self.lent = options.weights.arrays.keys() - options.initializers.keys()
            self.hidden = self.lent - source.output_names
            if options.expose != "all":
                self.hidden -= set(options.expose)
        self.files: dict[str, Array] = {}
        self.folder: TemporaryFolder | None = None
