"""Whole `smoke` runs, on tiny models, that are killed, interrupted, starved of disk or run twice at once."""

import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
import whole
from servers import mock_server
from whole import KMEM, call

pytestmark = pytest.mark.slow
RUN = [*KMEM, "run", "smoke", "-p", "run_dir", "out"]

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
    """The environment, and an undisturbed run's tables and seconds."""
    folder, env, began = (
        tmp_path_factory.mktemp("undisturbed"),
        tiny_hub | {"OMP_NUM_THREADS": "1"},
        time.monotonic(),
    )
    call(folder, *RUN, env=env)
    return env, whole.tables(folder / "out"), time.monotonic() - began


def start(folder, env, command=RUN):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(
        command, cwd=folder, env=whole.environment(folder, env), start_new_session=True, **pipes
    )


def sabotage(folder, fault, nth):
    (folder / "sitecustomize.py").write_text(SABOTAGE)
    return {"PYTHONPATH": str(folder), "FAULT": fault, "NTH_WRITE": str(nth)}


def assert_recovers(folder, world):
    finished = whole.stages(folder)
    call(folder, *RUN, env=world[0])
    assert whole.tables(folder / "out") == world[1]
    assert finished.items() <= whole.stages(folder).items()


def test_twenty_kills(world, tmp_path):
    """Each on an empty cache: fifteen at a random moment, and five in the middle of a write."""

    def trial(n):
        (folder := tmp_path / str(n)).mkdir()
        rng = random.Random(n)
        if n % 4 == 0:
            process = start(folder, world[0] | sabotage(folder, "kill", rng.randint(3, 200)))
        else:
            process = start(folder, world[0])
            time.sleep(rng.uniform(0.02, 0.95) * world[2])
            for victim in [parent := psutil.Process(process.pid), *parent.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    victim.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        assert_recovers(folder, world)
        print(f"kill {n + 1} survived", flush=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(trial, range(20)))


def test_ctrl_c_then_a_full_disk_then_truncated_files(world, tmp_path):
    process = start(tmp_path, world[0])
    next(line for line in process.stdout if "03_em" in line)
    time.sleep(6)
    os.killpg(process.pid, signal.SIGINT)
    said = process.communicate(timeout=60)[0]
    assert process.returncode == 130 and "rerun resumes" in said and "Traceback" not in said

    said = call(tmp_path, *RUN, env=world[0] | sabotage(tmp_path, "full", 60), fails=True)
    assert "No space left on device" in said and "Traceback" not in said
    for path in random.Random(0).sample(sorted(tmp_path.glob("runs/.cache/lm*/*.[js]*")), 20):
        path.write_bytes(path.read_bytes()[:20])
    call(tmp_path, *RUN, env=world[0])
    assert whole.tables(tmp_path / "out") == world[1]


def test_two_runs_at_once_on_one_cache(world, tmp_path):
    both = [start(tmp_path, world[0], [*RUN[:-1], name]) for name in ("out", "other")]
    next(line for line in both[0].stdout if "01_data" in line)
    assert "Another run is writing" in call(tmp_path, *RUN, env=world[0], fails=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(subprocess.Popen.communicate, both))
    assert whole.tables(tmp_path / "out") == whole.tables(tmp_path / "other") == world[1]


def test_an_endpoint_that_dies_midway_costs_no_second_call(world, tmp_path):
    with mock_server() as server:
        command = [*RUN, "-p", "lm2", "a-model", "-p", "lm2_url", server.url]
        server.answer = lambda _: (0, None) if len(server.requests) > 20 else None
        said = call(tmp_path, *command, env=world[0], fails=True)
        assert "does not answer" in said and "Traceback" not in said
        paid = {request.prompt for request in server.requests[:12]}
        server.answer, server.requests[:] = lambda _: None, []
        call(tmp_path, *command, env=world[0])
    whole.assert_complete(tmp_path / "out")
    assert server.requests and not paid & {request.prompt for request in server.requests}
