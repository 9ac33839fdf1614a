import json
from pathlib import Path
from typing import NamedTuple

import pytest

from sqekit import sqe
from sqekit.sqe.cli import main

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture(scope="session")
def measured():
    """The layouts and enums as measured from the vendor's compiled structs."""
    return json.loads((DATA / "layouts.json").read_text())


@pytest.fixture(scope="session")
def vectors():
    records = [json.loads(line) for line in (DATA / "sqe.jsonl").read_text().splitlines()]
    assert len(records) == 124
    return [record | {"raw": bytes.fromhex(record["hex"])} for record in records]


@pytest.fixture(scope="session")
def ring():
    """Two copies, a notify and five unused slots."""
    ids = [{"gen": "v1", "stream_id": 5, "task_id": slot} for slot in range(3)]
    return [
        sqe.copy(src=0x1240_0020_0000, dst=0x12C0_C040_0000, length=4096, **ids[0]),
        sqe.copy(src=0x1240_0020_1000, dst=0x12C0_C040_1000, length=77, **ids[1]),
        sqe.notify_record(notify_id=9, **ids[2]),
        *[bytes(64)] * 5,
    ]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def raws(self):
        return [bytes.fromhex(item["hex"]) for item in self.objects]


@pytest.fixture
def run(capfd, tmp_path):
    """Run `sqe` in this process. `data` is saved to a file, whose name is the last argument."""

    def run(*arguments, data=None):
        if data is not None:
            path = tmp_path / "input"
            path.write_bytes(data.encode() if isinstance(data, str) else data)
            arguments += (path,)
        status = main([str(argument) for argument in arguments])
        return Result(status, *capfd.readouterr())

    return run
