"""Files that are written whole or not at all."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

FileName = str | os.PathLike[str]


def _is_device(path: Path) -> bool:
    """Such as /dev/null or a pipe, which must not be replaced."""
    return path.exists() and not path.is_file()


def check_writable(name: FileName) -> None:
    """Raises now the `OSError` that writing this file would raise after a long run."""
    is_device = _is_device(Path(name))
    path = Path(name if is_device else os.path.realpath(name))
    for code, applies in (
        (errno.EISDIR, path.is_dir()),
        (errno.ENOENT, not path.parent.is_dir()),
        (errno.EACCES, not os.access(path if is_device else path.parent, os.W_OK)),
    ):
        if applies:
            raise OSError(code, os.strerror(code), os.fspath(name))


@contextmanager
def written_whole(name: FileName) -> Iterator[BinaryIO]:
    path = Path(name)
    if _is_device(path):
        with path.open("wb") as stream:
            yield stream
        return
    check_writable(path)
    path = path.resolve()
    draft = path.with_name(f".{os.getpid()}.partial")
    try:
        with draft.open("wb") as stream:
            yield stream
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
