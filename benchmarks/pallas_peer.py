"""Remote copies between two devices in JAX Pallas's TPU interpret mode, with race detection on."""

import os

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import jax
import numpy as np
from jax._src.pallas.mosaic.interpret import interpret_pallas_call as interpreter
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.sharding import NamedSharding, PartitionSpec

BLOCK = (1, 16)  # int32, so 64 bytes


def remote_copies(count, mode):
    """A call in which each device copies a block to `count` slots of its peer, and waits for each."""

    def kernel(src, dst, sent, received):
        peer = 1 - jax.lax.axis_index("x")

        def step(slot, _):
            copy = pltpu.make_async_remote_copy(
                src, dst.at[slot], sent, received, device_id=(peer,), device_id_type=pl.DeviceIdType.MESH
            )
            copy.start()
            copy.wait()

        jax.lax.fori_loop(0, count, step, None)

    on_one = pl.pallas_call(
        kernel,
        out_shape=jax.ShapeDtypeStruct((count, *BLOCK), np.int32),
        in_specs=[pl.BlockSpec(memory_space=pl.ANY)],
        out_specs=pl.BlockSpec(memory_space=pl.ANY),
        scratch_shapes=[pltpu.SemaphoreType.DMA] * 2,
        interpret=pltpu.InterpretParams(detect_races=True, dma_execution_mode=mode),
    )
    mesh, spread = jax.sharding.Mesh(np.array(jax.devices()), ("x",)), PartitionSpec("x")
    on_both = jax.jit(jax.shard_map(on_one, mesh=mesh, in_specs=spread, out_specs=spread, check_vma=False))
    blocks = np.arange(2 * BLOCK[1], dtype=np.int32).reshape(2, *BLOCK)
    sources = jax.device_put(blocks.reshape(2, -1), NamedSharding(mesh, spread))

    def call():
        assert np.array_equal(on_both(sources), np.repeat(blocks[::-1], count, axis=0))
        assert not interpreter.races.races_found

    call()  # compiles
    return call
