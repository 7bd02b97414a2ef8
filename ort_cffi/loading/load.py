"""Making the runtime's session from a model and its options."""

import os
from collections.abc import Callable
from dataclasses import replace

from ort_cffi.errors import ModelError
from ort_cffi.hardware.devices import short_name
from ort_cffi.loading import native_options, weights
from ort_cffi.loading.diagnosis import explain
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.loading.native_options import NativeOptions
from ort_cffi.loading.options import EXTERNAL_WEIGHTS, Options
from ort_cffi.loading.providers import provider_error
from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.loading.rewrites.ordered import rewrite
from ort_cffi.model.model_file import ModelFile
from ort_cffi.native import Handle, c, encode_path, ffi, lib, quirks, runtime
from ort_cffi.native.cancellable import CancellableLoad
from ort_cffi.native.log import logger

# With this config entry, a session goes on using the external data that it would otherwise copy.
_BORROWS_FILES = "session.use_external_initializer_file_buffers_directly"
# Other providers may open external data again, to compile for the shapes of a run.
_READ_WEIGHTS_ONCE = {"cpu", "cuda", "webgpu"}


def load(source: ModelFile, options: Options) -> LoadedModel:
    """Load a model as its options ask, and explain any failure."""
    try:
        if options.save_optimized:
            return _load_and_save(source, options, options.save_optimized)
        return _load(source, options)
    except ModelError as error:
        required = tuple(provider for provider in options.providers if not provider.optional)
        if len(required) < len(options.providers):
            model = load(source, replace(options, providers=required))
            logger().warning("Going on without the optional providers. %s", error)
            return model
        if error.code is None:
            raise
        for provider in required[:-1]:
            is_blamed = quirks.blames_provider(error.detail, short_name(provider.name))
            if is_blamed or error.code == lib.ORT_EP_FAIL:
                raise provider_error(provider.name, error) from None
        raise explain(source, error) from None


def prepare(draft: Draft) -> NativeOptions:
    """The runtime's options for a rewritten model. They refer to the draft until it has loaded."""
    native = native_options.build(draft.options, draft.source)
    pointer = native.handle.pointer
    if draft.files:
        native_options.add_files_in_memory(pointer, draft.files)
    if draft.options.config.get(_BORROWS_FILES) == "1":
        native.needs.append(draft.files)
    if arrays := draft.options.replaced_weights:
        native.needs.append(weights.add_weights(pointer, arrays, draft.lent))
    # A deleted file lasts for as long as it is mapped, so most sessions need not keep the folder.
    reads_once = _READ_WEIGHTS_ONCE.issuperset(map(short_name, native.providers))
    if draft.options.policy or not reads_once:
        native.needs.append(draft.folder)
    return native


def open_session(
    source: ModelFile,
    native: NativeOptions,
    by_path: Callable[..., c.OrtStatus],
    from_bytes: Callable[..., c.OrtStatus],
    *extra: object,
) -> Handle[c.OrtSession]:
    """Call whichever of a pair of the runtime's session makers suits the source."""
    model: tuple[object, ...]
    if source.path and source.loads_by_path:
        maker, model = by_path, (encode_path(source.path),)
    else:
        data = source.contents()
        maker, model = from_bytes, (data, len(data))
        if source.is_ort_format:  # Config entries can make the session borrow these bytes.
            native.needs.append(data)
    made = ffi.new("OrtSession **")
    try:
        arguments = runtime().env, *model, native.handle.pointer, *extra, made
        CancellableLoad(native.handle).launch(maker, arguments)
    finally:
        # Owned even if Ctrl-C arrives as the load ends. The options keep operator libraries open.
        session = Handle(made[0], lib.ReleaseSession, native.handle)
    return session


def _load(source: ModelFile, options: Options) -> LoadedModel:
    is_written = bool(options.save_optimized) or options.config.get("ep.context_enable") == "1"

    def load_afresh(options: Options) -> LoadedModel:
        draft = Draft(source, options, is_written=is_written)
        rewrite(draft)
        return _create(draft)

    def load_optimized(optimized: ModelFile, options: Options) -> LoadedModel:
        draft = Draft(source, options, is_written=is_written)
        draft.source = optimized
        return _create(draft)

    with source.reading():
        if not options.cache_dir:
            return load_afresh(options)
        from ort_cffi.loading.cache import LoadCache

        return LoadCache(options.cache_dir, source, options, load_afresh, load_optimized).load()


def _create(draft: Draft) -> LoadedModel:
    native = prepare(draft)
    shared = draft.options.weights
    native.needs.append(shared and shared.prepacked)
    handle = open_session(
        draft.source,
        native,
        lib.CreateSessionWithPrepackedWeightsContainer,
        lib.CreateSessionFromArrayWithPrepackedWeightsContainer,
        shared.prepacked.pointer if shared else ffi.NULL,
    )
    return LoadedModel(
        handle, native.providers, native.threads, draft.options, draft.zip_maps, draft.hidden
    )


def _load_and_save(source: ModelFile, options: Options, target: str) -> LoadedModel:
    from ort_cffi.loading.saving import writing

    config = dict(options.config)
    if source.external_files and not target.endswith(".ort"):
        config.setdefault(EXTERNAL_WEIGHTS, f"{os.path.basename(target)}.data")
    with writing(target, config.get(EXTERNAL_WEIGHTS), source) as path:
        return _load(source, replace(options, config=config, save_optimized=path))
