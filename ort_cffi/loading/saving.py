"""Files that the runtime writes: saved models, and profiles that are not to be kept."""

import os
import shutil
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from ort_cffi.errors import InputError, ModelError
from ort_cffi.model.model_file import ModelFile
from ort_cffi.native import quirks


class TemporaryProfile:
    """A profile's file, which is deleted with this object or at exit, but never by a forked child."""

    def __init__(self) -> None:
        self._folder = folder = mkdtemp(prefix="ort-cffi-")
        self._descriptor: int | None = None
        self.prefix = os.path.join(folder, "profile")
        owner = os.getpid()

        def delete() -> None:
            if os.getpid() == owner:
                shutil.rmtree(folder, ignore_errors=True)

        self._delete = weakref.finalize(self, delete)

    def unlink(self) -> None:
        """Delete the file once the runtime has opened it, so that not even a kill leaves it behind."""
        # Each attempt to load makes a file, which is named after the time.
        newest = max(Path(self._folder).iterdir(), default=None)
        if newest and sys.platform != "win32":  # Windows cannot delete an open file.
            self._descriptor = os.open(newest, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)
            self._delete()

    def read(self, path: Path) -> bytes:
        """The contents of the file that the runtime knows by this path."""
        if self._descriptor is None:
            return path.read_bytes()
        with open(self._descriptor, "rb", closefd=False) as file:
            file.seek(0)
            return file.read()


@contextmanager
def writing(path: str, weights_file: str | None, source: ModelFile) -> Iterator[str]:
    """Gives the path to write instead. What appears beside that is then renamed to be beside `path`.

    Writing in place would change the weights under sessions that have mapped the old file, and would
    lose that file if the write failed.
    """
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
