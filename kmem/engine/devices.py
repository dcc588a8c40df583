"""Which devices work, what they are fast at, and how much memory they have."""

import ctypes
import gc
import platform
import re
import warnings

import psutil
import torch

HOARD_BYTES = 4 << 30  # past this, freed pages are handed back between jobs
CACHE_BYTES = {"cpu": 640 << 20, "mps": 2 << 30, "cuda": 12 << 30}  # the most for generation's keys and values
PROMPT_TOKENS = 2048  # that generation reads in one forward pass


def present() -> list[str]:
    """The devices that PyTorch finds, best first."""
    found = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    return [device for device in found if found[device]]


def fault(device: str) -> str:
    """Why a device cannot be used, or nothing if it can. No kernel is run, so this takes none of its memory."""
    if device not in present():
        return "PyTorch finds no such device here"
    if device != "cuda" or torch.version.hip:
        return ""
    try:
        with warnings.catch_warnings(action="ignore"):  # PyTorch would say the same at length, in every notebook
            major, minor = torch.cuda.get_device_capability()
    except RuntimeError as error:
        return f"CUDA does not start ({' '.join(str(error).split())[:200]})"
    builds = " ".join(torch.cuda.get_arch_list())
    for kind, number in re.findall(r"(sm|compute)_(\d+)", builds):
        built_for = divmod(int(number), 10)
        # A binary runs on later cards of its own generation. PTX, or `compute`, runs on all later cards.
        if built_for <= (major, minor) and (kind == "compute" or built_for[0] == major):
            return ""
    return f"the {torch.cuda.get_device_name()} is sm_{major}{minor}, and this PyTorch was built for {builds}"


def memory(device: str) -> int:
    """All of the device's bytes, free or not, so that every process of a run finds the same."""
    if device == "cuda":
        return torch.cuda.get_device_properties().total_memory
    return psutil.virtual_memory().total


def cache_bytes(device: str) -> int:
    """Room for generation's keys and values. On a GPU it is half of what the loaded models leave, at the most."""
    if device != "cuda":
        return CACHE_BYTES[device]
    spare = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return min(CACHE_BYTES[device], spare // 2)


def cpu_precision() -> str:
    """Without instructions for it, bfloat16 is far slower than float32."""
    return "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"


def fastest_precision(device: str) -> str:
    if device == "cpu":
        return cpu_precision()
    if device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return "bfloat16"
    return "float32"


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
