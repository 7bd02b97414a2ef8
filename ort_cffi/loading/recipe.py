"""Everything that makes a session, which is also what a pickled session holds."""

from collections.abc import Mapping
from copy import copy
from typing import Any, cast

from ort_cffi.errors import ModelError
from ort_cffi.hardware import plugins, register_provider
from ort_cffi.loading import options
from ort_cffi.loading.load import Builder, load
from ort_cffi.loading.model import Model
from ort_cffi.loading.source import ModelData, Source
from ort_cffi.loading.stamps import digest, status_stamp
from ort_cffi.loading.weights import own_overrides
from ort_cffi.protobuf import WireError


class Recipe:
    def __init__(self, model: ModelData | Builder, given: Mapping[str, Any]) -> None:
        self.options = options.settle(given)
        self.builder = cast(Builder, copy(model)) if hasattr(model, "create_session") else None
        self.model: Any = self.builder.base if self.builder else model
        self._plugins: dict[str, str] = {}
        # The model file's stamp when it was loaded, and then its digest once that is needed.
        self._stamp = ""
        self._digest: str | None = None

    def source(self) -> Source | None:
        if self.builder and self.model is None:
            return None
        source = Source(self.model, self.options.get("data_dir"))
        self.model, self._stamp = source.path or source.data, source.stamp
        if self._digest and source.path and digest(source.path) != self._digest:
            raise source.error("it is not the file that the pickled session was made from.")
        if overrides := self.options.get("initializers"):
            try:
                self.options["initializers"] = own_overrides(source, overrides)
            except WireError:
                raise source.error("it is damaged.") from None
        return source

    def load(self) -> Model:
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

    def for_transport(self) -> "Recipe":
        """A recipe that makes the same session in another process, or fails."""
        if isinstance(self.model, str) and self._digest is None:
            try:
                found = digest(self.model) if status_stamp(self.model) == self._stamp else None
            except OSError:
                found = None
            if found is None:
                raise ModelError(
                    f"Cannot pickle this session: {self.model!r} has changed since it was loaded. "
                    "A session made from bytes needs no file."
                )
            self._digest = found
        recipe = copy(self)
        recipe.options = {
            key: value for key, value in self.options.items() if key != "save_optimized"
        }
        if len(self.options["providers"]) > 1 or "policy" in self.options:
            recipe._plugins = dict(plugins)
        return recipe
