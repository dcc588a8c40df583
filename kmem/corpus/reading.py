"""Read stories from a researcher's corpus or a learner's Kanji Koohii export."""

import ast
import logging
import os
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

import pandas as pd

from kmem.corpus.sheets import read_table
from kmem.support.errors import KmemError

MAX_STORY_CHARS = 5_000
COLUMNS = ["learner", "kanji", "meaning", "keywords", "story", "date"]

_log = logging.getLogger("kmem")
_EXPORT_ONLY = ["framenr", "keyword", "last_edited"]
_STARRED = re.compile(r"\(★\sstory\sby\s.+\)$")
_PRIMITIVE = re.compile(r"\*([^*\s](?:[^*]*[^*\s])?)\*")  # no space just inside a mark, so a stray * is passed
_GARBLED = "(?:[\x80-\u02ff\u2010-\u2122\uff61-\uff9f].?)+"  # two-byte characters, read one byte at a time
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NO_DATE = ["", "-", "na", "n/a", "nan", "nat", "none", "null", "0000-00-00 00:00:00"]
_DAY_AND_MONTH = r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?"


def read_stories(path: str | os.PathLike[str]) -> pd.DataFrame:
    """The stories in a CSV, TSV, JSON Lines or Parquet corpus, or the learner's own in a Koohii export.

    The columns are `COLUMNS`. Rows left out are counted by reason in `attrs["skipped"]`, and logged.
    """
    try:
        table = read_table(Path(path).expanduser(), COLUMNS + _EXPORT_ONLY)
        is_export = table.columns.isin(_EXPORT_ONLY).any() and not {"learner", "meaning"} & set(table)
        _check_columns(table, ["kanji", "keyword", "story"] if is_export else COLUMNS[:5])
        table = table.reindex(columns=COLUMNS + _EXPORT_ONLY, fill_value="").astype(object)
        table = table[(table != "").any(axis=1)]
        _check_cells(table)
        stories, skipped = _sift(*(_from_export if is_export else _from_corpus)(table))
    except KmemError as error:
        raise KmemError(f"{path}: {error}") from None
    stories.attrs["skipped"] = skipped
    if counts := ", ".join(f"{count} {reason}" for reason, count in skipped.items() if count):
        _log.warning("%s: kept %d, skipped %s.", path, len(stories), counts)
    return stories


def _check_columns(table: pd.DataFrame, needed: list[str]) -> None:
    if missing := [name for name in needed if name not in table]:
        raise KmemError(f"no column named {' or '.join(map(repr, missing))}; needed are {', '.join(needed)}.")


def _check_cells(table: pd.DataFrame) -> None:
    for name in table.columns.drop("keywords"):
        _refuse(table[name], table[name].map(type).isin([tuple]), "is a list, where text is needed")
    _refuse(table.story, table.story.str.len() > MAX_STORY_CHARS, f"is over {MAX_STORY_CHARS:,} characters")
    lost = table.kanji.str.fullmatch(r"[?\ufffd]+")
    _refuse(table.kanji, lost, "was lost when the file was saved; save the original as CSV UTF-8")
    garbled = table.kanji.str.fullmatch(_GARBLED) & (table.kanji.str.len() > 1)
    if garbled.mean() > 0.5:
        _refuse(table.kanji, garbled, "is in an encoding that could not be told; save the file as CSV UTF-8")


def _refuse(cells: pd.Series, wrong: pd.Series, problem: str) -> None:
    if wrong.any():
        line = wrong.idxmax()
        raise KmemError(f"line {line}: the {cells.name} {str(cells[line])[:40]!r} {problem}.")


def _from_export(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """The export in a corpus's columns, and which of its rows to leave out."""
    cells = table.keyword.replace({"TRUE": "true", "FALSE": "false"})  # as a spreadsheet leaves them
    meanings = [" ".join(cell.replace(r"\t", " ").split()) for cell in cells]
    stories = table.assign(
        learner="you",
        meaning=meanings,
        keywords=list(map(_primitives, table.story, meanings)),
        story=table.story.map(_unmarked),
        date=table.last_edited,
    )
    starred = table.last_edited.str.lower().isin(_NO_DATE) & table.story.str.contains(_STARRED)
    return stories, {"starred": starred}


def _from_corpus(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    spellings: dict[str, list[str]] = {}
    for learner in table.learner.unique():
        spellings.setdefault(unicodedata.normalize("NFKC", learner).casefold().rstrip("."), []).append(learner)
    if alike := [names for names in spellings.values() if len(names) > 1]:
        _log.warning("Learners with almost the same name are kept apart (%d in all): %s", len(alike), alike[:5])
    return table.assign(keywords=table.keywords.map(_keywords)), {"without a learner": table.learner == ""}


def _sift(stories: pd.DataFrame, reasons: dict[str, pd.Series]) -> tuple[pd.DataFrame, dict[str, int]]:
    """The usable rows in their final types, and how many went for each reason (a row counts once)."""
    reasons = reasons | {
        "empty": stories.story == "",
        "without a kanji": stories.kanji == "",
        "without a meaning": stories.meaning == "",
        "duplicate": stories.duplicated(COLUMNS),
    }
    skipped = {}
    for reason, rows in reasons.items():
        rows = rows[stories.index]
        skipped[reason], stories = int(rows.sum()), stories[~rows]
    stories = stories[COLUMNS].astype(dict.fromkeys(["learner", "kanji", "meaning", "story"], "str"))
    keywords = stories.keywords.map(list).astype(object)
    return stories.assign(keywords=keywords, date=_dates(stories.date)).reset_index(drop=True), skipped


def _unmarked(story: str) -> str:
    """A Koohii story without its markup."""
    story = re.sub(r"#(?!\d)|\*", "", story)
    story = re.sub(r"[{}]", "", re.sub(r"\{(\d+)\}", r"frame \1", story))
    return " ".join(story.replace(r"\t", " ").split())


def _primitives(story: str, meaning: str) -> tuple[str, ...]:
    """The distinct *primitives* that a Koohii story marks, other than the meaning itself."""
    found: dict[str, str] = {}
    for mark in _PRIMITIVE.findall(story):
        name = _unmarked(mark).strip(" .,;:!?")
        if name.casefold() not in ("", meaning.casefold()):
            found.setdefault(name.casefold(), name)
    return tuple(found.values())


def _keywords(cell: str | tuple[str, ...]) -> tuple[str, ...]:
    """Keywords from a list, a list printed as text (as pandas writes one to CSV), or text with `;`."""
    if isinstance(cell, str) and re.fullmatch(rf"\[(?:(?:{_QUOTED}),?\s*)*\]", cell):
        with suppress(SyntaxError, ValueError):
            cell = tuple(map(ast.literal_eval, re.findall(_QUOTED, cell)))
    words = re.split("[;；]", cell) if isinstance(cell, str) else cell
    return tuple(name for word in words if (name := str(word).strip()))


def _dates(cells: pd.Series) -> pd.Series:
    """Dates without a zone (UTC where one was given). The whole column settles which of 03/04 is the day."""
    cells = cells.astype("str")
    text = cells.mask(cells.str.lower().isin(_NO_DATE), "")
    first, second = text.str.extract(_DAY_AND_MONTH).astype(float).to_numpy().T
    day_first, month_first = (first > 12).any(), (second > 12).any()
    if day_first == month_first:
        unclear = pd.Series(abs(first - second) > 0, text.index)
        _refuse(cells, unclear, "could have the day or the month first; write dates as YYYY-MM-DD")
    if day_first:
        text = text.str.replace(_DAY_AND_MONTH, r"\2/\1/", regex=True)
    whole = text.str.contains(r"\d{4}|\d[-/. ]\w+[-/. ]\d")  # a time alone would be read as today
    dates = pd.to_datetime(text.where(whole), format="mixed", utc=True, errors="coerce").dt.as_unit("us")
    millis = text[text.str.fullmatch("[0-9]{12,13}") & dates.isna()]  # as pandas writes dates to JSON
    dates = dates.fillna(pd.to_datetime(millis.astype("int64"), unit="ms", utc=True))
    _refuse(cells, dates.isna() & (text != ""), "cannot be read; write dates as YYYY-MM-DD")
    return dates.dt.tz_localize(None)
