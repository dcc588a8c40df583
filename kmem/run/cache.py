"""What the cache holds, and pruning it."""

import json
from contextlib import suppress
from pathlib import Path

from kmem.support.store import REPLIES

KEY = "[0-9a-f]" * 32


def stored(root: Path) -> dict[str, set[Path]]:
    """By stage, the files that kmem put there: each index with its lock and checkpoint, and the result it names."""
    found: dict[str, set[Path]] = {}
    for path in sorted(root.glob(f"*/{KEY}.*")):
        if path.suffix in (".json", ".lock", ".checkpoint"):
            own = found.setdefault(path.parent.name, set())
            own.add(path)
            if path.suffix == ".json":
                with suppress(ValueError, LookupError, TypeError):  # a damaged index names nothing
                    own.add(path.with_name(json.loads(path.read_bytes())["file"]))
    return {stage: {path for path in paths if path.exists()} for stage, paths in found.items()}


def _megabytes(paths: set[Path]) -> float:
    return sum(path.stat().st_size for path in paths) / 1e6


def describe(root: Path) -> str:
    stages = stored(root)
    lines = [f"{root} holds {sum(map(_megabytes, stages.values())):,.1f} MB."]
    for stage, paths in sorted(stages.items(), key=lambda item: -_megabytes(item[1])):
        count = sum(path.match(f"{KEY}.json") for path in paths)
        note = "  replies from endpoints, never pruned" if stage == REPLIES else ""
        lines.append(f"{_megabytes(paths):10,.1f} MB {count:8,}  {stage}{note}")
    return "\n".join(lines)


def prune(root: Path) -> float:
    """Remove all that can be computed again, and return its megabytes. Replies and the corpus stay."""
    paths = {path for stage, own in stored(root).items() if stage != REPLIES for path in own}
    freed = _megabytes(paths)
    for path in paths:
        path.unlink(missing_ok=True)
    return freed
