"""An all-gather in Ascend C on the model, and a twin that forgets to flush its SQEs.

python examples/native/all_gather.py
sqe-fuzz run examples/native/all_gather.py:test_all_gather
sqe-fuzz mutate examples/native/all_gather.py:test_all_gather
"""

import functools
import random
from pathlib import Path

from sqekit import driver
from sqekit.device_model import Hazard
from sqekit.driver import native

SOURCE = Path(__file__).with_name("all_gather.cpp")


@functools.cache
def kernels(broken):
    return native.build(SOURCE, defines={"FORGET_THE_FLUSH": 1} if broken else {})


def all_gather(broken=False, pes=3, cores=2, size=3000):
    with driver.open("a3", pes=pes) as world:
        mine, gathered = world.malloc(size, "mine"), world.malloc(size * pes, "gathered")
        for call in range(2):
            parts = [random.Random(call * pes + pe).randbytes(size) for pe in range(pes)]
            for buffer, part in zip(mine, parts, strict=True):
                buffer.write(part)
            world.launch(kernels(broken).all_gather, gathered, mine, size, cores=cores)
            assert [buffer.read() for buffer in gathered] == [b"".join(parts)] * pes


def test_all_gather():
    all_gather()


def broken_twin():
    all_gather(broken=True)


if __name__ == "__main__":
    test_all_gather()
    print("The all-gather is bit-exact and clean. Its twin is not:\n")
    try:
        broken_twin()
    except Hazard as hazard:
        print(hazard.findings[0])
