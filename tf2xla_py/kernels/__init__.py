"""A package for each family of ops, a plain function for each op. Importing this registers them all."""

import importlib
import pkgutil

from tf2xla_py.registry.kernel import BUILT_IN, KERNELS
from tf2xla_py.translator.control import branches, loops  # noqa: F401

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
BUILT_IN.update(KERNELS)
