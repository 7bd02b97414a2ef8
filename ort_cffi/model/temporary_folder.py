"""A temporary folder that belongs to one process."""

import os
import weakref


class TemporaryFolder:
    """Deleted with this object or at exit, but never by a forked child."""

    def __init__(self) -> None:
        import shutil
        import tempfile

        self.path = path = os.path.realpath(tempfile.mkdtemp(prefix="ort-cffi-"))
        owner = os.getpid()

        def delete() -> None:
            if os.getpid() == owner:
                shutil.rmtree(path, ignore_errors=True)

        weakref.finalize(self, delete)
