"""What this machine computes on, and how the models share it."""

import ctypes
import math
import os
import platform
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from s2s.cores import Cores

Device = Literal["cpu", "cuda", "mps"]

_MOST_THREADS = 8  # the models are small: more threads only wait for one another
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")

all_cores = Cores()
"""Held for each short step that uses all of `threads()`."""


@cache
def best_device() -> Device:
    """CUDA, Apple silicon (`mps`) or the CPU. Torch is imported only where NVIDIA's driver is."""
    if sys.platform == "darwin" and platform.machine() == "arm64":
        return "mps"
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def threads() -> int:
    """How many threads a model may use: OMP_NUM_THREADS, or else the cores that this process is allowed."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(asked):
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no container, or one with no limit
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return min(cores, _MOST_THREADS)


def share_cores() -> None:
    """Make idle OpenMP threads sleep, so that the next model has the cores. Call it before importing one."""
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
