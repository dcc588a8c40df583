"""What a run works with on this machine: a store and a device. It keeps the record of what the run used."""

import os
import platform
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import psutil
import torch

from kmem.backends import hub
from kmem.engine import devices
from kmem.engine.loading import Pretrained
from kmem.params import Hardware
from kmem.support.errors import KmemError
from kmem.support.store import Store


@dataclass
class Machine:
    store: Store
    device: str
    precision: str
    revisions: dict[str, str] = field(default_factory=dict)  # of each model that was asked for
    served: set[str] = field(default_factory=set)  # the models that servers named in the replies used
    spent: Counter[str] = field(default_factory=Counter)  # "calls" and "tokens", at endpoints

    @classmethod
    def choose(cls, store: Store, device: str = "auto", precision: str = "auto") -> "Machine":
        os.environ["USE_HUB_KERNELS"] = "NO"  # on a GPU, transformers would download unpinned code and run it
        found = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        if device == "auto":
            device = next(name for name in found if found[name])
        if not found[device]:
            raise KmemError(f"device is {device}, but PyTorch finds no such device here.")
        return cls(store, device, _fastest_precision(device) if precision == "auto" else precision)

    @classmethod
    def from_params(cls, p: Hardware) -> "Machine":
        return cls.choose(Store(p.cache()), p.device, p.precision)

    def locate(self, name: str, also: tuple[str, ...] = ()) -> Pretrained:
        model = hub.locate(name, also)
        self.revisions[model.name] = model.revision
        return model

    def memory(self) -> int:
        """The device's bytes of memory."""
        if self.device == "cuda":
            return torch.cuda.get_device_properties().total_memory
        return psutil.virtual_memory().total

    def describe(self) -> dict[str, Any]:
        name = torch.cuda.get_device_name() if self.device == "cuda" else platform.machine()
        return {"device": self.device, "name": name, "cores": os.cpu_count(), "memory_gb": round(self.memory() / 1e9)}


def _fastest_precision(device: str) -> str:
    if device == "cpu":
        return devices.cpu_precision()
    if device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return "bfloat16"
    return "float32"
