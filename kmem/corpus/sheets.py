"""Turn a CSV, TSV, JSON Lines or Parquet file, a workbook or Anki's text export into a table of text cells."""

import csv
import io
import json
import logging
import os
import re
import unicodedata
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias
from zipfile import BadZipFile, ZipFile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from bs4 import BeautifulSoup, UnicodeDammit
from python_calamine import CalamineError

from kmem.corpus import sizes
from kmem.support.errors import KmemError

HEADER_LINES = 50  # the header is looked for among this many lines

_SEPARATORS = ",;\t|"
_NOT_TABLES = {
    (b"\xd0\xcf\x11\xe0",): "an old or locked workbook; save it as .xlsx without a password, or as CSV UTF-8",
    (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed; unpack it first",
}
# Terminal colours, control characters, zero-width spaces and halves of surrogate pairs.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f\u200b\ufeff\ud800-\udfff]")
_ANKI_SETTING = re.compile(r"^#(separator|html|(tags|deck|notetype|guid) column):.*|^#columns:")
_WIDE = "[\u2e80-\ud7af\uff61-\uff9f]"
_COMMENTS = ("```", "#", "//")

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Rows = Iterator[tuple[int, dict[str, Any]]]


def read_table(source: Source, names: Collection[str], example: Sequence[str] = ()) -> pd.DataFrame:
    """Those of the named columns that the source has, indexed by line or row, from 1.

    Cells are tidy text, or tuples of it where the source holds lists. A file's format is told from its content.
    A file without a header is told to add `example`, or else all the names.
    """
    if isinstance(source, pd.DataFrame):
        rows = _frame_rows(source, names)
    else:
        rows = _file_rows(Path(source).expanduser(), names, example or list(names))
    cells = {line: {name: _cell(value) for name, value in row.items()} for line, row in rows}
    table = pd.DataFrame(list(cells.values()), index=list(cells), dtype=object).fillna("")
    return table[(table != "").any(axis=1)]


def _file_rows(path: Path, names: Collection[str], example: Sequence[str]) -> Rows:
    """Each format first gives a blank row, so that a header alone still gives its columns."""
    try:
        sizes.check(path.stat().st_size)
        data = path.read_bytes()
    except OSError as error:
        raise KmemError(f"the file cannot be read ({error.strerror}).") from None
    for signatures, what in _NOT_TABLES.items():
        if data.startswith(signatures):
            raise KmemError(f"the file is {what}.")
    if data.startswith(b"PAR1"):
        return _parquet_rows(data, names)
    if data.startswith(b"PK\x03\x04"):
        return _workbook_rows(data, names, example)
    lines = io.StringIO(decode(data), newline=None).readlines()
    opening = "".join(line for line in lines[:HEADER_LINES] if not line.startswith(_COMMENTS))
    if re.match(r"""\s*(\[\s*)?\{\s*["']""", opening):
        return _json_rows(lines, names)
    return _csv_rows(lines, names, example)


def decode(data: bytes) -> str:
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp932"])
    text = decoded.unicode_markup
    encoding = decoded.original_encoding
    if not data or not text or not encoding or text.isspace():
        raise KmemError("the file is empty.")
    if decoded.contains_replacement_characters or "\0" in text[:20]:
        raise KmemError("the file is binary or in an unknown encoding; save it as CSV UTF-8.")
    if encoding.startswith("utf"):
        return text
    as_utf8 = re.sub("[\0-\x7f]+", "", data.decode(errors="replace").removesuffix("\ufffd"))
    if as_utf8.count("\ufffd") <= len(as_utf8) / 2:
        raise KmemError("the file is cut short or damaged, or mixes encodings; save the original as CSV UTF-8.")
    # East Asian encodings read as one another, and Western accents read as Shift-JIS: kanji inside words.
    wide = re.findall(_WIDE, text)
    inside_words = re.findall(f"[a-zA-Z]{_WIDE}|{_WIDE}[a-zA-Z]", text)
    if wide and (encoding != "cp932" or len(inside_words) > len(wide) / 2):
        raise KmemError("the file is in an older encoding, which is ambiguous; save it as CSV UTF-8.")
    logging.getLogger("kmem").warning(
        "The file is not UTF-8 and was read as %s. If its characters look wrong, save it as UTF-8.", encoding
    )
    return text


def _cell(value: Any) -> Any:
    if isinstance(value, bool | dict):
        value = json.dumps(value, ensure_ascii=False, default=str)
    elif isinstance(value, bytes):
        value = value.decode(errors="replace")
    elif pd.api.types.is_list_like(value):
        return tuple(map(_cell, value))
    elif pd.isna(value):
        return ""
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", str(value))).replace("\xa0", " ").strip()


def _bare(name: object) -> str:
    return re.sub(r"[\W_]", "", str(_cell(name))).lower()


def _positions(header: Iterable[object], names: Collection[str]) -> dict[str, int]:
    """Where each name is in the header, ignoring case, spacing and punctuation."""
    wanted = {_bare(name): name for name in names}
    found: dict[str, int] = {}
    for position, title in enumerate(header):
        name = wanted.get(_bare(title))
        if name and found.setdefault(name, position) != position:
            raise KmemError(f"the column {name!r} appears twice.")
    return found


def _header_row(top: Iterable[Iterable[object]], names: Collection[str]) -> int | None:
    """Which row has the most names, if any has two."""
    wanted = set(map(_bare, names))
    scores = [len(wanted.intersection(map(_bare, row))) for row in top]
    return scores.index(max(scores)) if max(scores, default=0) >= 2 else None


def _no_header(top: Iterable[Sequence[object]], example: str) -> KmemError:
    first = next((row for row in top if any(map(_cell, row))), [])
    columns = ", ".join(f"{n} {_cell(value)[:30]!r}" for n, value in enumerate(first[:20], 1))
    return KmemError(
        f"no header row found. The columns begin: {columns or 'nothing'}. Add a first row that names them in order "
        f"and is separated like the others (give a column to ignore any other name), such as:\n{example}"
    )


def _csv_rows(lines: list[str], names: Collection[str], example: Sequence[str]) -> Rows:
    top = lines[:HEADER_LINES]
    anki = [line.strip() for line in top if _ANKI_SETTING.match(line)]
    if anki:
        top = [_ANKI_SETTING.sub("", line) for line in top]
        lines[:HEADER_LINES] = top
    separator = "\t" if anki else max(_SEPARATORS, key=top[0].count)
    above = _header_row([re.split(f"[{_SEPARATORS}]", line) for line in top], names)
    if above is None:
        raise _no_header(csv.reader((line[:1000] for line in top), delimiter=separator), separator.join(example))
    if "#separator:tab" in anki:  # the header was typed by hand
        lines[above] = re.sub(f"[{_SEPARATORS}]", "\t", top[above])
    separator = max(_SEPARATORS, key=lines[above].count)
    reader = csv.reader(lines[above:], delimiter=separator, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        header = next(reader)
        positions = _positions(header, names)
        yield line, dict.fromkeys(positions)
        line += 1
        for row in reader:
            if "".join(row[len(header) :]).strip() and not anki:  # a note's later fields and tags need no name
                raise KmemError(f"line {line} has more cells than the header; quote text that holds {separator!r}.")
            cells = {name: row[i] for name, i in positions.items() if i < len(row)}
            if "#html:true" in anki:
                cells = {name: _without_html(cell) for name, cell in cells.items()}
            yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise KmemError(
            f'line {line} is not valid CSV ({error}). A cell that opens with " must close with it, '
            "and quotes inside it are doubled."
        ) from None


def _without_html(field: str) -> str:
    spaced = re.sub(r"(?i)\[sound:[^\[\]]*\]|(?=</?(?:br|div|p|li|td)\b)", " ", field)
    return " ".join(BeautifulSoup(f"<p>{spaced}", "html.parser").get_text().split())


def _json_rows(lines: list[str], names: Collection[str]) -> Rows:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
    positions: dict[tuple[str, ...], dict[str, int]] = {}
    for line, source in enumerate(lines, 1):
        if not source.strip() or source.startswith(_COMMENTS):
            continue
        try:
            record = decoder.decode(source)
            keys = tuple(record.keys())
        except (ValueError, AttributeError, RecursionError) as error:
            cause = getattr(error, "msg", "not an object")
            raise KmemError(f"line {line} is not JSON Lines, one whole object a line ({cause}).") from None
        if keys not in positions:
            positions[keys] = _positions(keys, names)
        yield line, {name: record[keys[i]] for name, i in positions[keys].items()}


def _parquet_rows(data: bytes, names: Collection[str]) -> Rows:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        header = file.schema_arrow.names
        positions = _positions(header, names)
        columns = [header[i] for i in positions.values()]
        sizes.check_parquet(file, data, columns)
        records = file.read(columns).rename_columns(list(positions)).to_pylist()
    except (pa.ArrowException, OSError, UnicodeError, OverflowError) as error:
        raise KmemError(f"the Parquet file is damaged or cut short ({error}).") from None
    yield 0, dict.fromkeys(positions)
    yield from enumerate(records, 1)


def _workbook_rows(data: bytes, names: Collection[str], example: Sequence[str]) -> Rows:
    try:
        archive = ZipFile(io.BytesIO(data))
        if "collection.anki2" in archive.namelist():
            raise KmemError("the file is an Anki package; in Anki, choose File > Export > Notes in Plain Text (.txt).")
        if "xl/workbook.xml" not in archive.namelist():
            raise KmemError("the file is a zip archive or not an .xlsx workbook; save it as .xlsx or as CSV UTF-8.")
        sizes.check_workbook(archive)
        book = pd.read_excel(io.BytesIO(data), None, header=None, dtype=object, na_filter=False, engine="calamine")
    except KmemError:
        raise
    except (BadZipFile, zlib.error, CalamineError, SyntaxError, ValueError, LookupError, RuntimeError) as error:
        raise KmemError(f"the workbook is damaged or cut short ({error}).") from None
    headers = {title: _header_row(sheet.values[:HEADER_LINES], names) for title, sheet in book.items()}
    found = [(title, above) for title, above in headers.items() if above is not None]
    if not found:
        raise _no_header((row for sheet in book.values() for row in sheet.values), " | ".join(example))
    title, above = found[0]
    if len(found) > 1:
        logging.getLogger("kmem").warning("Only the sheet %r was read, of %d with a header.", title, len(found))
    sheet = book[title]
    return _frame_rows(sheet[above + 1 :].set_axis(sheet.iloc[above], axis=1), names, first=above + 2)


def _frame_rows(frame: pd.DataFrame, names: Collection[str], first: int = 1) -> Rows:
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame])
    positions = _positions(frame.columns, names)
    yield 0, dict.fromkeys(positions)
    for number, row in enumerate(frame.itertuples(index=False, name=None), first):
        yield number, {name: row[i] for name, i in positions.items()}
