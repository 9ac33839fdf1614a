"""All-gather over SDMA: every PE ends up with every PE's shard, and sums them on the device."""

import numpy as np

from sqekit import driver

PES, WORDS = 4, 4096
SHARD = 4 * WORDS


def all_gather(core, world, shard, gathered):
    """Core i serves PE i, on channel i."""
    sdma = world.sdma(core)
    sdma.put_nbi(gathered + SHARD * core.pe, shard, SHARD, pe=core.index)
    sdma.quiet()  # a barrier drains no queue
    world.shmem(core).barrier_all()  # every other PE's shard has arrived too


def gather_and_sum(core, world, shard, gathered, total):
    all_gather(core, world, shard, gathered)
    if core.index == 0:
        shards, sums = core.ub.view(np.int32, (PES, WORDS)), core.ub.view(np.int32, WORDS, PES * SHARD)
        core.copy(core.ub, gathered, PES * SHARD)
        core.sync("MTE2_V")  # the sum must follow the copy in
        core.vector(np.add.reduce, sums, shards)
        core.sync("V_MTE3")  # the copy out must follow the sum
        core.copy(total, core.ub + PES * SHARD, SHARD)


def main():
    shards = np.random.default_rng(0).integers(1000, size=(PES, WORDS), dtype=np.int32)
    with driver.open("a3", pes=PES) as world:
        shard, total = world.malloc(SHARD, name="shard"), world.malloc(SHARD, name="total")
        gathered = world.malloc(PES * SHARD, name="gathered")
        for pe in range(PES):
            shard[pe].write(shards[pe])
        world.launch(gather_and_sum, world, shard, gathered, total, cores=PES)
        for pe in range(PES):
            assert gathered[pe].read() == shards.tobytes()
            assert np.array_equal(total[pe].array(np.int32), shards.sum(axis=0))
    print(f"Each of {PES} PEs holds all {PES} shards, and their sum.")


if __name__ == "__main__":
    main()
