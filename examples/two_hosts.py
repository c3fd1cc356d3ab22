"""Data-parallel inference and one fine-tuning step, in two `jax.distributed` processes on this machine.

Run it with no arguments; it starts the two processes. On real hosts, each would call `work` by itself.
"""

import pathlib
import socket
import subprocess
import sys

import glyphs
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import tf2xla_py as tx

BATCH = 16


def work() -> str:
    mesh = jax.make_mesh((jax.device_count(),), ("batch",))
    model = tx.load(pathlib.Path(__file__).with_name("digits"), mesh=mesh)

    def from_every_host(array):
        mine = np.split(array, jax.process_count())[jax.process_index()]
        return jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec("batch")), mine)

    images, digits = glyphs.draw(BATCH)
    images, labels = (
        from_every_host(images.swapaxes(1, 2)),
        from_every_host(np.eye(10, dtype=np.float32)[digits]),
    )

    def loss(weights, images, labels):
        return ((model.apply(weights, images)[0]["probabilities"] - labels) ** 2).sum() / BATCH

    @jax.jit
    def step(weights, images, labels):
        return jax.tree.map(lambda w, g: w - 0.01 * g, weights, jax.grad(loss)(weights, images, labels))

    with jax.set_mesh(mesh):
        before = model(images)["probabilities"]
        model.variables = step(model.variables, images, labels)
        after = model(images)["probabilities"]
        errors = [float(jnp.square(y - labels).sum() / BATCH) for y in (before, after)]
    rows = len(after.addressable_shards[0].data)
    return f"{rows} rows on a device; loss {errors[0]:.6f}, and after a step {errors[1]:.6f}"


def launch() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    commands = [[sys.executable, __file__, address, str(index)] for index in range(2)]
    processes = [subprocess.Popen(command) for command in commands]
    sys.exit(max(abs(process.wait()) for process in processes))


if __name__ == "__main__":
    if len(sys.argv) == 1:
        launch()
    address, index = sys.argv[1:]
    jax.distributed.initialize(address, 2, int(index), coordinator_bind_address=address)
    print(f"process {index}: {work()}\n", end="")
