"""Each kind of advice, beside the nearest code that must not get it."""

import linecache

import pytest
from scenarios import u32

from sqekit import driver

KIB = 1 << 10


def advised(body, profile="a3"):
    """The advice by kind. `body` runs on PE 0 with three buffers."""
    with driver.open(profile, trace=True) as world:
        buffers = [world.malloc(8 << 20, name, zero=True) for name in ("a", "b", "c")]
        world.launch(lambda core: body(core, world, *buffers), pes=[0])
    assert not [finding for finding in world.findings if finding.severity != "note"]
    return {advice.kind: advice for advice in world.timeline().advice}


def puts(size, count=2, per_quiet=10**6, engine="sdma", offset=0, **options):
    def body(core, world, a, b, c):
        mover = getattr(world, engine)(core, **options)
        for done, at in enumerate(range(0, count * size, size), 1):
            mover.put_nbi(b + at + offset, a + at, size, pe=1)
            if done % per_quiet == 0 or done == count:
                mover.quiet()

    return body


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (puts(16 * KIB), {}),
        (puts(16 * KIB - 512), {"small-sdma": 2}),
        (puts(64, count=3), {"small-sdma": 3}),
        (puts(1024 * KIB + 512), {}),
        (puts(16 * KIB, offset=256), {"unaligned": 2}),
        (puts(KIB, offset=32, engine="mte"), {"unaligned": 2}),
        (puts(480, offset=32, engine="mte"), {}),
        (puts(16 * KIB, count=256), {}),
        (puts(16 * KIB, count=257), {"no-quiet": 1}),
        (puts(16 * KIB, count=512, per_quiet=256), {}),
        (puts(16 * KIB, count=512, queues=2), {}),
        (puts(16 * KIB, count=4, per_quiet=1), {"quiet-per-put": 4}),
        (puts(16 * KIB, count=3, per_quiet=1), {}),
        (puts(16 * KIB, count=16, per_quiet=2), {}),
        (puts(16 * KIB, count=32, per_quiet=4, queues=4), {}),
        (puts(KIB, count=5, per_quiet=1, engine="mte"), {"quiet-per-put": 5}),
        (puts(KIB, count=16, per_quiet=2, engine="mte"), {}),
        (puts(14 * KIB, count=5, per_quiet=1, engine="mte"), {"quiet-per-put": 5}),
        (puts(14 * KIB, count=16, per_quiet=2, engine="mte"), {}),
        (puts(256 * KIB, count=1, engine="mte"), {"slower-engine": 1}),
        (puts(16 * KIB, count=1, engine="mte"), {}),
        (puts(4 * KIB, count=1), {"small-sdma": 1, "slower-engine": 1}),
    ],
)
def test_puts(body, expected):
    advice = advised(body)
    assert {kind: one.count for kind, one in advice.items()} == expected
    for one in advice.values():
        assert "put_nbi" in linecache.getline(one.file, one.line)


def test_advice_gives_the_numbers():
    assert "b[256] on PE 1" in advised(puts(16 * KIB, offset=256))["unaligned"].summary
    assert "300 transfers" in advised(puts(16 * KIB, count=300))["no-quiet"].summary
    text = str(advised(puts(256 * KIB, count=1, engine="mte"))["slower-engine"])
    assert "256.0 KiB take 31." in text
    assert "µs (assumed) by SDMA" in text


def test_waiting_for_room_in_the_ring_is_no_quiet():
    assert "3,000 transfers" in advised(puts(512, count=3000))["no-quiet"].summary


def test_sdma_is_not_advised_where_it_cannot_write():
    assert not advised(puts(256 * KIB, count=1, engine="mte"), "a5")


@pytest.mark.parametrize("engines", [("sdma", "sdma"), ("mte", "sdma"), ("mte", "mte")])
@pytest.mark.parametrize("between", ["nothing", "a store", "another source", "a forward"])
def test_staging(engines, between):
    def body(core, world, a, b, c):
        first, second = (getattr(world, engine)(core) for engine in engines)
        first.get_nbi(b, a, 16 * KIB, pe=int(between == "a forward"))
        first.quiet()
        if between == "a store":
            core.store(b + 64, u32(7))
            core.dcci(b + 64)
            core.pipe_barrier()
        second.put_nbi(c, b + 16 * KIB * (between == "another source"), 16 * KIB, pe=1)
        second.quiet()

    summaries = [advice.summary for advice in advised(body).values()]
    assert summaries == ["bytes from a[0] on PE 0 only pass through b[0] on PE 0"] * (between == "nothing")
