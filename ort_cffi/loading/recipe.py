"""Everything that makes a session, which is also what a pickled session holds."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from typing import Any, cast

from ort_cffi.errors import ModelError
from ort_cffi.hardware.devices import plugins, register_provider
from ort_cffi.loading import options
from ort_cffi.loading.load import Builder, load
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.loading.weights import own_overrides
from ort_cffi.onnx_format.fingerprint import digest
from ort_cffi.onnx_format.model_file import ModelData, ModelFile
from ort_cffi.onnx_format.wire import WireError


class Recipe:
    def __init__(self, model: ModelData | Builder, given: Mapping[str, Any]) -> None:
        self.options = options.settle(given)
        self.builder = cast(Builder, copy(model)) if hasattr(model, "create_session") else None
        self.model: Any = self.builder.base if self.builder else model
        self._plugins: dict[str, str] = {}
        self._loaded: tuple[object, float] = None, 0  # What was read, and when.
        self._digests: list[str] | None = None  # Of its files, once it has been pickled.

    def source(self) -> ModelFile | None:
        if self.builder and self.model is None:
            return None
        source = self._open()
        self.model, self._loaded = source.path or source.data, (_identity(source), time.time())
        if self._digests is not None and self._digests != _digests(self._files(source)):
            raise source.error("these are not the files that the pickled session was made from.")
        if overrides := self.options.get("initializers"):
            try:
                self.options["initializers"] = own_overrides(source, overrides)
            except WireError:
                raise source.error("it is damaged.") from None
        return source

    def load(self) -> LoadedModel:
        for name, path in self._plugins.items():
            register_provider(name, path)
        source, settings = self.source(), self.options
        if settings.get("profile") is not True:
            return load(source, settings, self.builder)
        from tempfile import TemporaryDirectory

        folder = TemporaryDirectory(prefix="ort-cffi-", ignore_cleanup_errors=True)
        model = load(source, settings | {"profile": f"{folder.name}/profile"}, self.builder)
        model.profile_folder = folder
        return model

    def to_state(self) -> object:
        """What a pickled session holds."""
        return self.for_transport()

    @staticmethod
    def from_state(state: object) -> "Recipe":
        """The recipe of a pickled session."""
        return cast(Recipe, state)

    def for_transport(self) -> "Recipe":
        """A recipe that makes the same session in another process, or fails."""
        reads_files = isinstance(self.model, str) or (self.model and "data_dir" in self.options)
        if reads_files and self._digests is None:
            self._digests = self._digests_as_loaded()
        recipe = copy(self)
        recipe.options = {
            key: value for key, value in self.options.items() if key != "save_optimized"
        }
        if len(self.options["providers"]) > 1 or "policy" in self.options:
            recipe._plugins = dict(plugins)
        return recipe

    def _open(self) -> ModelFile:
        return ModelFile(self.model, self.options.get("data_dir"))

    def _files(self, source: ModelFile) -> list[str]:
        return source.files(without=self.options.get("external_data", ()))

    def _digests_as_loaded(self) -> list[str]:
        identity, moment = self._loaded
        with suppress(OSError, ModelError, WireError):
            source = self._open()
            files = self._files(source)
            # The external files were not listed at the time, so they have no stamps.
            external = [path for path in files if path != source.path]
            changes = [look(path).st_ctime for path in external for look in (os.stat, os.lstat)]
            if _identity(source) == identity and max(changes, default=0) <= moment:
                return list(map(digest, files))
        raise ModelError(
            "Cannot pickle this session: its model has changed on disk since it was loaded. "
            "A session made from bytes needs no file."
        )


def _identity(source: ModelFile) -> object:
    """Of the model's file and of its folder, whose name may be given to another."""
    with suppress(OSError):
        return source.stamp, source.folder and os.stat(source.folder).st_ino
    return source.stamp


def _digests(files: list[str]) -> list[str] | None:
    with suppress(OSError):
        return list(map(digest, files))
    return None
