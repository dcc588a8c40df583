import pytest
from hypothesis import HealthCheck, settings

from kmem import store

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
