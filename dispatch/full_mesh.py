"""The full-mesh dispatch kernel: every rank writes flagged blocks straight into its peers' windows."""

from ..device_model import Core
from .counts import Fragment, OverlappedCounts, SerialCounts, send_counts
from .receiving import RECEIVERS
from .roles import split
from .routes import RouteTable
from .sending import send_tokens
from .stats import Stats
from .tiling import Job


def dispatch(core: Core, job: Job, stats: Stats) -> None:
    fragments = _serial(core, job) if job.roles.serial else _overlapped(core, job)
    if fragments:
        core.pipe_barrier()  # the receive buffers overlay the count buffers
        RECEIVERS[job.attributes.receive](core, job, fragments).run(stats)


def _serial(core: Core, job: Job) -> list[Fragment]:
    """Small calls: every core does each stage in turn."""
    table = RouteTable(core, job)
    _send_counts(core, job, table)
    _send_tokens(core, job, table)
    return SerialCounts(core, job).fragments()


def _overlapped(core: Core, job: Job) -> list[Fragment]:
    """Large calls: the last cores exchange counts while the others send tokens."""
    table, counts = RouteTable(core, job), OverlappedCounts(core, job)
    if core.index in job.roles.count_senders:
        _send_counts(core, job, table)
    else:
        _send_tokens(core, job, table)
    if core.index in job.roles.count_waiters:
        counts.sum_and_release()
    return counts.fragments()


def _send_counts(core: Core, job: Job, table: RouteTable) -> None:
    if targets := split(job.topology.targets, job.roles.count_senders, core.index):
        send_counts(core, job, targets, table.counts(job.batch))


def _send_tokens(core: Core, job: Job, table: RouteTable) -> None:
    send_tokens(core, job, table.dealt_to_this_core())
    core.pipe_barrier()  # the count buffers overlay the staging buffers
