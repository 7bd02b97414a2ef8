"""Everything that makes a session, which is also what a pickled session holds."""

import os
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Protocol, TypedDict, cast, runtime_checkable

from ort_cffi.errors import ModelError
from ort_cffi.hardware.devices import plugins, register_provider, short_name
from ort_cffi.loading.load import load_afresh
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.loading.options import EXTERNAL_WEIGHTS, Options
from ort_cffi.loading.providers import provider_error
from ort_cffi.loading.weights import own_overrides
from ort_cffi.model.fingerprint import FileFingerprint, digest
from ort_cffi.model.model_file import ModelFile, ModelSource, changed_files
from ort_cffi.native import lib, quirks
from ort_cffi.native.log import logger


@runtime_checkable
class Builder(Protocol):
    """What loading needs of a `Graph`, which belongs to a layer above."""

    def to_model_file(self, data_dir: str | None, supplied: Mapping[str, bytes]) -> ModelFile:
        """The model, which finds its external data in these places."""


class State(TypedDict):
    """A pickled session. Stored ones must load in every later release."""

    model: ModelSource | Builder
    options: dict[str, object]  # As keywords of `Session`.
    plugins: dict[str, str]  # The path of each provider's library, by name.
    digests: list[str] | None  # Of the model's file and its external data.


class Recipe:
    """A model and its options, which the caller's later changes cannot alter."""

    def __init__(
        self,
        model: ModelSource | Builder,
        keywords: Mapping[str, object],
        pickled: State | None = None,
    ) -> None:
        self.options = Options.from_keywords(keywords)
        self._model = copy(model) if isinstance(model, Builder) else model
        self._plugins: dict[str, str] = pickled["plugins"] if pickled else {}
        self._files: list[str] = []
        self._fingerprints: dict[str, FileFingerprint] = {}  # Of those files, as they were loaded.
        self._digests = pickled["digests"] if pickled else None  # Of those files, once pickled.

    def open(self) -> ModelFile:
        """Open the model, and check the options that depend on it."""
        places = self.options.data_dir, self.options.external_data
        if isinstance(self._model, Builder):
            source = self._model.to_model_file(*places)
        else:
            source = ModelFile(self._model, *places)
            self._model = source.path or source.data
        with source.reading():
            source.watch_external_files()
            self._files, self._fingerprints = source.files(), source.fingerprints
            if self._digests is not None and self._digests != self._read_digests():
                raise source.error(
                    "these are not the files that the pickled session was made from."
                )
            overrides = own_overrides(source, self.options.initializers)
        self.options = replace(self.options, initializers=overrides)
        return source

    def load(self) -> LoadedModel:
        for name, path in self._plugins.items():
            register_provider(name, path)
        source = self.open()
        if self.options.profile is not True:
            return _load_or_explain(source, self.options)
        from ort_cffi.loading.saving import TemporaryProfile

        profile = TemporaryProfile()
        model = _load_or_explain(source, replace(self.options, profile=profile.prefix))
        profile.unlink()
        model.temporary_profile = profile
        return model

    def to_state(self) -> State:
        """What makes the same session in another process, or else fails there."""
        if self._digests is None:
            digests = self._read_digests()
            if digests is None or changed_files(self._fingerprints):
                raise ModelError(
                    "Cannot pickle this session: its model has changed on disk since it was "
                    "loaded. A session made from bytes needs no file."
                )
            self._digests = digests
        may_use_plugins = len(self.options.providers) > 1 or self.options.policy
        return State(
            model=self._model,
            options=replace(self.options, save_optimized=None).to_keywords(),
            plugins=dict(plugins) if may_use_plugins else {},
            digests=self._digests,
        )

    @staticmethod
    def from_state(state: object) -> Recipe:
        """The recipe of a pickled session."""
        if isinstance(state, Recipe):  # The first release pickled this class's attributes.
            old = vars(state)
            if "policy" in old["options"]:
                del old["options"]["providers"]
            model, options = old["builder"] or old["model"], old["options"]
            state = State(
                model=model, options=options, plugins=old["_plugins"], digests=old["_digests"]
            )
        stored = cast(State, state)
        return Recipe(stored["model"], stored["options"], stored)

    def _read_digests(self) -> list[str] | None:
        with suppress(OSError):
            return [digest(path) for path in self._files]
        return None


def _load_or_explain(source: ModelFile, options: Options) -> LoadedModel:
    try:
        if options.save_optimized:
            return _load_and_save(source, options, options.save_optimized)
        return _load(source, options)
    except ModelError as error:
        from ort_cffi.loading.diagnosis import explain

        required = tuple(provider for provider in options.providers if not provider.optional)
        if len(required) < len(options.providers):
            model = _load_or_explain(source, replace(options, providers=required))
            logger().warning("Going on without the optional providers. %s", error)
            return model
        if error.code is None:
            raise
        for provider in required[:-1]:
            is_blamed = quirks.blames_provider(error.detail, short_name(provider.name))
            if is_blamed or error.code == lib.ORT_EP_FAIL:
                raise provider_error(provider.name, error) from None
        raise explain(source, error) from None


def _load_and_save(source: ModelFile, options: Options, target: str) -> LoadedModel:
    from ort_cffi.loading.saving import writing

    config = dict(options.config)
    if source.external_files and not target.endswith(".ort"):
        config.setdefault(EXTERNAL_WEIGHTS, f"{os.path.basename(target)}.data")
    with writing(target, config.get(EXTERNAL_WEIGHTS), source) as path:
        return _load(source, replace(options, config=config, save_optimized=path))


def _load(source: ModelFile, options: Options) -> LoadedModel:
    with source.reading():
        if not options.cache_dir:
            return load_afresh(source, options)
        from ort_cffi.loading.cache import LoadCache

        return LoadCache(options.cache_dir, source, options).load()
