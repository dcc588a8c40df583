"""`kmem run`: check everything, then drive papermill through the notebooks in order."""

import json
import logging
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from kmem.params import NOTEBOOKS, bundled
from kmem.run import settings
from kmem.run.folder import of_run
from kmem.run.results import Folder
from kmem.support.errors import KmemError


def _execute(notebook: Path, folder: Folder, scratch: Path, values: dict[str, Any]) -> None:
    import papermill
    from nbclient.exceptions import DeadKernelError

    from kmem.run.notebooks import record_of

    again = "Finished stages are kept, and a rerun resumes."
    name = f"notebooks/{notebook.name}"
    executed = scratch / notebook.name
    record = folder.path / record_of(notebook.stem)
    before = record.stat().st_mtime_ns if record.exists() else None
    try:
        papermill.execute_notebook(
            notebook,
            executed,
            values,
            kernel_name="python3",
            shutdown_kernel="immediate",  # after Ctrl-C, a graceful one prints the kernel's own tracebacks
            progress_bar=False,
            stdout_file=sys.stdout,
            stderr_file=sys.stderr,
        )
    except papermill.PapermillExecutionError as error:
        first_line = error.source.strip().partition("\n")[0]
        raise KmemError(
            f"{notebook.name} failed in cell [{error.exec_count}], which begins `{first_line}`:\n"
            f"{error.ename}: {error.evalue}\nThe traceback is in {folder.path / name}. {again}"
        ) from None
    except DeadKernelError:
        raise KmemError(f"The kernel running {notebook.name} was killed, most likely for memory. {again}") from None
    finally:
        if executed.exists():
            folder.write(name, executed.read_bytes())
    if not record.exists() or record.stat().st_mtime_ns == before:
        raise KmemError(f"{notebook.name} stopped before its last cell. {again}")


def _own_kernel(folder: Path) -> None:
    """Put this interpreter first on Jupyter's path, so that no other `python3` kernel is picked."""
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--HistoryManager.enabled=False"]
    spec = folder / "kernels/python3/kernel.json"
    spec.parent.mkdir(parents=True)
    spec.write_text(
        json.dumps({"argv": [*argv, "--log-level=ERROR"], "display_name": "Python 3", "language": "python"})
    )
    os.environ["JUPYTER_PATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("JUPYTER_PATH")]))


def _notebooks() -> list[Path]:
    """The project's notebooks, with any that the user has added."""
    folder = bundled("notebooks")
    if missing := [name for name in NOTEBOOKS if not (folder / f"{name}.ipynb").exists()]:
        raise KmemError(
            f"{folder} lacks {missing[0]}.ipynb. If an older kmem copied these notebooks, "
            "make new ones with `kmem init NEW_FOLDER`, and carry your changes over."
        )
    return sorted(folder.glob("[0-9]*.ipynb"))


def run(profiles: list[str], overrides: dict[str, Any], until: str = "") -> None:
    """`until` names the last notebook to run."""
    began = time.monotonic()
    values = {key: value for name in profiles for key, value in settings.read_profile(name).items()}
    p = settings.with_corpus(settings.resolve(values | overrides))
    notebooks = [notebook for notebook in _notebooks() if not until or notebook.stem <= until]
    folder = of_run(p)

    from kmem.backends.machine import Machine
    from kmem.run import preflight, processes
    from kmem.run.notebooks import RESERVED

    names = [*RESERVED, *(f"notebooks/{notebook.name}" for notebook in notebooks)]
    folder.check(names)
    machine = Machine.from_params(p)
    preflight.check(p, machine)
    os.environ["KMEM_CHECKED"] = folder.fingerprint
    logging.getLogger("papermill").setLevel(logging.ERROR)  # it warns of every parameter not in the cell
    try:
        lock = FileLock(folder.parts / "runner").acquire(blocking=False)
    except Timeout:
        raise KmemError(f"Another run is writing to {folder.path}. Wait for it, or choose another run_dir.") from None
    with lock, tempfile.TemporaryDirectory() as scratch:
        folder.claim(names)
        in_parallel = p.processes > 1 or p.accelerate_config
        if in_parallel and not processes.launch(p, machine.device, "-m", "kmem.run.processes", p.model_dump_json()):
            print("This machine's share is done. The results are on the main machine.")
            return
        _own_kernel(Path(scratch))
        for notebook in notebooks:
            print(f"\n== {notebook.stem}", flush=True)
            _execute(notebook, folder, Path(scratch), p.model_dump(mode="json"))
    summary = json.loads((folder.path / "run.json").read_bytes())
    seconds = time.monotonic() - began
    print(f"\nFinished in {seconds:.0f} s. Its stages took {summary['seconds']:.0f} s when computed.")
    if p.corpus == "sample":
        print("These results are from the model-written sample, not from real learners.")
    for name, reason in summary["not_run"].items():
        print(f"Not run: {name} ({reason}).")
    print(f"Report: {folder.path / 'report.html'}")
