"""Rewrites docs/ops.md from the registry."""

import pathlib

import tf2xla_py as tx
from tf2xla_py.registry import KERNELS

TARGET = pathlib.Path(__file__).parents[1] / "docs" / "ops.md"
DYNAMIC = "Sized by data."
LEFT_OUT = {
    "XlaSend": "A host transfer: it needs TensorFlow's runtime at the other end.",
    "XlaRecv": "The same.",
}


def family(op):
    return KERNELS[op].function.__module__.split(".")[2]


def page():
    ops = tx.supported_ops()
    lines = [
        "# Ops",
        "",
        f"These {len(ops)} ops translate. `tools/write_ops_page.py` writes this page from the registry.",
        "Each takes the attributes and numeric types that TensorFlow does, except as noted here and under",
        "[differences](differences.md). None computes on strings.",
    ]
    for name in sorted(set(map(family, ops))):
        members = [op for op in ops if family(op) == name]
        lines += ["", f"## {name}", "", ", ".join(f"`{op}`" for op in members)]
        notes = {}
        for op in members:
            if note := f"{DYNAMIC * KERNELS[op].dynamic} {KERNELS[op].limit}".strip():
                notes.setdefault(note, []).append(f"`{op}`")
        if notes:
            lines += ["", "| Ops | Note |", "| --- | --- |"]
            lines += [f"| {', '.join(names)} | {note} |" for note, names in notes.items()]
    lines += [
        "",
        "## Ops of TensorFlow's XLA bridge that are left out",
        "",
        "| Op | Reason |",
        "| --- | --- |",
    ]
    return "\n".join([*lines, *(f"| `{op}` | {reason} |" for op, reason in LEFT_OUT.items()), ""])


if __name__ == "__main__":
    TARGET.write_text(page())
