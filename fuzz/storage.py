"""What the stored formats share: a name and a version, and files that are never half written."""

from pathlib import Path
from typing import Any

from ..device_model.files import written_whole
from .errors import UsageError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read {path} as UTF-8 text: {error}") from None


def write_whole(path: Path, text: str) -> None:
    path.resolve().parent.mkdir(parents=True, exist_ok=True)
    with written_whole(path) as stream:
        stream.write(text.encode())


def typed(data: dict[str, Any], key: str, kind: Any) -> Any:
    if not isinstance(data[key], kind):
        raise TypeError(f"{key} is {data[key]!r:.80}")
    return data[key]


def checked_format(data: Any, name: str, version: int, path: object) -> dict[str, Any]:
    if not isinstance(data, dict) or data.get("format") != name:
        raise UsageError(f"{path} is not a {name} file")
    if data.get("version") != version:
        raise UsageError(
            f"{path} has version {data.get('version')!r}, and this sqekit reads version {version}"
        )
    return data
