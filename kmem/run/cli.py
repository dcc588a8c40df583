"""The `kmem` command. Each subcommand imports what it needs, so that mistakes are reported at once."""

import argparse
import shutil
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

from kmem.params import Hardware, Params, bundled
from kmem.support.errors import KmemError


def _run(args: argparse.Namespace) -> None:
    from kmem.run import runner

    runner.run(args.profiles, dict(args.p))


def _init(args: argparse.Namespace) -> None:
    targets = {bundled(name): args.folder / name for name in ("notebooks", "params")}
    if taken := [target for target in targets.values() if target.exists()]:
        raise KmemError(f"{taken[0]} already exists, and is left as it is.")
    for source, target in targets.items():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns(".*"))
    print(f"Copied the notebooks and profiles to {args.folder}. `kmem run` in that folder uses them.")


def parameter_table() -> str:
    rows = [f"| `{name}` | `{f.default!r}` | {f.description} |" for name, f in Params.model_fields.items()]
    return "\n".join(["| Parameter | Default | Meaning |", "|---|---|---|", *rows])


def _cache(args: argparse.Namespace) -> None:
    from kmem.run import cache

    root = Hardware(cache_dir=args.cache_dir).cache()
    if args.prune:
        print(f"Removed {cache.prune(root):,.1f} MB that can be computed again. Finished runs keep their models.")
    print(cache.describe(root))


def _lazily(module: str, command: str, args: argparse.Namespace) -> None:
    getattr(import_module(f"kmem.run.{module}"), command)(args)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("kmem", description="Learn the rules behind kanji mnemonics, and use them.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="make every table and figure")
    run.add_argument("profiles", nargs="*", help="profile names or YAML files; later ones win (default: quick)")
    run.set_defaults(act=_run)

    init = commands.add_parser("init", help="copy the notebooks and profiles out for editing")
    init.add_argument("folder", type=Path)
    init.set_defaults(act=_init)

    commands.add_parser("params", help="list the parameters").set_defaults(act=lambda _: print(parameter_table()))

    score = commands.add_parser("score", help="score your own writer as a row of a run's Table 2")
    score.add_argument("predictions", type=Path, help="the run's tables/held_out.csv, with a `text` column")
    score.add_argument("--run", type=Path, required=True, help="a finished run")
    score.set_defaults(act=partial(_lazily, "comparing", "score"))
    for command in (run, score):
        command.add_argument("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="a parameter")

    compare = commands.add_parser("compare", help="set runs side by side, in a table and a figure")
    compare.add_argument("runs", type=Path, nargs="+", metavar="RUN")
    compare.set_defaults(act=partial(_lazily, "comparing", "compare"))

    cache = commands.add_parser("cache", help="show what the cache holds")
    cache.add_argument("--prune", action="store_true", help="remove all but the corpus and endpoints' replies")
    cache.add_argument("--cache-dir", default="", help="default: KMEM_CACHE_DIR, else runs/.cache")
    cache.set_defaults(act=_cache)

    suggest = commands.add_parser("suggest", help="show people's best stories for a kanji, and write three more")
    suggest.add_argument("kanji")
    suggest.add_argument("--stories", type=Path, help="your Koohii export")
    suggest.add_argument("--meaning", default="", help="in place of the one already known")
    suggest.add_argument("--keywords", default="", help="the components' names, separated by ;")
    suggest.add_argument("--seed", type=int, default=0, help="another number gives other stories")
    suggest.set_defaults(act=partial(_lazily, "commands", "suggest"))

    deck = commands.add_parser("deck", help="make an Anki deck, and a picture of your style")
    deck.add_argument("stories", type=Path, nargs="?", help="your Koohii export")
    deck.add_argument("--next", type=int, default=0, metavar="N", help="add the book's next N kanji after yours")
    deck.add_argument("--add", nargs="+", default=[], metavar="KANJI", help="add these: 休語林, or frame numbers")
    deck.add_argument("--kept", default="", help="the coach's kept stories (default: kept.json)")
    deck.add_argument("-o", "--output", type=Path, default=Path("kmem.apkg"))
    deck.set_defaults(act=partial(_lazily, "commands", "deck"))

    for command in (suggest, deck):
        command.add_argument("--run", type=Path, help="the run whose model writes (default: the largest in runs/)")
        command.add_argument("--like", nargs="+", type=int, default=[], metavar="N", help="rule numbers to follow")
        command.add_argument("--name", action="append", default=[], metavar="PART=NAME", help="name a component")
        command.add_argument("--writer", nargs=2, metavar=("MODEL", "URL"), help="let a chat endpoint write")
    return parser


def main() -> None:
    args = _parser().parse_args()
    try:
        args.act(args)
    except (KmemError, OSError) as error:
        sys.exit(f"kmem: {error}")
    except KeyboardInterrupt:
        print("\nkmem: stopped. Finished stages are kept, and a rerun resumes.", file=sys.stderr)
        sys.exit(130)
