"""A put and its signal, with and without the quiet between them.

sqe-fuzz run examples/fuzz_handshake.py:forgets_quiet
sqe-fuzz mutate examples/fuzz_handshake.py:correct
"""

from sqekit import driver

PAYLOAD = bytes(range(256)) * 4


def handshake(quiet):
    with driver.open("a3", pes=2) as world:
        src, dst = world.malloc(len(PAYLOAD), name="src"), world.malloc(len(PAYLOAD), name="dst")
        ready = world.malloc(4, name="ready", zero=True)
        src[0].write(PAYLOAD)

        def kernel(core):
            shmem = world.shmem(core)
            if core.pe == 0:
                sdma = world.sdma(core)
                sdma.put_nbi(dst, src, len(PAYLOAD), pe=1)
                if quiet:
                    sdma.quiet()
                shmem.signal(ready, 1, pe=1)
            else:
                shmem.wait(ready, "==", 1)
                core.copy(core.ub, dst, len(PAYLOAD))
                core.sync("MTE2_V")  # a leftover: no vector operation follows
                core.sync("MTE2_S")
                assert core.load(core.ub, len(PAYLOAD)) == PAYLOAD

        world.launch(kernel)


def correct():
    handshake(quiet=True)


def forgets_quiet():
    handshake(quiet=False)
