"""Prefetch the next tile into L2 while this one is summed, on both queue generations."""

import numpy as np

from sqekit import driver

TILES, WORDS = 4, 16384
TILE = 4 * WORDS


def sum_tiles(core, world, table, sums):
    sdma = world.sdma(core)
    words, totals = core.ub.view(np.int32, WORDS), core.ub.view(np.int32, TILES, TILE)
    for tile in range(TILES):
        if tile + 1 < TILES:
            sdma.cmo_nbi(table + TILE * (tile + 1), TILE, "prefetch")  # a hint, so nothing waits for it
        core.sync("V_MTE2")  # the previous tile must have been summed
        core.copy(core.ub, table + TILE * tile, TILE)
        core.sync("MTE2_V")  # the sum must follow the copy in
        core.vector(np.sum, totals[tile : tile + 1], words)
    core.sync("V_MTE3")  # the copy out must follow the last sum
    core.copy(sums, core.ub + TILE, 4 * TILES)


def main():
    tiles = np.random.default_rng(0).integers(1000, size=(TILES, WORDS), dtype=np.int32)
    for profile in ("a3", "950"):
        with driver.open(profile, pes=1) as world:
            table, sums = world.malloc(tiles.nbytes, name="table"), world.malloc(4 * TILES, name="sums")
            table[0].write(tiles)
            world.launch(sum_tiles, world, table, sums)
            assert np.array_equal(sums[0].array(np.int32), tiles.sum(axis=1))
            print(f"{profile}: {world.machine.queue(pe=0, channel=0).entry(0)!r}")


if __name__ == "__main__":
    main()
