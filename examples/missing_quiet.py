"""Broken on purpose: the signal can overtake the put. Run it to see the report."""

import sys

from sqekit import driver
from sqekit.device_model import Hazard


def kernel(core, world, src, dst, flag):
    sdma, shmem = world.sdma(core), world.shmem(core)
    if core.pe == 0:
        sdma.put_nbi(dst, src, 4096, pe=1)
        shmem.signal(flag, 1, pe=1)
        sdma.quiet()  # one line too late
    else:
        shmem.wait(flag, "==", 1)
        core.copy(core.ub, dst, 4096)


def main():
    with driver.open("a3", pes=2) as world:
        src, dst = world.malloc(4096, name="src"), world.malloc(4096, name="dst")
        src[0].write(b"\x07" * 4096)
        world.launch(kernel, world, src, dst, world.malloc(4, name="flag", zero=True))


if __name__ == "__main__":
    try:
        main()
    except Hazard as hazard:
        sys.exit(str(hazard))
