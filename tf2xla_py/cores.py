"""The cores that this process may use. In a container these are often a few of the machine's."""

import os


def count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
