"""Runs a scenario and its repaired twin under many seeds.

A scenario takes a world and `fixed`. The lines that its report must name end in `# here`.
"""

import contextlib
import inspect
from dataclasses import dataclass

from sqekit import driver
from sqekit.device_model import Hazard, profile


def u32(value):
    return value.to_bytes(4, "little")


def number(data):
    return int.from_bytes(data, "little")


def equals(value):
    return lambda data: number(data) == value


def copy_out(core, address, data):
    """A write past the cache, complete when this returns."""
    core.store(core.ub, data)
    core.sync("S_MTE3")
    core.copy(address, core.ub, len(data))
    core.sync("MTE3_S")


def copy_in(core, address, n):
    core.copy(core.ub + 1024, address, n)
    core.sync("MTE2_S")
    return core.load(core.ub + 1024, n)


@dataclass
class Scenario:
    body: object
    kind: str
    says: str
    pes: int
    changes: dict
    base: str

    def findings(self, seed, fixed, **changes):
        world = driver.open(profile(self.base, **self.changes | changes), self.pes, seed=seed)
        with contextlib.suppress(Hazard), world:
            self.body(world, fixed)
        return [finding for finding in world.findings if finding.severity != "note"]

    @property
    def marked_lines(self):
        lines, first = inspect.getsourcelines(self.body)
        return {first + offset for offset, line in enumerate(lines) if line.rstrip().endswith("# here")}

    def assert_reported(self, seeds):
        marked = self.marked_lines
        assert marked
        for seed in range(seeds):
            findings = self.findings(seed, fixed=False)
            assert findings, f"seed {seed} found nothing"
            cause = findings[0]
            assert cause.kind == self.kind, f"seed {seed}: {cause}"
            named = {access.line for access in cause.accesses}
            assert marked <= named, f"seed {seed}: {cause}"
            assert self.says in str(cause), f"seed {seed}: {cause}"

    def assert_twin_is_clean(self, seeds):
        for seed in range(seeds):
            assert not (findings := self.findings(seed, fixed=True)), f"seed {seed}: {findings[0]}"


class Scenarios(dict):
    def reports(self, kind, says="", pes=2, base="a3", **changes):
        def register(body):
            self[body.__name__] = Scenario(body, kind, says, pes, changes, base)
            return body

        return register
