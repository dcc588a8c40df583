"""What the processor is fast at, and handing memory back."""

import ctypes
import gc
import platform

import psutil
import torch

HOARD_BYTES = 4 << 30  # past this, freed pages are handed back between jobs


def cpu_precision() -> str:
    """Without instructions for it, bfloat16 is far slower than float32."""
    return "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"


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
