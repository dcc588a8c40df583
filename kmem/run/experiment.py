"""Every costly stage of a run, without the notebooks. This is the program that parallel processes run."""

import json
import sys

from kmem.beyond import personal, planted
from kmem.corpus import splits
from kmem.engine import devices, parallel
from kmem.evaluation import compliance, scoreboard, writers
from kmem.params import Params
from kmem.run import settings
from kmem.support.errors import KmemError


def compute(p: Params) -> None:
    """Fill the stages that the notebooks read."""
    data = splits.load(p)
    paper = writers.paper(p, data)
    ablations, controls = writers.ablations(p, data), writers.controls(p, data)
    for rows in (paper, ablations, controls):
        scoreboard.score(p, data, rows)
    personal.curve(p, data, paper | controls)
    compliance.steering(p, data)
    planted.search(p)


def main() -> None:
    p = Params(**json.loads(sys.argv[1]))
    settings.use(p)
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
