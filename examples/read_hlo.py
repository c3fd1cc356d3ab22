"""Follows one layer of the demo model from the direct translation to what the CPU really runs."""

import pathlib

import jax

import tf2xla_py as tx

model = tx.load(pathlib.Path(__file__).with_name("digits"))
feeds = {"image": jax.ShapeDtypeStruct((1, 8, 8, 1), "float32")}

for stage in ("stablehlo", "hlo", "optimized_hlo"):
    text = model.hlo(feeds, stage=stage, node="*/depthwise")
    print(f"{stage}: {len(text.splitlines())} rows of HLO for the depthwise convolution")
print(model.hlo(feeds, platform="tpu", node="*/depthwise"))
