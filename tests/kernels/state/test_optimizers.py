import re

import numpy as np

import tf2xla_py as tx
from oracle import compare, floats, graph, ints, op, raw, variable
from tf2xla_py.registry import schema_of

OPS = [name for name in tx.supported_ops() if re.match("(Resource)?(Sparse)?Apply", name)]
FLAGS = {"use_nesterov": True, "update_slots": False, "multiply_linear_by_lr": True}


def inputs_of(name, dtype=np.float32, **given):
    """Scalars are constants, and the rest is fed."""
    special = {
        "grad": floats(4, 3, dtype=dtype),
        "delta": floats(4, 3, dtype=dtype),
        "indices": ints([3, 0, 2, 1] if name.endswith(("Adagrad", "AdagradV2")) else [3, 0, 3, 3]),
        "global_step": 2,
        "lr_power": -0.7,
    }
    inputs = []
    for seed, arg in enumerate(schema_of(name).inputs):
        if arg.is_ref or arg.dtype == "resource":
            low, high = {"var": (-1, 1), "linear": (-1, 1), "mg": (-0.3, 0.3)}.get(arg.name, (0.5, 1))
            value = variable(floats(4, 3, dtype=dtype, low=low, high=high, seed=seed), arg.is_ref)
        else:
            value = special.get(arg.name, 0.9 - 0.08 * seed)
        inputs.append(given.get(arg.name, value))
    return inputs


def together(label, names, flags=(), **given):
    """One graph for many ops, as each graph costs a compile."""

    def steps(*all_inputs):
        return [
            raw(name, *inputs, **{flag: FLAGS[flag] for flag in flags if flag in schema_of(name).attrs})
            for name, inputs in zip(names, all_inputs)
        ]

    return graph(label, steps, *(inputs_of(name, **given) for name in names))


def refusal(name, message, **given):
    return op(name, *inputs_of(name, **given)).refused(message)


on_resources = [name for name in OPS if name.startswith("Resource")]

CASES = [
    together("resources", on_resources),
    together("references", [name for name in OPS if name not in on_resources]),
    together("flags", [name for name in on_resources if FLAGS.keys() & schema_of(name).attrs], FLAGS),
    together("no l1", [name for name in OPS if re.match("Apply(Prox|Ftrl|AdagradDA)", name)], l1=0.0),
    refusal("ResourceApplyAdam", r"lr must be a scalar, got shape \(2,\)", lr=floats(2)),
    refusal("ApplyMomentum", r"shape \(4, 3\), but .* \(3,\)", grad=floats(3)),
    refusal("ResourceSparseApplyFtrl", "lr must be positive", lr=np.float32(0)),
    refusal("ResourceApplyProximalAdagrad", "l2 must not be negative", l2=np.float32(-1)),
    refusal("ResourceSparseApplyMomentum", r"not in \[0, 4\)", indices=ints([0, 1, 4, 2])),
    refusal("SparseApplyAdagrad", r"grad must have shape \(2, 3\)", indices=ints([0, 1])),
]

test_against_tensorflow = compare(CASES)
