"""What the cache holds, and pruning it."""

from pathlib import Path

from kmem.support.store import FORMAT, REPLIES, read_index

KEY = "[0-9a-f]" * 32
TRAINING = ("training.adapter", "lm1_adapters")  # the stages that leave checkpoints


def stored(root: Path) -> dict[str, set[Path]]:
    """By stage, the files that are surely kmem's: each sound index with its lock and result, and checkpoints."""
    found: dict[str, set[Path]] = {}
    for index in root.glob(f"*/{KEY}.json"):
        record = read_index(index) if index.is_file() else None
        if record and record.format <= FORMAT and record.file:
            own = {index, index.with_suffix(".lock"), index.with_name(record.file)}
            found.setdefault(index.parent.name, set()).update(path for path in own if path.is_file())
    for stage in TRAINING:
        for checkpoint in root.glob(f"{stage}/{KEY}.checkpoint"):
            found.setdefault(stage, set()).add(checkpoint)
    return found


def _paid(stage: str) -> bool:
    return REPLIES in stage  # so a copy of that folder is spared too


def _megabytes(paths: set[Path]) -> float:
    return sum(path.stat().st_size for path in paths) / 1e6


def describe(root: Path) -> str:
    stages = stored(root)
    lines = [f"{root} holds {sum(map(_megabytes, stages.values())):,.1f} MB of stages."]
    for stage, paths in sorted(stages.items(), key=lambda item: -_megabytes(item[1])):
        count = sum(path.match(f"{KEY}.json") for path in paths)
        note = "  replies from endpoints, never pruned" if _paid(stage) else ""
        lines.append(f"{_megabytes(paths):10,.1f} MB {count:8,}  {stage}{note}")
    return "\n".join(lines)


def prune(root: Path) -> float:
    """Remove all that can be computed again, and return its megabytes. Replies and the corpus stay."""
    paths = {path for stage, own in stored(root).items() if not _paid(stage) for path in own}
    freed = _megabytes(paths)
    for path in paths:
        path.unlink(missing_ok=True)
    return freed
