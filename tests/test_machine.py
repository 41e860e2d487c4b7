import ctypes
import os
import platform
import sys

import pytest

from s2s import machine


@pytest.mark.parametrize(
    ("cores", "quota", "asked", "threads"),
    [(4, "max 100000", "", 4), (64, "max 100000", "", 8), (64, "150000 100000", "", 2), (4, "", "3", 3)],
)
def test_the_thread_budget(monkeypatch, tmp_path, cores, quota, asked, threads):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(machine, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert machine.threads() == threads


@pytest.mark.parametrize(
    ("system", "processor", "device"),
    [("darwin", "arm64", "mps"), ("darwin", "x86_64", "cpu"), ("linux", "aarch64", "cpu")],
)
def test_the_device_is_found_without_torch(monkeypatch, system, processor, device):
    def no_driver(name):
        raise OSError(name)

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        patch.setattr(platform, "machine", lambda: processor)
        patch.setattr(ctypes, "CDLL", no_driver)
        patch.setitem(sys.modules, "torch", None)
        assert machine.best_device.__wrapped__() == device
