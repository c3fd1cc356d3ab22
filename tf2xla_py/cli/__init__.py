"""The `tf2xla` command. Nothing imports JAX until the flags are read, so `--help` answers at once."""

import os
import signal
import sys
from collections.abc import Sequence

from tf2xla_py.cli import flags, process, terminal
from tf2xla_py.errors import Error


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    args = flags.parser().parse_args(argv)
    try:
        if "jax" not in sys.modules:  # Otherwise the process is another program's.
            process.set_up(keeps_programs=args.command in ("run", "verify"))
        from tf2xla_py.cli import commands

        status = commands.execute(args)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has all that it wants. Python would complain once more when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + 13  # As if by SIGPIPE, which Windows does not name.
    except KeyboardInterrupt:
        terminal.note("interrupted")
        return 128 + signal.SIGINT
    except (Error, OSError) as error:
        terminal.note(f"error: {terminal.explain(error)}")
    except MemoryError as error:
        terminal.note(f"error: out of memory. {error}")
    return 1
