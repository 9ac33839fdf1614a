"""Worker processes on this machine. One that dies takes only its own job along, and is replaced."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Protocol

from .jobs import Died, Job, Result, perform

_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


class Pool(Protocol):
    def has_room(self) -> bool: ...

    def submit(self, job: Job) -> None: ...

    def results(self, timeout: float) -> list[tuple[Job, Result]]: ...

    def close(self) -> None:
        """Drops the jobs that are still running."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def serve(descriptor: int) -> None:
    """A worker's life. It ends when the campaign has gone."""
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            connection.send(perform(connection.recv()))


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        # Ctrl-C reaches the whole process group, and is for the campaign alone. The mask is inherited.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *sys.path],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,  # a replay shows what the test prints
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
            theirs.close()

    def fileno(self) -> int:
        return self.connection.fileno()

    def end(self, patience: float = 0) -> Died:
        self.connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        self._process.kill()
        status = self._process.wait()
        return Died(
            f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exit status {status}"
        )


class LocalPool:
    def __init__(self, size: int) -> None:
        self._size = size
        self._idle: list[_Worker] = []
        self._busy: dict[int, tuple[_Worker, Job]] = {}

    def has_room(self) -> bool:
        return len(self._busy) < self._size

    def submit(self, job: Job) -> None:
        worker = self._idle.pop() if self._idle else _Worker()
        self._busy[worker.fileno()] = worker, job
        with contextlib.suppress(ConnectionError):  # `results` notices that it has died
            worker.connection.send(job)

    def results(self, timeout: float) -> list[tuple[Job, Result]]:
        ready, results = wait(list(self._busy), timeout), []
        for worker, job in [self._busy.pop(number) for number in list(self._busy) if number in ready]:
            try:
                results.append((job, worker.connection.recv()))
                self._idle.append(worker)
            except (EOFError, OSError):
                results.append((job, worker.end(patience=5)))
        return results

    def close(self) -> None:
        for worker, _ in self._busy.values():
            worker.end()
        for worker in self._idle:
            worker.connection.close()
        for worker in self._idle:
            worker.end(patience=2)  # time for the exit handlers of the test's libraries
