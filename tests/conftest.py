import pytest
import standins
from hypothesis import HealthCheck, settings

from kmem.backends import hub
from kmem.backends.machine import Machine
from kmem.run import settings as parameters
from kmem.support.store import Store

settings.register_profile(
    "kmem", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("kmem")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test has an empty store of its own."""
    monkeypatch.setenv("KMEM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def machine(cache):
    return Machine.choose(Store(cache))


@pytest.fixture(scope="session")
def tiny_hub(tmp_path_factory):
    """Environment variables under which every model is tiny and random, and the Hub is out of reach."""
    return standins.make_hub(tmp_path_factory.mktemp("hub"))


@pytest.fixture
def small(tiny_hub, monkeypatch):
    """The smoke profile's parameters, on the tiny models, in this process."""
    monkeypatch.setattr(hub, "_snapshot", lambda name, _: standins.in_hub(tiny_hub, name, "tiny"))
    return parameters.resolve({"profile": "smoke", "learning_rate": 0.01, "luar_crud": "none", "luar_mud": "none"})
