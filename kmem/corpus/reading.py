"""Read stories from a corpus, a learner's own sheet or their Kanji Koohii export."""

import ast
import logging
import re
import unicodedata
from contextlib import suppress

import pandas as pd

from kmem.corpus import markup
from kmem.corpus.sheets import Source, read_table
from kmem.support.errors import KmemError

MAX_STORY_CHARS = 5_000
COLUMNS = ["learner", "kanji", "meaning", "keywords", "story", "date"]
NEEDED = ["kanji", "meaning", "story"]
# Other names for a column, used where the file lacks kmem's own.
ALIASES = {
    "user": "learner",
    "author": "learner",
    "word": "kanji",
    "character": "kanji",
    "definition": "meaning",
    "mnemonic": "story",
    "last_edited": "date",
}

_log = logging.getLogger("kmem")
_STARRED = re.compile(r"\(★\sstory\sby\s.{1,200}\)$")
_BYTE = "\x80-\u02ff\u2010-\u2122\uff61-\uff9f"
_GARBLED = f"(?:[{_BYTE}][^{_BYTE}]?)+"  # two-byte characters, read one byte at a time
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NO_DATE = ["", "-", "na", "n/a", "nan", "nat", "none", "null", "0000-00-00 00:00:00"]
_DAY_AND_MONTH = r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?"


def read_stories(source: Source) -> pd.DataFrame:
    """The stories in a file or a DataFrame. Of a Koohii export, only the learner's own.

    The columns are `COLUMNS`. Rows left out are counted by reason in `attrs["skipped"]`, and logged.
    """
    name = "The DataFrame" if isinstance(source, pd.DataFrame) else source
    try:
        table, is_export = _with_columns(read_table(source, [*COLUMNS, *ALIASES, "keyword", "LeitnerBox"], NEEDED))
        _check_cells(table)
        stories, skipped = _sift(*(_from_export(table) if is_export else _from_corpus(table)))
    except KmemError as error:
        raise KmemError(f"{name}: {error}") from None
    stories.attrs["skipped"] = skipped
    if counts := ", ".join(f"{count} {reason}" for reason, count in skipped.items() if count):
        _log.warning("%s: kept %d, skipped %s.", name, len(stories), counts)
    if unnamed := [kanji for kanji, meaning in zip(stories.kanji, stories.meaning) if is_placeholder(meaning)]:
        _log.warning("%s: %d with a placeholder for a meaning: %s.", name, len(unnamed), " ".join(unnamed[:20]))
    return stories


def is_placeholder(meaning: str) -> bool:
    """Whether this is what Koohii calls a character that has no keyword, such as `Unicode #21599`."""
    return re.fullmatch(r"Unicode #\d+", meaning) is not None


def _with_columns(table: pd.DataFrame) -> tuple[pd.DataFrame, bool]:
    """The table with exactly `COLUMNS`, and whether it is a Koohii export, whose `keyword` is the meaning."""
    for alias, name in ALIASES.items():
        if name not in table:
            table = table.rename(columns={alias: name})
    is_export = "keyword" in table and "meaning" not in table
    if is_export:
        table = table.rename(columns={"keyword": "meaning"})
    elif "keywords" not in table:
        table = table.rename(columns={"keyword": "keywords"})
    if "LeitnerBox" in table and "story" not in table:
        raise KmemError("this is Koohii's flashcard export, which has no stories; use the export under My Stories.")
    if missing := [name for name in NEEDED if name not in table]:
        raise KmemError(f"no column named {' or '.join(map(repr, missing))}; needed are {', '.join(NEEDED)}.")
    if "learner" not in table:
        table = table.assign(learner="you")
    return table.reindex(columns=COLUMNS, fill_value="").astype(object), is_export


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
        quoted = "" if cells.name == "story" else f" {str(cells[line])[:40]!r}"  # a notebook would save the message
        raise KmemError(f"line {line}: the {cells.name}{quoted} {problem}.")


def _from_export(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """The export with its marks read, and which of its rows to leave out."""
    cells = table.meaning.replace({"TRUE": "true", "FALSE": "false"})  # as a spreadsheet leaves them
    meanings = [" ".join(cell.replace(r"\t", " ").split()) for cell in cells]
    primitives = list(map(markup.primitives, table.story, meanings))
    stories = table.assign(meaning=meanings, keywords=primitives, story=table.story.map(markup.plain))
    return stories, {"starred": table.date.str.lower().isin(_NO_DATE) & table.story.str.contains(_STARRED)}


def _from_corpus(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    spellings: dict[str, list[str]] = {}
    for learner in table.learner.unique():
        spellings.setdefault(unicodedata.normalize("NFKC", learner).casefold().rstrip("."), []).append(learner)
    if alike := [names for names in spellings.values() if len(names) > 1]:
        _log.warning("Learners with almost the same name are kept apart (%d in all): %s", len(alike), alike[:5])
    return table.assign(keywords=table.keywords.map(_keywords)), {}


def _sift(stories: pd.DataFrame, reasons: dict[str, pd.Series]) -> tuple[pd.DataFrame, dict[str, int]]:
    """The usable rows in their final types, and how many went for each reason (a row counts once)."""
    reasons = reasons | {
        "without a learner": stories.learner == "",
        "empty": stories.story == "",
        "without a kanji": stories.kanji == "",
        "without a meaning": stories.meaning == "",
    }
    skipped = {}
    for reason, rows in reasons.items():
        rows = rows[stories.index]
        skipped[reason] = int(rows.sum())
        stories = stories[~rows]
    stories = stories.assign(date=_dates(stories.date))
    older = stories.sort_values("date", ascending=False, kind="stable").drop(columns="date").duplicated()
    skipped["duplicate"] = int(older.sum())
    stories = stories[~older[stories.index]].astype(dict.fromkeys(["learner", *NEEDED], "str"))
    return stories.assign(keywords=stories.keywords.map(list).astype(object)).reset_index(drop=True), skipped


def _keywords(cell: str | tuple[str, ...]) -> tuple[str, ...]:
    """Keywords from a list, a list printed as text (as pandas writes one to CSV), or text with `;`."""
    if isinstance(cell, str) and re.fullmatch(rf"\[(?:(?:{_QUOTED}),?\s*)*\]", cell):
        with suppress(SyntaxError, ValueError):
            cell = tuple(map(ast.literal_eval, re.findall(_QUOTED, cell)))
    words = re.split("[;；]", cell) if isinstance(cell, str) else cell
    return tuple(str(word).strip() for word in words if str(word).strip())


def _dates(cells: pd.Series) -> pd.Series:
    """Dates without a zone (UTC where one was given). The whole column settles which of 03/04 is the day."""
    cells = cells.astype("str")
    text = cells.mask(cells.str.lower().isin(_NO_DATE), "")
    first, second = text.str.extract(_DAY_AND_MONTH).astype(float).to_numpy().T
    day_first = (first > 12).any()
    month_first = (second > 12).any()
    if day_first == month_first:
        unclear = pd.Series(abs(first - second) > 0, text.index)
        _refuse(cells, unclear, "could have the day or the month first; write dates as YYYY-MM-DD")
    if day_first:
        text = text.str.replace(_DAY_AND_MONTH, r"\2/\1/", regex=True)
    whole = text.str.contains(r"\d{4}|\d[-/. ]\w+[-/. ]\d")  # a time alone would be read as today
    dates = pd.to_datetime(
        text.where(whole & (text.str.len() < 100)), format="mixed", utc=True, errors="coerce"
    ).dt.as_unit("us")
    millis = text[text.str.fullmatch("[0-9]{12,13}") & dates.isna()]  # as pandas writes dates to JSON
    dates = dates.fillna(pd.to_datetime(millis.astype("int64"), unit="ms", utc=True))
    _refuse(cells, dates.isna() & (text != ""), "cannot be read; write dates as YYYY-MM-DD")
    return dates.dt.tz_localize(None)
