import pytest
import standins
from hypothesis import HealthCheck, settings

from kmem import params
from kmem.backends import hub
from kmem.support import store

settings.register_profile(
    "kmem", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("kmem")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test has an empty store of its own."""
    monkeypatch.setattr(store, "root", tmp_path / "cache")
    monkeypatch.setattr(store, "used", {})
    monkeypatch.setattr(store, "computed", [])
    monkeypatch.setenv("KMEM_CACHE_DIR", str(store.root))
    return store.root


@pytest.fixture(scope="session")
def tiny_hub(tmp_path_factory):
    """Environment variables under which every model is tiny and random, and the Hub is out of reach."""
    return standins.make_hub(tmp_path_factory.mktemp("hub"))


@pytest.fixture
def small(tiny_hub, monkeypatch):
    """The smoke profile's parameters, on the tiny models, in this process."""
    monkeypatch.setattr(hub, "_snapshot", lambda name, _: standins.in_hub(tiny_hub, name, "tiny"))
    return params.resolve({"profile": "smoke", "learning_rate": 0.01, "luar_crud": "none", "luar_mud": "none"})
