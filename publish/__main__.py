"""Run what is published, resuming from stored stages, and write results/ and the pages' tables."""

import argparse
import sys

from kmem.params import project
from kmem.support.errors import KmemError
from publish import full, pages, smaller, validation


def main() -> None:
    parser = argparse.ArgumentParser("./run_all.sh --publish", description=__doc__)
    parser.add_argument("--only", choices=["validation", "full", "smaller", "pages"], help="make one part")
    parser.add_argument("--full", default="reference", metavar="PROFILE", help="the main run (default: reference)")
    parser.add_argument("--smaller", default="quick", metavar="PROFILE", help="for seeds and K (default: quick)")
    args = parser.parse_args()
    root = project()
    try:
        if args.only in (None, "validation"):
            validation.write(args.full, root / "results/validation")
        if args.only in (None, "full"):
            full.write(args.full, root / "results")
        if args.only in (None, "smaller"):
            smaller.write(args.smaller, root / "results/smaller")
        if args.only in (None, "pages"):
            pages.write(root)
    except (KmemError, OSError) as error:
        sys.exit(f"kmem: {error}")


if __name__ == "__main__":
    main()
