"""Files that the runtime writes: made aside, and then renamed into place.

Writing in place would change the weights under sessions that have mapped the old file, and would
lose that file if the write failed.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ort_cffi.errors import InputError, ModelError
from ort_cffi.model.model_file import ModelFile
from ort_cffi.native import quirks


@contextmanager
def writing(path: str, weights_file: str | None, source: ModelFile) -> Iterator[str]:
    """Gives the path to write instead. What appears beside that ends up beside `path`."""
    from tempfile import TemporaryDirectory

    target = Path(path)
    _check_targets(target, weights_file, source)
    try:
        if target.is_char_device() or target.is_fifo():
            yield path
            return
        with TemporaryDirectory(prefix=".ort-cffi-", dir=target.parent) as aside:
            model = Path(aside, target.name)
            Path(aside, weights_file or target.name).parent.mkdir(parents=True, exist_ok=True)
            yield str(model)
            others = [file for file in Path(aside).rglob("*") if file.is_file() and file != model]
            for file in *others, model:
                file.replace(target.parent / file.relative_to(aside))
    except OSError as error:
        raise ModelError(f"Cannot write {path!r}: {error.strerror}.") from error
    except ModelError as error:
        if quirks.blames_writing(error.detail):
            raise ModelError(f"Cannot write {path!r}: {error}", None, error.detail) from None
        raise


def _check_targets(model: Path, weights_file: str | None, source: ModelFile) -> None:
    targets = [model]
    if weights_file:
        targets.append(model.parent / weights_file)
        name = Path(weights_file)
        if os.pardir in name.parts or targets[1] == model:
            raise InputError(f"The weights need a file of their own beside {str(model)!r}.")
    for target in targets:
        if not os.path.isdir(target.parent):
            raise InputError(f"Cannot write {str(target)!r}: its folder does not exist.")
        for original in source.files():
            with suppress(OSError):
                if target.samefile(original):
                    raise InputError(
                        f"Cannot write {str(target)!r}: the model is being read from it."
                    )
