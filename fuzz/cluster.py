"""The workers of a Dask cluster, as a pool."""

from __future__ import annotations

import time
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import Any

from .errors import UsageError
from .jobs import Died, Job, Result, perform

_JOBS_PER_WORKER = 2  # the second hides the way there and back
_SECONDS_BETWEEN_COUNTS = 2
_SECONDS_TO_CONNECT = 10


class DaskPool:
    def __init__(self, address: str) -> None:
        try:
            self._distributed = import_module("distributed")
        except ImportError:
            raise UsageError("--scheduler needs Dask: pip install distributed") from None
        try:
            self._distributed.comm.get_address_host(address)  # a client with a malformed one is slow to die
            self._client = self._distributed.Client(
                address, timeout=_SECONDS_TO_CONNECT, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self._jobs: dict[Any, Job] = {}
        self._done: SimpleQueue[Any] = SimpleQueue()
        self._workers, self._counted_at = 0, float("-inf")

    def has_room(self) -> bool:
        """Workers may come and go. While there is none, jobs wait at the scheduler."""
        if time.monotonic() > self._counted_at + _SECONDS_BETWEEN_COUNTS:
            try:
                self._workers, self._counted_at = len(self._client.nthreads()), time.monotonic()
            except (OSError, RuntimeError) as error:
                raise UsageError(f"the Dask scheduler has gone: {error}") from None
        return len(self._jobs) < _JOBS_PER_WORKER * max(self._workers, 1)

    def submit(self, job: Job) -> None:
        future = self._client.submit(_Sealed(job), key=f"sqe-fuzz-{self._client.id}-{time.monotonic_ns()}")
        self._jobs[future] = job
        future.add_done_callback(self._done.put)

    def results(self, timeout: float) -> list[tuple[Job, Result]]:
        try:
            future = self._done.get(timeout=timeout)
        except Empty:
            return []
        job = self._jobs.pop(future)
        try:
            return [(job, future.result())]
        except self._distributed.KilledWorker:
            return [(job, Died("a status that Dask does not tell"))]
        except Exception as error:
            return [(job, UsageError(f"the Dask cluster could not run {job.target.name}: {error!r}"))]

    def close(self) -> None:
        self._client.close()


class _Sealed:
    """Dask looks into tuples for tasks of its own, and a job is one."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def __call__(self) -> Result:
        return perform(self._job)
