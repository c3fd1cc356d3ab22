"""Rewrites docs/ops.md from the registry."""

import itertools
import pathlib

import tf2xla_py as tx
from tf2xla_py.registry import KERNELS

TARGET = pathlib.Path(__file__).parents[1] / "docs" / "ops.md"
LEFT_OUT = dict.fromkeys(["XlaSend", "XlaRecv"], "A host transfer, which needs TensorFlow at the other end.")

PAGE = """# Ops

These {count} ops translate. Each takes the attributes and numeric types that TensorFlow does, except as noted
here and under [differences](differences.md). `tools/write_ops_page.py` writes this page from the registry.

{everything}

## Sized by data

A graph that needs one of these is [run in part on the host](running.md#shapes-that-depend-on-values).

{dynamic}

## Limits

| Ops | Limit |
| --- | --- |
{limits}

## Ops of TensorFlow's XLA bridge that are left out

| Ops | Reason |
| --- | --- |
{left_out}
"""


def listing(ops):
    return ", ".join(f"`{op}`" for op in ops)


def rows(notes):
    texts = dict.fromkeys(filter(None, notes.values()))
    return "\n".join(f"| {listing(op for op in notes if notes[op] == text)} | {text} |" for text in texts)


def page():
    ops = tx.supported_ops()
    return PAGE.format(
        count=len(ops),
        everything="\n".join(f"- {listing(group)}" for _, group in itertools.groupby(ops, lambda op: op[0])),
        dynamic=listing(op for op in ops if KERNELS[op].dynamic),
        limits=rows({op: KERNELS[op].limit for op in ops}),
        left_out=rows(LEFT_OUT),
    )


if __name__ == "__main__":
    TARGET.write_text(page())
