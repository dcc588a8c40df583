"""Running kmem as its users do, in another process."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
KMEM = [sys.executable, "-m", "kmem"]
NOTEBOOKS = sorted(path.stem for path in ROOT.glob("notebooks/*.ipynb"))


def environment(folder, more=()):
    """`folder` is the project, and holds the runs and the cache."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI_", "KMEM_PROJECT"))}
    return inherited | {"KMEM_CACHE_DIR": str(Path(folder, "runs/.cache")), **dict(more)}


def call(folder, *command, env=(), fails=False):
    """What a command printed."""
    done = subprocess.run(
        [*map(str, command)], cwd=folder, env=environment(folder, env), capture_output=True, text=True
    )
    assert bool(done.returncode) == fails, done.stdout[-2000:] + done.stderr[-3000:]
    return done.stdout + done.stderr


def summary(run):
    return json.loads(Path(run, "run.json").read_bytes())


def tables(run):
    return {path.name: path.read_text() for path in Path(run).glob("tables/[!.]*")}


def stages(folder):
    """Each finished stage, with when it was written."""
    records = Path(folder).glob("runs/.cache/*/" + "[0-9a-f]" * 32 + ".json")
    return {f"{path.parent.name}/{path.stem}": path.stat().st_mtime_ns for path in records}


def assert_complete(run):
    assert summary(run)["notebooks"] == NOTEBOOKS
    expected = [f"tables/table_{n:02}.{kind}" for n in range(1, 14) for kind in ("csv", "tex")]
    expected += [f"figures/figure_0{n}.{kind}" for n in range(1, 5) for kind in ("png", "pdf")]
    expected += [f"tables/{name}.csv" for name in ("held_out", "seeds", "beyond", "medians", "steering", "planted")]
    expected += ["scores/written.parquet", "scores/beyond_written.parquet", "report.html"]
    assert not [name for name in expected if not Path(run, name).exists()]
