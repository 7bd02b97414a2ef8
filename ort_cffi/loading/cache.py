"""The load cache: optimised graphs, reused only when everything that shaped them is the same."""

import hashlib
import os
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple

import numpy as np

from ort_cffi.errors import ModelError, OrtError
from ort_cffi.hardware.devices import plugins
from ort_cffi.loading.cache_directory import GRAPH, WEIGHTS, CacheDirectory
from ort_cffi.loading.load import load_afresh, load_optimized, save_for_later
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.loading.options import EXTERNAL_WEIGHTS, Options
from ort_cffi.loading.rewrites import locales
from ort_cffi.model.fingerprint import FileFingerprint, settled_fingerprints
from ort_cffi.model.model_file import ModelFile
from ort_cffi.native import quirks, runtime
from ort_cffi.native.environment import build_info
from ort_cffi.native.log import logger

# Every other option is part of the key.
_LEAVE_THE_GRAPH_ALONE = {
    "cache_dir",
    "profile",
    "name",
    "log_level",
    "verbosity",
    "arena",
    "map_weights",
}
# Bytes have no path that says which earlier model they supersede.
_VERSIONS_OF_BYTES = 3


class LoadCache(NamedTuple):
    """Loads one model through the cache. A slot holds its versions, and a key tells them apart."""

    folder: str
    source: ModelFile
    options: Options

    def load(self) -> LoadedModel:
        try:
            found = self._why_uncacheable() or self._find_or_store()
        except (OSError, ModelError) as error:
            found = str(error)
        if isinstance(found, LoadedModel):
            return found
        model = load_afresh(self.source, self.options)  # If the model is at fault, this raises.
        logger().warning("Loaded %s without the cache: %s", self.source.label, found)
        return model

    def _why_uncacheable(self) -> str | None:
        if self.source.is_ort_format:
            return "ORT format is already optimised"
        if self.options.operators:
            return "a saved graph could hold results of custom operators"
        if self.options.weights:
            return "its weights are shared"
        return "it is being saved elsewhere" if self.options.save_optimized else None

    def _find_or_store(self) -> LoadedModel | str:
        """The model from its entry, or the reason why it can have none."""
        source, options = self.source, self.options
        origin = _signature(source) if source.data else source.path
        slot = _hash(origin, source.path, source.folder, _shaping(options), _processor())
        directory = CacheDirectory(self.folder, slot, _VERSIONS_OF_BYTES if source.data else 1)
        key = _hash(source.data, _runtime_build(), options.initializers, source.supplied)
        for entry in directory.valid_entries(key):
            with suppress(OrtError):
                return entry.refusal or self._load_entry(entry.folder)

        fingerprints = settled_fingerprints(source.files())
        source.check_unchanged()
        with directory.draft() as draft:
            refusal = self._save(draft)
            folder = directory.publish(draft, key, fingerprints, refusal)
        return refusal or self._load_entry(folder)

    def _load_entry(self, folder: str) -> LoadedModel:
        """The runtime maps an entry's weights, which is safe because no entry is ever changed."""
        return load_optimized(self.source, self.options, ModelFile(os.path.join(folder, GRAPH)))

    def _save(self, folder: str) -> str | None:
        """Write the optimised graph. If it can never stand in for the model, say why."""
        saving = replace(
            self.options,
            config={**self.options.config, EXTERNAL_WEIGHTS: WEIGHTS},
            # The runtime warns that the graph suits only this processor, which the key sees to.
            log_level="error",
            profile=False,
        )
        try:
            expected = _interface(save_for_later(self.source, saving, os.path.join(folder, GRAPH)))
        except ModelError as error:
            if not quirks.blames_compiled_nodes(error.detail):
                raise
            return "a provider compiles its part of the graph, which cannot be saved"
        try:
            is_same = _interface(self._load_entry(folder)) == expected
        except ModelError as error:
            if not os.path.isdir(folder):  # A racing process has finished first, and cleared up.
                raise
            return f"the runtime cannot load the graph that it saved ({error})"
        return None if is_same else "the saved graph does not behave like the model"


def _interface(model: LoadedModel) -> object:
    in_use = {provider for provider, nodes in model.placement.items() if nodes}
    return model.inputs, model.outputs, model.overridable_initializers, model.metadata, in_use


def _shaping(options: Options) -> dict[str, object]:
    """The options that choose a slot. Arrays and files count here only by their names."""
    names = {"initializers": [*options.initializers], "external_data": [*options.external_data]}
    keywords = {**options.to_keywords(), **names}
    return {key: value for key, value in keywords.items() if key not in _LEAVE_THE_GRAPH_ALONE}


def _signature(source: ModelFile) -> list[bytes]:
    graph = source.outline.graph
    return [value.SerializeToString() for value in (*graph.input, *graph.output)]


def _runtime_build() -> object:
    ignored = ("ORT_DISABLE_TELEMETRY", "ORT_CFFI")
    switches = {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith("ORT_") and not name.startswith(ignored)
    }
    release = import_module("ort_cffi").__version__  # Another may rewrite models differently.
    build = runtime().version, build_info(), release, locales.is_absent(locales.DEFAULT_LOCALE)
    return build, switches, sorted(map(FileFingerprint.lasting, plugins.values()))


def _processor() -> object:
    flags = ""
    with suppress(OSError), open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
        flags = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return sysconfig.get_platform(), flags, np.show_config("dicts").get("SIMD Extensions")


def _hash(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Mapping):
            part = [(name, _hash(value)) for name, value in sorted(part.items())]
        if isinstance(part, np.ndarray):
            part = part.tolist() if part.dtype.hasobject else part.reshape(-1).view(np.uint8).data
        encoded = part if isinstance(part, bytes | memoryview) else ascii(part).encode()
        digest.update(hashlib.sha256(encoded).digest())
    return digest.hexdigest()[:32]
