"""One SDMA put and its quiet, and the queue entries that they leave in the ring."""

import random

from sqekit import driver

SIZE = 1536 * 1024  # more than the 1 MiB of one SQE


def kernel(core, world, src, dst):
    sdma = world.sdma(core)
    sdma.put_nbi(dst, src, SIZE, pe=1)
    sdma.quiet()


def main():
    with driver.open("a3", pes=2) as world:
        src, dst = world.malloc(SIZE, name="src"), world.malloc(SIZE, name="dst")
        payload = random.randbytes(SIZE)
        src[0].write(payload)
        world.launch(kernel, world, src, dst, pes=[0])

        queue, place = world.machine.queue(pe=0, channel=0), world.machine.memory.place
        print(f"PE 0 puts {SIZE:,} bytes to PE 1 by SDMA, and waits for them. Its ring now holds:\n")
        for slot in range(queue.tail):
            entry = queue.entry(slot)
            source, target = place(entry.src_addr, entry.length), place(entry.dst_addr, entry.length)
            print(f"slot {slot}: {source} -> {target}\n  {bytes(entry).hex(' ', -16)}\n  {entry!r}")
        assert dst[1].read() == payload
        doorbells = world.machine.counters.doorbells
        print(f"\n{doorbells} doorbells; head {queue.head}, tail {queue.tail}. All bytes arrived; no hazard.")


if __name__ == "__main__":
    main()
