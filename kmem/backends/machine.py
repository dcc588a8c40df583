"""What a run works with on this machine: a store and a device. It keeps the record of what the run used."""

import os
import platform
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from kmem.backends import hub, memory
from kmem.engine import devices
from kmem.engine.loading import Pretrained
from kmem.params import Params
from kmem.support.errors import KmemError
from kmem.support.store import Store


@dataclass
class Machine:
    store: Store
    device: str
    precision: str
    passed_over: str = ""  # why `auto` did not take the GPU that is here
    revisions: dict[str, str] = field(default_factory=dict)  # of each model that was asked for
    served: set[str] = field(default_factory=set)  # the models that servers named in the replies used
    spent: Counter[str] = field(default_factory=Counter)  # "calls" and "tokens", at endpoints

    @classmethod
    def choose(cls, store: Store, device: str = "auto", precision: str = "auto") -> "Machine":
        os.environ["USE_HUB_KERNELS"] = "NO"  # on a GPU, transformers would download unpinned code and run it
        passed_over = ""
        if device == "auto":
            device = devices.present()[0]
            passed_over = devices.fault(device)
            if passed_over:
                device = "cpu"
        elif fault := devices.fault(device):
            raise KmemError(f"device is {device}, but {fault}. Leave `device` out to use what works.")
        if precision == "auto":
            precision = devices.fastest_precision(device)
        return cls(store, device, precision, passed_over)

    @classmethod
    def from_params(cls, p: Params) -> "Machine":
        """As `choose`, but `auto` also passes over a GPU that is too small for the run's models."""
        machine = cls.choose(Store(p.cache()), p.device, p.precision)
        if p.device == "auto" and machine.device == "cuda":  # Apple's GPU has the same memory as its CPU
            with suppress(KmemError):  # a model that cannot be had is reported by whatever needs it
                if shortage := memory.shortage(p, machine.device, machine.precision):
                    return replace(cls.choose(machine.store, "cpu", p.precision), passed_over=shortage)
        return machine

    def locate(self, name: str, also: tuple[str, ...] = ()) -> Pretrained:
        model = hub.locate(name, also)
        self.revisions[model.name] = model.revision
        return model

    def choice(self) -> str:
        said = f"Running on {self.device} ({self.describe()['name']}) in {self.precision}."
        if self.passed_over:
            said += f" The GPU is not used: {self.passed_over}."
        return said

    def describe(self) -> dict[str, Any]:
        name = torch.cuda.get_device_name() if self.device == "cuda" else platform.machine()
        gigabytes = round(devices.memory(self.device) / 1e9)
        return {"device": self.device, "name": name, "cores": os.cpu_count(), "memory_gb": gigabytes}
