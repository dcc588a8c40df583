"""Every costly stage of a run, without the notebooks. This is the program that parallel processes run."""

import json
import sys

from kmem import corpus, devices, obedience, parallel, personal, planted, scoreboard, setup, systems
from kmem.errors import KmemError
from kmem.params import Params


def compute(p: Params) -> None:
    """Fill the stages that the notebooks read."""
    data = corpus.load(p)
    paper = systems.paper(p, data)
    ablations, controls = systems.ablations(p, data), systems.controls(p, data)
    for rows in (paper, ablations, controls):
        scoreboard.score(p, data, rows)
    personal.curve(p, data, paper | controls)
    obedience.steering(p, data)
    planted.search(p)


def main() -> None:
    p = Params(**json.loads(sys.argv[1]))
    setup.use(p)
    parallel.join(cpu=devices.device().type != "cuda")
    if parallel.rank:
        parallel.serve()
    else:
        try:
            compute(p)
        except KmemError as error:
            sys.exit(f"kmem: {error}")
        parallel.dismiss()
    parallel.leave()


if __name__ == "__main__":
    main()
