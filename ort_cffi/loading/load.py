"""Making the runtime's session from a model and its options."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from ort_cffi.errors import InputError
from ort_cffi.loading import native_options, weights
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.loading.native_options import NativeOptions
from ort_cffi.loading.options import Options
from ort_cffi.loading.rewrites.draft import Draft
from ort_cffi.loading.rewrites.ordered import apply_options, rewrite
from ort_cffi.model.model_file import ModelFile
from ort_cffi.native import (
    Handle,
    c,
    check,
    encode,
    encode_path,
    ffi,
    lib,
    log,
    runtime,
    text_array,
)
from ort_cffi.native.cancellable import CancellableLoad
from ort_cffi.native.environment import lock

_CONFIG_FROM_MODEL = "ORT_LOAD_CONFIG_FROM_MODEL"
_loads_that_hide_it: list[None] = []


def load_afresh(source: ModelFile, options: Options, *, may_map: bool = True) -> LoadedModel:
    """Rewrite a model, and have the runtime load it."""
    draft = Draft(source, options, is_written=options.writes_model, may_map=may_map)
    rewrite(draft)
    model = _create(draft)
    if draft.mapped:
        from ort_cffi.model.external_data import may_be_mapped

        if may_be_mapped(draft.mapped):  # The session may not own all its weights.
            del model
            return load_afresh(source, options, may_map=False)
    return model


def save_for_later(source: ModelFile, options: Options, path: str) -> LoadedModel:
    """Load a model, and write the optimised graph that `load_optimized` can take."""
    draft = Draft(source, replace(options, save_optimized=path), is_written=options.writes_model)
    rewrite(draft)
    return _create(draft)


def load_optimized(source: ModelFile, options: Options, optimized: ModelFile) -> LoadedModel:
    """Load the graph that the runtime saved for this model and these options."""
    draft = Draft(source, options, is_written=options.writes_model)
    apply_options(draft)
    draft.source, draft.options, draft.replaced = optimized, options.once_optimized(), {}
    return _create(draft)


def prepare(draft: Draft) -> NativeOptions:
    """The runtime's options for a rewritten model. They refer to the draft until it has loaded."""
    native = native_options.build(draft.options, draft.source)
    pointer = native.handle.pointer
    replaced = weights.as_tensors(draft.replaced)
    native.needs.append(replaced)
    # The session copies these, except for those that are lent to it as well.
    if tensors := {name: each.pointer for name, each in (draft.copied | replaced).items()}:
        given = text_array(tensors), list(tensors.values()), len(tensors)
        check(lib.AddExternalInitializers(pointer, *given), InputError)
    for name in tensors.keys() & draft.lent:
        check(lib.AddInitializer(pointer, encode(name), tensors[name]), InputError)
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
        with _without_config_from_model():
            CancellableLoad(native.handle).launch(maker, arguments)
    finally:
        # Owned even if Ctrl-C arrives as the load ends. The options keep operator libraries open.
        session = Handle(made[0], lib.ReleaseSession, native.handle)
    return session


@contextmanager
def _without_config_from_model() -> Iterator[None]:
    """Hide this variable from the runtime, which would drop every option that it is given.

    `os.environ` still has it, and `compat` reads the model's options itself.
    """
    if os.environ.get(_CONFIG_FROM_MODEL) != "1":
        yield
        return
    with lock:
        _loads_that_hide_it.append(None)
        os.unsetenv(_CONFIG_FROM_MODEL)
    try:
        yield
    finally:
        with lock:
            _loads_that_hide_it.pop()
            if not _loads_that_hide_it:
                os.putenv(_CONFIG_FROM_MODEL, "1")


def _create(draft: Draft) -> LoadedModel:
    native = prepare(draft)
    shared = draft.options.weights
    native.needs.append(shared and shared.prepacked)
    try:
        handle = open_session(
            draft.source,
            native,
            lib.CreateSessionWithPrepackedWeightsContainer,
            lib.CreateSessionFromArrayWithPrepackedWeightsContainer,
            shared.prepacked.pointer if shared else ffi.NULL,
        )
    finally:
        draft.copied.clear()  # It may map the model's files, and a traceback would keep it.
    log.warn_anew()
    return LoadedModel(handle, native.providers, native.threads, draft)
