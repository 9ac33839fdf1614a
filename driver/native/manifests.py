"""Finds a cached library without the preprocessor, whose start would be most of a cached build's time.

A manifest lists each file that a build read, with its content's hash, and each path at which a new file would
have hidden one of those.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from .toolchain import cache_folder, digest, store, stored

_LINE_MARKER = re.compile(rb'^# \d+ "([^<"].*)"', re.MULTILINE)
_INCLUDED = re.compile(
    rb"(?:^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include(?:_next)?\b"
    rb'|\b__has_include(?:_next)?\s*\()\s*(?:["<]([^">\n]+))?',
    re.MULTILINE,
)
_SEARCH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")


def _content(path: str) -> bytes | None:
    return Path(path).read_bytes() if os.path.isfile(path) else None


def _fingerprints(paths: Iterable[str]) -> dict[str, str | None]:
    return {path: None if (content := _content(path)) is None else digest(content) for path in paths}


def _watched(texts: Iterable[bytes], folders: Sequence[str]) -> set[str] | None:
    """None if a macro names a header, since there is then no telling what could hide it."""
    markers = {marker for text in texts for marker in _LINE_MARKER.findall(text)}
    files = {os.fsdecode(marker.decode("unicode_escape").encode("latin-1")) for marker in markers}
    paths = set(files)
    for file in files:
        for name in _INCLUDED.findall(_content(file) or b""):
            if not name:
                return None
            paths.update(
                os.path.join(folder, os.fsdecode(name)) for folder in (os.path.dirname(file), *folders)
            )
    return paths


class Manifest:
    def __init__(self, key: str, folders: Sequence[str], usable: bool) -> None:
        """`folders` must be all of the include path but the compiler's own, or `usable` must be false."""
        self._path, self._folders = cache_folder() / f"manifest-{key}.json", folders
        self._usable = usable and not any(map(os.environ.get, _SEARCH_VARIABLES))

    def library(self) -> Path | None:
        if not self._usable or not (record := stored(self._path)):
            return None
        name, files = json.loads(record)
        library = self._path.with_name(name)
        return library if stored(library) and _fingerprints(files) == files else None

    def record(self, library: Path, texts: list[bytes], preprocess: Callable[[], list[bytes]]) -> None:
        if not self._usable or (paths := _watched(texts, self._folders)) is None:
            return
        record = json.dumps([library.name, _fingerprints(paths)])
        if preprocess() == texts:  # or else a file was saved during the build
            store(self._path, lambda path: path.write_text(record, encoding="ascii"))
