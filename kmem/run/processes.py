"""Runs on several devices. The main process goes through the notebooks' code, and the others share LM1's work.

That fills the cache, so the notebooks' own run, which follows in one process, has nothing costly left to do.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import yaml

from kmem.backends.machine import Machine
from kmem.engine import parallel
from kmem.params import Params, bundled
from kmem.support.errors import KmemError


def launch(p: Params, device: str, *program: str) -> bool:
    """Run a program in every process that the hardware parameters ask for. True on the main machine."""
    config = yaml.safe_load(Path(p.accelerate_config).read_bytes()) if p.accelerate_config else {}
    if config and config["distributed_type"] != "MULTI_CPU":
        command = ["accelerate.commands.launch", "--config_file", p.accelerate_config]
    else:  # `accelerate launch` starts CPU processes only through MPI, so PyTorch's launcher starts them
        machines = config.get("num_machines", 1)
        each = config.get("num_processes", p.processes) // machines
        if device == "cuda" and each > torch.cuda.device_count():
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


def rehearse(values: dict) -> None:
    """Run every notebook's cells in this process, showing nothing, into a folder that is thrown away."""
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output
    from papermill.iorw import load_notebook_node
    from papermill.parameterize import parameterize_notebook
    from traitlets.config import Config

    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    with tempfile.TemporaryDirectory() as scratch:
        for path in sorted(bundled("notebooks").glob("[0-9]*.ipynb")):
            shell.reset()
            for cell in parameterize_notebook(load_notebook_node(str(path)), values | {"run_dir": scratch}).cells:
                if cell.cell_type == "code":
                    with capture_output(stderr=False):
                        result = shell.run_cell(cell.source, store_history=True)
                    result.raise_error()


def main() -> None:
    values = json.loads(sys.argv[1])
    parallel.join(cpu=Machine.from_params(Params(**values)).device != "cuda")
    if parallel.rank():
        parallel.serve()
    else:
        try:
            rehearse(values)
        except KmemError as error:
            sys.exit(f"kmem: {error}")
        parallel.dismiss()
    parallel.leave()


if __name__ == "__main__":
    main()
