"""Whole `smoke` runs, on tiny models, that are killed, interrupted, starved of disk or run twice at once."""

import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
import whole
from servers import mock_server
from whole import KMEM, call

from kmem.params import Params

pytestmark = pytest.mark.slow

# Loaded into every process: the nth file to be written is left half written, and the fault strikes.
SABOTAGE = """
import errno, os, signal
fsync, count = os.fsync, [int(os.environ["NTH_WRITE"])]
def failing(descriptor):
    count[0] -= 1
    if count[0] > 0:
        return fsync(descriptor)
    os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
    if os.environ["FAULT"] == "kill":
        os.kill(os.getppid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
os.fsync = failing
"""


@pytest.fixture(scope="module")
def world(tiny_hub, tmp_path_factory):
    """A command whose LM2 is a mock server, with an undisturbed run's tables, calls and seconds."""
    folder, env, began = tmp_path_factory.mktemp("undisturbed"), tiny_hub | {"OMP_NUM_THREADS": "1"}, time.monotonic()
    with mock_server() as server:
        run = [*KMEM, "run", "smoke", "-p", "lm2", "a-model", "-p", "lm2_url", server.url, "-p", "run_dir", "out"]
        call(folder, *run, env=env)
        undisturbed = {"tables": whole.tables(folder / "out"), "calls": len(server.requests)}
        yield SimpleNamespace(run=run, env=env, server=server, seconds=time.monotonic() - began, **undisturbed)


def start(folder, command, env):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=folder, env=whole.environment(folder, env), start_new_session=True, **pipes)


def sabotage(folder, fault, nth):
    (folder / "sitecustomize.py").write_text(SABOTAGE)
    return {"PYTHONPATH": f"{folder}{os.pathsep}{whole.ROOT}", "FAULT": fault, "NTH_WRITE": str(nth)}


def assert_recovers(folder, world, env):
    """Stored replies are stages, so none of them is paid for again either."""
    finished = whole.stages(folder)
    call(folder, *world.run, env=env)
    assert whole.tables(folder / "out") == world.tables
    assert finished.items() <= whole.stages(folder).items()


def test_ctrl_c_then_a_full_disk_then_truncated_files(world, tmp_path):
    process = start(tmp_path, world.run, world.env)
    next(line for line in process.stdout if "03_em" in line)
    time.sleep(6)
    os.killpg(process.pid, signal.SIGINT)
    said = process.communicate(timeout=60)[0]
    assert process.returncode == 130 and "rerun resumes" in said and "Traceback" not in said, said

    said = call(tmp_path, *world.run, env=world.env | sabotage(tmp_path, "full", 60), fails=True)
    assert "No space left on device" in said and "Traceback" not in said
    for path in random.Random(0).sample(sorted(tmp_path.glob("runs/.cache/*.*/*.[js]*")), 20):
        path.write_bytes(path.read_bytes()[:20])
    call(tmp_path, *world.run, env=world.env)
    assert whole.tables(tmp_path / "out") == world.tables


def test_two_runs_at_once_on_one_cache(world, tmp_path):
    before = len(world.server.requests)
    both = [start(tmp_path, [*world.run[:-1], name], world.env) for name in ("out", "other")]
    next(line for line in both[0].stdout if "01_data" in line)
    assert "Another run is writing" in call(tmp_path, *world.run, env=world.env, fails=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(subprocess.Popen.communicate, both))
    assert whole.tables(tmp_path / "out") == whole.tables(tmp_path / "other") == world.tables
    assert len(world.server.requests) - before == world.calls


def test_an_endpoint_that_dies_midway_costs_no_second_call(world, tmp_path, monkeypatch):
    server, last = world.server, len(world.server.requests) + 20
    with monkeypatch.context() as patch:
        patch.setattr(server, "answer", lambda _: "hang up" if len(server.requests) > last else None)
        said = call(tmp_path, *world.run, env=world.env, fails=True)
    assert "does not answer" in said and "Traceback" not in said
    stored, before = len(list(tmp_path.glob("runs/.cache/reply/" + "?" * 32 + ".json"))), len(server.requests)
    assert_recovers(tmp_path, world, world.env)
    assert stored > 10 and len(server.requests) - before == world.calls - stored - 1  # one is the first check


def test_twenty_kills(world, tmp_path):
    """Each on an empty cache: fifteen at a random moment, and five in the middle of a write."""

    def trial(n):
        (folder := tmp_path / str(n)).mkdir()
        rng, env = random.Random(n), world.env | {"KMEM_LM2_KEY": f"the-key-of-trial-{n}"}
        if n % 4 == 0:
            process = start(folder, world.run, env | sabotage(folder, "kill", rng.randint(3, 200)))
        else:
            process = start(folder, world.run, env)
            time.sleep(rng.uniform(0.02, 0.85) * world.seconds)
            for victim in [parent := psutil.Process(process.pid), *parent.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    victim.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        finished = len(whole.stages(folder))
        assert_recovers(folder, world, env)
        again = sum(request.key == env["KMEM_LM2_KEY"] for request in world.server.requests) - world.calls
        assert 0 <= again <= Params().concurrency  # only those in flight at the kill
        print(f"kill {n + 1}: {finished} stages were finished, and {again} calls were in flight", flush=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(trial, range(20)))
