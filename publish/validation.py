"""The paper's method on validation learners: the run whose answers `reference` replays."""

from pathlib import Path

from kmem.run import folder, runner, settings
from kmem.support import files

VALUES = {"evaluate_on": "validation", "held_out_stories": 10}
TABLES = ["table_01", "table_02", "table_03", "table_04", "rule_changes", "rule_evidence", "compliance", "differences"]


def write(profile: str, into: Path) -> None:
    runner.run([profile], VALUES, until="04_eval")
    p = settings.with_corpus(settings.resolve(settings.read_profile(profile) | VALUES))
    run = folder.of_run(p).path
    files.write(into / "run.json", (run / "run.json").read_bytes())
    for name in TABLES:
        files.write(into / f"{name}.csv", (run / f"tables/{name}.csv").read_bytes())
