"""`python -m tf2xla_py` is the `tf2xla` command."""

import sys

from tf2xla_py.cli import main

if __name__ == "__main__":
    sys.exit(main())
