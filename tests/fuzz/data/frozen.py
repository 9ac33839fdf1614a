"""The test behind the frozen samples beside it. A campaign file holds its digest, so leave it as it is."""

from sqekit.device_model import Machine


def overtakes():
    order = []
    with Machine("a3") as machine:
        counter = machine.malloc(4, zero=True)

        def kernel(core):
            core.atomic_add(counter, 1)
            order.append(core.index)

        machine.launch(kernel, cores=2)
    first = order[0]

    assert first == 0, "core 1 came first"
