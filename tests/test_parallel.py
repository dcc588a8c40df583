import json
import socket
import subprocess
import sys

import numpy as np
import pytest
import whole
import yaml
from servers import mock_server

# Run as a script in each process, this is kmem.run.processes with a smaller job and a note of who writes.
PROGRAM = """
import json, os, pathlib
from kmem import em
from kmem.backends.machine import Machine
from kmem.corpus import splits
from kmem.engine.writing import Ask
from kmem.lm1 import LM1, draw
from kmem.lm2 import LM2
from kmem.params import Params
from kmem.run import processes
from kmem.support import files

def job(values):
    p = Params(**values)
    machine = Machine.from_params(p)
    data = splits.load(p, machine)
    lm1, lm2 = LM1.from_params(p, machine), LM2.from_params(p, machine)
    first = em.initialise(p, data, lm1, lm2, em.first_rules(p, data.train, lm2))
    asks = [Ask(text, n) for n, text in enumerate(lm1.template.for_stories(data.test))]
    sums, tokens = lm1.score_rules(data.train, first.texts)
    texts = draw(machine, first.lm1.weights, asks, 8, "")
    result = {"scores": (sums / tokens[:, None]).tolist(), "loss": first.kept.loss, "texts": texts}
    files.write(machine.store.root / "result.json", json.dumps(result))

def noted_write(path, content, write=files.write):
    print("written by", os.environ.get("RANK", "0"), flush=True)
    write(path, content)

files.write = noted_write
processes.rehearse = job
processes.main()
print("threads left:", *(path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")))
"""
LAUNCH = """
import sys
from kmem.params import Params
from kmem.run import processes

processes.launch(Params.model_validate_json(sys.argv[1]), "cpu", "program.py", sys.argv[1])
"""


def start(folder, p, env):
    folder.mkdir(exist_ok=True)
    (folder / "program.py").write_text(PROGRAM)
    program = ["-c", LAUNCH] if p.processes > 1 or p.accelerate_config else ["program.py"]
    command = [sys.executable, *program, p.model_dump_json()]
    return subprocess.Popen(command, cwd=folder, env=whole.environment(folder, env), stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("machines", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_two_processes_give_the_answers_of_one(small, tiny_hub, tmp_path, machines):
    results, calls = [], []
    with mock_server() as server, socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
        free.close()
        p = small.model_copy(update={"device": "cpu", "precision": "float32", "moderation_url": server.url})
        two = [p.model_copy(update={"processes": 2})]
        if machines == 2:  # each has a folder and a cache of its own
            config = {"distributed_type": "MULTI_CPU", "num_machines": 2, "num_processes": 2, "main_process_port": port}
            for rank in range(2):
                (tmp_path / f"{rank}.yaml").write_text(yaml.safe_dump(config | {"machine_rank": rank}))
            two = [p.model_copy(update={"accelerate_config": str(tmp_path / f"{rank}.yaml")}) for rank in range(2)]
        for name, team in (("one", [p]), ("two", two)):
            started = [start(tmp_path / f"{name}{n}", member, tiny_hub) for n, member in enumerate(team)]
            said = "".join(process.communicate()[0] for process in started)
            assert not any(process.returncode for process in started)
            assert "written by 0" in said and "written by 1" not in said
            assert "threads left" in said and "gloo" not in said  # one that outlives Python can abort the process
            results.append(json.loads((tmp_path / f"{name}0/runs/.cache/result.json").read_text()))
            calls.append(len(server.requests))
    one, two = results
    assert np.allclose(one["scores"], two["scores"], atol=1e-5) and one["texts"] == two["texts"]
    assert one["loss"] == pytest.approx(two["loss"], abs=1e-4) and calls[1] == 2 * calls[0] > 0
