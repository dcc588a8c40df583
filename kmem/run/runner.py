"""`kmem run`: check everything, then drive papermill through the notebooks in order."""

import json
import logging
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from kmem.params import Params, bundled, read_profile
from kmem.run import settings
from kmem.support.errors import KmemError


def launch(p: Params, *program: str) -> bool:
    """Run a program in every process that the hardware parameters ask for. True on the main machine."""
    from kmem.engine import devices

    config = yaml.safe_load(Path(p.accelerate_config).read_bytes()) if p.accelerate_config else {}
    if config and config["distributed_type"] != "MULTI_CPU":
        command = ["accelerate.commands.launch", "--config_file", p.accelerate_config]
    else:  # `accelerate launch` starts CPU processes only through MPI, so PyTorch's launcher starts them
        machines = config.get("num_machines", 1)
        each = config.get("num_processes", p.processes) // machines
        if devices.device().type == "cuda" and each > devices.torch.cuda.device_count():
            raise KmemError(f"processes is {each}, which is more than this machine's GPUs.")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = config.get("main_process_port") or free.getsockname()[1]
        command = ["torch.distributed.run", f"--nproc-per-node={each}", f"--nnodes={machines}"]
        command += [f"--node-rank={config.get('machine_rank', 0)}", f"--master-port={port}"]
        command += [f"--master-addr={config.get('main_process_ip') or '127.0.0.1'}"]
    threads = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // p.processes))}
    if subprocess.run([sys.executable, "-m", *command, *program], env=threads | dict(os.environ)).returncode:
        raise KmemError("A parallel process failed; its message is above. Finished stages are kept.")
    return not config.get("machine_rank")


def _execute(notebook: Path, folder: Path, values: dict[str, Any]) -> None:
    import papermill
    from nbclient.exceptions import DeadKernelError

    output, again = folder / "notebooks" / notebook.name, "Finished stages are kept, and a rerun resumes."
    output.parent.mkdir(exist_ok=True)
    record = folder / ".parts" / f"{notebook.stem}.json"
    began = time.time()
    try:
        papermill.execute_notebook(
            notebook,
            output,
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
            f"{error.ename}: {error.evalue}\nThe traceback is in {output}. {again}"
        ) from None
    except DeadKernelError:
        raise KmemError(f"The kernel running {notebook.name} was killed, most likely for memory. {again}") from None
    if not record.exists() or record.stat().st_mtime < began - 2:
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


def run(profiles: list[str], overrides: dict[str, Any]) -> None:
    began, values = time.monotonic(), {k: v for name in profiles for k, v in read_profile(name).items()}
    p = settings.parameters(values | overrides)
    settings.use(p)
    from kmem.run import preflight

    preflight.check(p)
    folder, os.environ["KMEM_CHECKED"] = settings.folder(p), settings.fingerprint(p)
    (folder / ".parts").mkdir(parents=True, exist_ok=True)
    logging.getLogger("papermill").setLevel(logging.ERROR)  # it warns of every parameter not in the cell
    try:
        lock = FileLock(folder / ".parts/runner").acquire(blocking=False)
    except Timeout:
        raise KmemError(f"Another run is writing to {folder}. Wait for it, or choose another run_dir.") from None
    with lock, tempfile.TemporaryDirectory() as scratch:
        if (p.processes > 1 or p.accelerate_config) and not launch(p, "-m", "kmem.run.experiment", p.model_dump_json()):
            return print("This machine's share is done. The results are on the main machine.")
        _own_kernel(Path(scratch))
        for notebook in sorted(bundled("notebooks").glob("[0-9]*.ipynb")):
            print(f"\n== {notebook.stem}", flush=True)
            _execute(notebook, folder, p.model_dump(mode="json"))
    summary, seconds = json.loads((folder / "run.json").read_bytes()), time.monotonic() - began
    print(f"\nFinished in {seconds:.0f} s. Its stages took {summary['seconds']:.0f} s when computed.")
    if p.corpus == "sample":
        print("These results are from the model-written sample, not from real learners.")
    for name, reason in summary["not_run"].items():
        print(f"Not run: {name} ({reason}).")
    print(f"Report: {folder / 'report.html'}")
