"""A kernel posts a get and ends without waiting. A notify holds up another stream until the bytes are in."""

import numpy as np

from sqekit import driver

WORDS = 8192
SIZE = 4 * WORDS


def fetch(core, world, theirs, inbox):
    sdma = world.sdma(core)
    sdma.get_nbi(inbox, theirs, SIZE, pe=1 - core.pe)
    sdma.notify_record()  # one queue runs in order, so this fires after the get


def double(core, inbox, result):
    words = core.ub.view(np.int32, WORDS)
    core.copy(core.ub, inbox, SIZE)
    core.sync("MTE2_V")  # the arithmetic must follow the copy in
    core.vector(np.multiply, words, words, 2)
    core.sync("V_MTE3")  # the copy out must follow the arithmetic
    core.copy(result, core.ub, SIZE)


def main():
    inputs = np.arange(2 * WORDS, dtype=np.int32).reshape(2, WORDS)
    with driver.open("a3", pes=2) as world:
        data, inbox, result = (world.malloc(SIZE, name) for name in ("data", "inbox", "result"))
        for pe in range(2):
            data[pe].write(inputs[pe])
        world.launch(fetch, world, data, inbox, stream=0, wait=False)
        world.wait_notify(channel=0, stream=1, wait=False)
        world.launch(double, inbox, result, stream=1, wait=False)
        world.synchronize()
        for pe in range(2):
            assert np.array_equal(result[pe].array(np.int32), 2 * inputs[1 - pe])
    print("Stream 1 doubled what stream 0 had fetched from the other PE.")


if __name__ == "__main__":
    main()
