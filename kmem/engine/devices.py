"""Choosing the device and the precision, and handing memory back."""

import ctypes
import gc
import os
import platform
from typing import Any

import psutil
import torch

from kmem.support.errors import KmemError

HOARD_BYTES = 4 << 30  # past this, freed pages are handed back between jobs

wanted = "auto"  # kmem.start sets it from the `device` parameter


def device() -> torch.device:
    found = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if wanted != "auto" and not found[wanted]:
        raise KmemError(f"device is {wanted}, but PyTorch finds no such device here.")
    return torch.device(next(name for name, there in found.items() if there and wanted in ("auto", name)))


def cpu_precision() -> str:
    """Without instructions for it, bfloat16 is far slower than float32."""
    return "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"


def precision(setting: str) -> str:
    if setting != "auto":
        return setting
    if device().type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    return cpu_precision() if device().type == "cpu" else "float32"


def memory() -> int:
    """The device's bytes of memory."""
    on_gpu = device().type == "cuda"
    return torch.cuda.get_device_properties().total_memory if on_gpu else psutil.virtual_memory().total


def describe() -> dict[str, Any]:
    on_gpu = device().type == "cuda"
    name = torch.cuda.get_device_name() if on_gpu else platform.machine()
    return {"device": device().type, "name": name, "cores": os.cpu_count(), "memory_gb": round(memory() / 1e9)}


def release() -> None:
    """Return the memory of models that are no longer referred to."""
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()


def reuse_pages() -> None:
    """Have glibc reuse large freed buffers. By default each is unmapped and faulted in again."""
    if platform.libc_ver()[0] == "glibc":
        libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 2**31 - 1)
        if psutil.Process().memory_info().rss > HOARD_BYTES:
            gc.collect()
            libc.malloc_trim(0)
