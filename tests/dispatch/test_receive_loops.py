"""What the two receive loops cost, and that each of their steps is needed."""

from collections import Counter

import numpy as np
import pytest
from moe_cases import check_dispatch, make_call, open_group

from sqekit import dispatch
from sqekit.device_model import Core, Hazard
from sqekit.dispatch import calls, ready, receiving

LOOPS = pytest.mark.parametrize("receive", ["batched", "per_fragment"])


def own_fragments(fragments, records, weighted=False):
    """Rank 0 sends only to itself, and one core both sends and receives, so all data is already there."""
    shape = {"batch": records, "hidden": 7168, "top_k": fragments, "experts": 16, "weighted": weighted}
    call = make_call(**shape, quant_mode=2, x_active_mask=[None, np.zeros(records, bool)])
    call["expert_ids"][0] = np.tile(np.arange(fragments), (records, 1))
    return call, 1 if records <= 32 else 2


@pytest.mark.parametrize(
    ("shape", "per_fragment", "batched"),
    [
        ((8, 1), (8, 40, 38), (1, 40, 4)),
        ((8, 1, True), (8, 56, 54), (1, 56, 20)),
        ((8, 6), (8, 40, 38), (4, 50, 18)),
        ((1, 40), (3, 15, 13), (3, 15, 13)),
    ],
)
def test_polls_dmas_and_events(shape, per_fragment, batched):
    call, cores = own_fragments(*shape)
    for receive, expected in (("per_fragment", per_fragment), ("batched", batched)):
        counters = check_dispatch(call, receive=receive, cores=cores).receive
        assert (counters.polls, counters.dmas, counters.events) == expected
        assert counters.vectors == counters.polls


@LOOPS
@pytest.mark.parametrize("seed", range(3))
def test_events_follow_the_formula_when_polls_fail_too(receive, seed):
    call = make_call(ranks=3, batch=20, hidden=7168, experts=12)
    call["expert_ids"] = [ids % 2 * 2 + [0, 1] for ids in call["expert_ids"]]  # one core receives everything
    stats = check_dispatch(call, receive=receive, cores=1, seed=seed)
    assert stats.receive.events == 2 * stats.receive.polls + 3 * stats.batches - 2


@LOOPS
@pytest.mark.parametrize("batches", [1, 2, 3, 4, 7])
def test_buffer_events_balance(monkeypatch, receive, batches):
    uses, run, take = Counter(), receiving.Receiver.run, receiving.Receiver.take
    places = ["sending"]

    def within(place, method):
        def wrapped(*arguments):
            places.append(place)
            result = method(*arguments)
            places.pop()
            return result

        return wrapped

    def counted(verb, method):
        def wrapped(core, event, id=0):
            uses[verb, event, places[-1] if core.pe == core.index == 0 else "elsewhere"] += 1
            method(core, event, id)

        return wrapped

    monkeypatch.setattr(receiving.Receiver, "run", within("ending", run))
    monkeypatch.setattr(receiving.Receiver, "take", within("loop", take))
    monkeypatch.setattr(Core, "set_flag", counted("set", Core.set_flag))
    monkeypatch.setattr(Core, "wait_flag", counted("wait", Core.wait_flag))
    call, cores = own_fragments(1, 15 * batches)
    assert check_dispatch(call, receive=receive, cores=cores).batches == batches
    assert (uses["set", "MTE3_V", "loop"], uses["set", "MTE3_V", "ending"]) == (batches, 0)
    assert (uses["wait", "MTE3_V", "loop"], uses["wait", "MTE3_V", "ending"]) == (
        max(batches - 2, 0),
        min(batches, 2),
    )


def outcome(seed, *, check, calls=1, **options):
    """The fate of queued calls with new data and routing: "right", "wrong", or the first finding's kind."""
    shape = {"ranks": 3, "batch": 33, "hidden": 4096, "experts": 6, "weighted": True} | options
    made = [make_call(100 * seed + index, **shape) for index in range(calls)]
    try:
        with open_group(made[0], seed=seed, check=check, cores=3) as group:
            queued = [group.queue_dispatch(**call) for call in made]
            for pending, call in zip(queued, made, strict=True):
                if dispatch.differences(pending.result(), dispatch.reference.dispatch(**call)):
                    return "wrong"
    except Hazard as hazard:
        return hazard.findings[0].kind
    return "right"


def remove_sync(monkeypatch, method, event):
    """Skips one event within one method of the receivers."""
    original, sync, inside = getattr(receiving.Receiver, method), Core.sync, set()

    def marked(self, *arguments):
        inside.add(self.core)
        result = original(self, *arguments)
        inside.discard(self.core)
        return result

    def skipping(core, name, id=0):
        if name != event or core not in inside:
            sync(core, name, id)

    monkeypatch.setattr(receiving.Receiver, method, marked)
    monkeypatch.setattr(Core, "sync", skipping)


@LOOPS
@pytest.mark.parametrize("check", [False, True])
def test_the_correct_kernel_passes_on_every_seed(receive, check):
    assert {outcome(seed, check=check, receive=receive) for seed in range(10)} == {"right"}


@LOOPS
@pytest.mark.parametrize(
    ("method", "event"),
    [
        ("run", "MTE2_V"),
        ("run", "V_S"),
        ("take", "V_MTE2"),
        ("take", "MTE2_MTE3"),
        ("copy_out_weights", "MTE3_MTE2"),
        ("copy_out_weights", "MTE2_MTE3"),
        ("clear_flags", "V_MTE3"),
    ],
)
def test_each_receive_side_event_is_needed(monkeypatch, receive, method, event):
    remove_sync(monkeypatch, method, event)
    # With weights, their MTE3_MTE2 also orders the next batch's loads, which hides a missing V_MTE2.
    found = outcome(0, check=True, receive=receive, weighted=method == "copy_out_weights")
    assert found in ("race", "uninitialized")


@pytest.mark.parametrize(("method", "event"), [("take", "MTE2_MTE3"), ("copy_out_weights", "MTE3_MTE2")])
def test_a_removed_event_gives_wrong_data_without_the_checker(monkeypatch, method, event):
    remove_sync(monkeypatch, method, event)
    assert any(outcome(seed, check=False) in ("wrong", "hang") for seed in range(10))


def test_testing_only_a_first_flag_is_caught(monkeypatch):
    def first_flags_only(self, bitmap, claimed, records):
        return all(ready.all_ready(bitmap, (claimed + record) * self.blocks, 1) for record in range(records))

    monkeypatch.setattr(receiving.BatchedReceiver, "is_ready", first_flags_only)
    assert any(outcome(seed, check=True, batch=4) == "race" for seed in range(200))


def test_reading_the_bitmap_as_a_byte_per_float_is_caught(monkeypatch):
    def byte_per_float(self, bitmap, claimed, records):
        first, flags = 8 * claimed * self.blocks, range(0, 8 * records * self.blocks, 8)
        return all(bitmap[byte // 8] & 1 for flag in flags if (byte := first + flag) < 8 * len(bitmap))

    monkeypatch.setattr(receiving.BatchedReceiver, "is_ready", byte_per_float)
    assert any(outcome(seed, check=True) != "right" for seed in range(10))


def test_flags_left_set_are_caught_two_calls_later(monkeypatch):
    monkeypatch.setattr(receiving.Receiver, "clear_fragment", lambda *arguments: None)
    assert outcome(0, check=True, calls=2) == "right"
    assert any(outcome(seed, check=True, calls=3) == "race" for seed in range(10))


def test_a_single_window_half_is_caught(monkeypatch):
    monkeypatch.setattr(calls, "toggle_state", lambda core, status: 0)
    assert any(outcome(seed, check=True, calls=3, batch=4) != "right" for seed in range(20))
