"""What a run keeps so that other writers and other runs can be set beside it: `kmem.score` and `kmem.compare`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from kmem.backends.machine import Machine
from kmem.corpus import sheets
from kmem.corpus.splits import Data
from kmem.evaluation import intervals
from kmem.evaluation.metrics import Measures
from kmem.evaluation.scoreboard import Scoreboard, with_note
from kmem.evaluation.scorer import Scorer
from kmem.evaluation.writers import Rows
from kmem.params import Hardware, Params, stored
from kmem.run import settings
from kmem.run.notebooks import marked
from kmem.support.errors import KmemError

TABLES = ("held_out", "train", "written", "measures")
HOW = "Start from this run's tables/held_out.csv, add a `text` column, and save it as CSV UTF-8."
NARROW = "no intervals, since a run with no `scores` folder may be 0.1.0's, whose intervals were too narrow"
CHANGEABLE = {"judge", "judge_url", "judge_tokens", "judge_stories", *Hardware.model_fields} - {"precision"}


def contents(data: Data, rows: Rows, measures: Measures, part: str = "") -> dict[str, bytes]:
    """The files of a run's `scores/` folder. A later notebook's rows are a `part`, with file names of its own."""
    by_story = {
        (row, metric): pd.DataFrame(measure, data.held_out.index, ["above", "below"])
        for row, own in measures.items()
        for metric, measure in own.items()
    }
    tables = {
        "written": pd.concat({row: table[["text", "asked"]] for row, table in rows.items()}, names=["row", "id"]),
        "measures": pd.concat(by_story, names=["row", "metric", "id"]),
    }
    if part:
        tables = {f"{part}_{name}": table for name, table in tables.items()}
    else:
        tables |= {"held_out": data.held_out, "train": data.train}
    return {f"scores/{name}.parquet": table.to_parquet() for name, table in tables.items()}


def _open(run: Path) -> tuple[Params, dict[str, pd.DataFrame]]:
    try:
        p = stored(json.loads((run / "run.json").read_bytes())["parameters"])
        return p, {name: pd.read_parquet(run / f"scores/{name}.parquet") for name in TABLES}
    except (OSError, ValueError, LookupError):
        raise KmemError(f"{run} has no intact `scores` folder. Finish that run, or repeat it, first.") from None


def _measures(table: pd.DataFrame, row: str) -> dict:
    return {metric: own.to_numpy() for metric, own in table.xs(row).groupby("metric", sort=False)}


def _texts(predictions: str | Path | pd.DataFrame, held_out: pd.DataFrame) -> pd.Series:
    """The predictions, in the order of the held-out stories."""
    try:
        table = sheets.read_table(predictions, ["id", "kanji", "text"])
    except KmemError as error:
        raise KmemError(f"The predictions cannot be read: {error}") from None
    if absent := [name for name in ("id", "text") if name not in table]:
        raise KmemError(f"The predictions have no `{absent[0]}` column. {HOW}")
    ids = pd.to_numeric(table.id, errors="coerce")
    faults = {
        "repeat an id": table.id[ids.duplicated() & ids.notna()],
        "have an id that this run lacks": table.id[~ids.isin(held_out.index)],
        "are missing": held_out.index.difference(ids.dropna()),
    }
    if "kanji" in table:  # the CSV has an apostrophe before a word such as -ung
        differs = table.kanji.str.lstrip("'") != ids.map(held_out.kanji.str.lstrip("'"))
        faults["are for another kanji than their id's"] = table.id[differs]
    faults["are lists, where one text is needed"] = table.id[table.text.map(pd.api.types.is_list_like).astype(bool)]
    if (table.text == "").all():
        faults["have no text"] = table.id
    for fault, wrong in faults.items():
        if len(wrong):
            raise KmemError(f"{len(wrong):,} predictions {fault}, the first being id {next(iter(wrong))}. {HOW}")
    return table.text.set_axis(ids.astype(int)).loc[held_out.index].str.split().str.join(" ")


def score(predictions: str | Path | pd.DataFrame, run: str | Path, name: str = "", **parameters: Any) -> pd.DataFrame:
    """Your writer as a row of a run's Table 2, with its paired difference from SFT.

    The run's own scorers are used, except its judge, which may be paid: name one with `judge` and `judge_url`.
    """
    theirs, tables = _open(Path(run).expanduser())
    if fixed := [key for key in parameters if key not in CHANGEABLE]:
        raise KmemError(f"{fixed[0]} is the run's own, so that the rows can be compared.")
    chosen = settings.resolve(parameters).model_dump(include={"judge", "judge_url", *parameters})
    p = theirs.model_copy(update={"precision": "auto"} | chosen)
    held_out = tables["held_out"]
    name = name or ("mine" if isinstance(predictions, pd.DataFrame) else Path(predictions).stem)
    name = "my SFT" if name == "SFT" else name
    mine = {name: pd.DataFrame({"text": _texts(predictions, held_out)})}

    scorer = Scorer(p, Machine.from_params(p), tables["train"])
    measures = scorer.against(tables["written"].text.xs("SFT"), held_out, mine)
    board = Scoreboard(held_out, p.resamples, p.seed)
    row = board.as_in_paper(measures, [name], scorer)
    gain = board.differences(measures | {"SFT": _measures(tables["measures"], "SFT")}, [(name, "SFT")])
    return marked(pd.concat([row, gain], ignore_index=True).assign(published=float("nan")), p)


def compare(runs: Sequence[str | Path]) -> pd.DataFrame:
    """Each run's Table 2, with a `run` column. On the first run's stories, EM's paired difference from it too."""
    paths = [Path(run).expanduser().resolve() for run in runs]
    if len(set(paths)) != len(paths) or len(paths) < 2:
        raise KmemError("Name two or more different runs.")
    names = [path.name for path in paths]
    if len(set(names)) < len(names):
        names = [str(run) for run in runs]
    parts = []
    for name, path in zip(names, paths):
        try:
            table = pd.read_csv(path / "tables/table_02.csv", usecols=intervals.COLUMNS).fillna({"note": ""})
        except (OSError, ValueError):
            raise KmemError(f"{path} has no Table 2. Finish that run first.") from None
        if not (path / "scores").exists():
            table[["low", "high"]] = float("nan")
            table = with_note(table, NARROW)
        parts.append(table.assign(run=name))
        if path != paths[0]:
            parts.append(_paired(paths[0], path, names[0]).assign(run=name))
    return pd.concat(parts, ignore_index=True)[["run", *intervals.COLUMNS]]


def _paired(first: Path, other: Path, first_name: str) -> pd.DataFrame:
    row = f"EM minus EM of {first_name}"

    def unpaired(reason: str) -> pd.DataFrame:
        cell = {"row": row, "metric": "bertscore_f1", "note": f"not run: {reason}"}
        return pd.DataFrame([cell]).reindex(columns=intervals.COLUMNS)

    try:
        p, ours = _open(first)
        other_p, theirs = _open(other)
    except KmemError:
        return unpaired("pairing needs both runs' `scores` folders")
    if not ours["held_out"].story.equals(theirs["held_out"].story):
        return unpaired("the runs were scored on different stories, so their scores are not comparable")
    scorers = ("bertscore", "rouge_stemmer", "luar_crud", "luar_mud", "luar_episode", "luar_tokens")
    if differing := [name for name in scorers if getattr(p, name) != getattr(other_p, name)]:
        return unpaired(f"the runs differ in {differing[0]}, so their scores are not comparable")
    measures = {"EM": _measures(theirs["measures"], "EM"), f"EM of {first_name}": _measures(ours["measures"], "EM")}
    if p.lm1 != other_p.lm1:  # nats a token depend on the tokenizer
        del measures["EM"]["loss"]
    board = Scoreboard(ours["held_out"], p.resamples, p.seed)
    return marked(board.differences(measures, [("EM", f"EM of {first_name}")]), p)
