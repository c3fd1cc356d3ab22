import json
import os
import subprocess
import sys

from tensorflow.compiler.xla.xla_data_pb2 import OpSharding

# A process of its own, as the number of devices is fixed when JAX starts.
SCRIPT = """
import json, sys
import jax, numpy as np, tf2xla_py as tx

devices = jax.devices()[::-1]
x = np.arange(64, dtype=np.float32)
for sharding in sys.argv[1:]:
    g = tx.Graph()
    square = g.op("Reshape", g.placeholder("x", x.shape, x.dtype), [8, 8])
    y = g.op("XlaSharding", square, sharding=bytes.fromhex(sharding))
    model = tx.translate(g, outputs={"y": y}, mesh=jax.sharding.Mesh(devices, "all"))
    try:
        shards = {shard.device: shard.data for shard in model(x)["y"].addressable_shards}
        print(json.dumps([[*shards[device].shape, int(shards[device][0, 0])] for device in devices]))
    except tx.InvalidArgumentError as error:
        print(json.dumps(str(error)))
"""


def tiled(grid, **fields):
    return OpSharding(type="OTHER", tile_assignment_dimensions=grid, **fields)


def test_each_device_of_the_mesh_gets_its_tile():
    shardings = [
        OpSharding(),
        tiled([2, 4], tile_assignment_devices=[0, 2, 4, 6, 1, 3, 5, 7]),
        tiled(
            [1, 2, 4], iota_reshape_dims=[4, 2], iota_transpose_perm=[1, 0], replicate_on_last_tile_dim=True
        ),
        tiled([8, 1], tile_assignment_devices=[0, 1, 2, 3, 7, 6, 5, 4]),
        tiled([2, 1], tile_assignment_devices=[0, 1]),
    ]
    command = [sys.executable, "-c", SCRIPT, *(each.SerializeToString().hex() for each in shardings)]
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    replicated, transposed, copied, ring, misfit = map(json.loads, printed.splitlines())
    assert replicated == [[8, 8, 0]] * 8
    assert transposed == [[4, 2, first] for first in (0, 32, 2, 34, 4, 36, 6, 38)]
    assert copied == [[8, 4, 0], [8, 4, 4]] * 4
    assert ring == [[1, 8, first] for first in range(0, 64, 8)]
    assert "grid [2, 1] does not fit an array of rank 2 on a mesh of 8 devices" in misfit
