"""Makes NumPy take denormals for zero, as TensorFlow and XLA do, by the same flags of the processor."""

import ctypes
import platform
import sys

import numpy as np

_Environment = ctypes.c_uint32 * 16
"""C's `fenv_t`, with room to spare."""

# The word of the environment that holds the flags: FTZ and DAZ in x86's MXCSR, FZ in Arm's FPCR.
_WORD, _FLAGS = {
    ("linux", "x86_64"): (7, 0x8040),
    ("darwin", "x86_64"): (1, 0x8040),
    ("linux", "aarch64"): (0, 1 << 24),
    ("darwin", "arm64"): (2, 1 << 24),
}.get((sys.platform, platform.machine()), (0, 0))

CAN_FLUSH = bool(_FLAGS)
"""Elsewhere, floats are left to XLA."""

_libc = ctypes.PyDLL(None) if CAN_FLUSH else None
for _type in np.float32, np.float64:  # NumPy works out the smallest denormal on first use, and keeps it.
    np.finfo(_type)


class xla_arithmetic:
    """A scope in which this thread flushes denormals, and NumPy does not warn of overflow or NaN."""

    __slots__ = ("_before", "_quiet")
    _flags = _FLAGS

    def __enter__(self) -> None:
        self._quiet, self._before = np.errstate(all="ignore"), _Environment()
        self._quiet.__enter__()
        if _libc:
            _libc.fegetenv(self._before)
            if self._before[_WORD] & _FLAGS == self._flags:
                return
            wanted = _Environment.from_buffer_copy(self._before)
            wanted[_WORD] = wanted[_WORD] & ~_FLAGS | self._flags
            _libc.fesetenv(wanted)

    def __exit__(self, *_: object) -> None:
        if _libc and self._before[_WORD] & _FLAGS != self._flags:
            _libc.fesetenv(self._before)
        self._quiet.__exit__(None, None, None)


class keeping_denormals(xla_arithmetic):
    """The same without flushing, for numbers that are read from text or written as text."""

    __slots__ = ()
    _flags = 0
