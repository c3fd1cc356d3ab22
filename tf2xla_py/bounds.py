"""What a model file may make us spend."""

import dataclasses

from tf2xla_py.errors import LimitError


@dataclasses.dataclass(slots=True)
class Limits:
    """Assign to a field of `tf2xla_py.limits` to raise it."""

    max_nodes: int = 1_000_000
    """Nodes in a graph once its function calls are inlined."""
    max_depth: int = 32
    """Loops and conditionals inside one another."""
    max_bytes: int = 1 << 30
    """Bytes of one value that a file describes without holding: decompressed, repeated or folded."""

    def enforce(self, limit: str, amount: int, what: str) -> None:
        if amount > getattr(self, limit):
            raise LimitError(
                f"{what} ({amount:,}) is past the limit of {getattr(self, limit):,}. "
                f"If you trust the model, raise tf2xla_py.limits.{limit}."
            )


limits = Limits()
