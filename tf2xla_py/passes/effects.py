"""Which nodes matter though nothing reads them."""

from tf2xla_py.graph import Node
from tf2xla_py.registry import KERNELS, schema_of

# These have no kernel to say that they only read. A model whose `inputs` lie past them still waits for them.
_READS_WITHOUT_KERNELS = {
    op + version for op in ("HashTable", "LookupTableFind", "LookupTableSize") for version in ("", "V2")
} | {"RandomCrop", "Timestamp"}


def changes_state(node: Node) -> bool:
    """Whether the op itself may change what another node sees, whatever its functions do."""
    if (schema := schema_of(node.op)) is None:
        return True
    read_only = KERNELS[node.op].read_only if node.op in KERNELS else node.op in _READS_WITHOUT_KERNELS
    return not read_only and (schema.stateful or any(arg.is_ref for arg in schema.inputs))
