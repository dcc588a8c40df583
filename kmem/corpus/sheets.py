"""Turn a CSV, TSV, JSON Lines or Parquet file into a table of text cells, whatever its name ends in."""

import csv
import io
import json
import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from bs4 import UnicodeDammit

from kmem.support.errors import KmemError

MAX_FILE_BYTES = 250_000_000  # reading takes about 15 times the size of a file in memory
HEADER_LINES = 50  # the header is looked for among this many lines

_NOT_TABLES = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a spreadsheet workbook or zip archive; save it as CSV UTF-8",
    (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed; unpack it first",
}
# Terminal colours, control characters, zero-width spaces and halves of surrogate pairs.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f\u200b\ufeff\ud800-\udfff]")

Rows = Iterator[tuple[int, dict[str, Any]]]


def read_table(path: Path, names: Collection[str]) -> pd.DataFrame:
    """Those of the named columns that the file has, indexed by line (in Parquet, by row).

    Cells are tidy text, or tuples of it where the file holds lists.
    """
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise KmemError(f"the file is over the limit of {MAX_FILE_BYTES // 10**6} MB.")
        data = path.read_bytes()
    except OSError as error:
        raise KmemError(f"the file cannot be read ({error.strerror}).") from None
    for signatures, what in _NOT_TABLES.items():
        if data.startswith(signatures):
            raise KmemError(f"the file is {what}.")
    if data.startswith(b"PAR1"):
        rows = _parquet_rows(data, names)
    else:
        text = _decode(data)
        is_json = re.match(r'\s*((```|#|//).*\n\s*)*(\[\s*)?\{\s*["\']', text[:10_000])
        rows = (_json_rows if is_json else _csv_rows)(text, names)
    cells = {line: {name: _cell(value) for name, value in row.items()} for line, row in rows}
    return pd.DataFrame(list(cells.values()), index=list(cells), dtype=object).fillna("")


def _decode(data: bytes) -> str:
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp932"])
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or ""
    if not data or not text or text.isspace():
        raise KmemError("the file is empty.")
    if decoded.contains_replacement_characters or "\0" in text[:20]:
        raise KmemError("the file is binary or in an unknown encoding; save it as CSV UTF-8.")
    if not encoding.startswith(("utf", "cp932")) and re.search("[\u2e80-\ud7af]", text):  # each reads as the others
        raise KmemError("the file is in an older East Asian encoding, which is ambiguous; save it as CSV UTF-8.")
    if not encoding.startswith("utf"):
        logging.getLogger("kmem").warning(
            "The file is not UTF-8 and was read as %s. If its characters look wrong, save it as UTF-8.", encoding
        )
    return text


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_cell, value))
    if value is None or value != value:
        return ""
    if isinstance(value, bool | dict):
        value = json.dumps(value, ensure_ascii=False, default=str)
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).replace("\xa0", " ").strip()


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _positions(header: Iterable[str], names: Collection[str]) -> dict[str, int]:
    """Where each name is in the header, ignoring case, spacing and punctuation."""
    wanted = {_bare(name): name for name in names}
    found: dict[str, int] = {}
    for position, title in enumerate(header):
        if (name := wanted.get(_bare(title))) and found.setdefault(name, position) != position:
            raise KmemError(f"the column {name!r} appears twice.")
    return found


def _csv_rows(text: str, names: Collection[str]) -> Rows:
    """Rows below the header. The first is blank, so that a header alone still gives its columns."""
    lines = io.StringIO(text, newline=None)
    top = [line[:10_000] for line in islice(lines, HEADER_LINES)]
    wanted = set(map(_bare, names))
    scores = [len(wanted.intersection(map(_bare, re.split(r"[,;\t|]", line)))) for line in top]
    if max(scores) < 2:
        raise KmemError(f"no header row found; the column names kmem knows are {', '.join(names)}.")
    above = scores.index(max(scores))
    lines.seek(0)
    line = above + 1
    try:
        separator = csv.Sniffer().sniff(top[above], delimiters=",;\t|").delimiter
        reader = csv.reader(islice(lines, above, None), delimiter=separator, skipinitialspace=True, strict=True)
        header = next(reader)
        positions = _positions(header, names)
        yield line, dict.fromkeys(positions)
        line += 1
        for row in reader:
            if "".join(row[len(header) :]).strip():
                raise KmemError(f"line {line} has more cells than the header; quote text that holds {separator!r}.")
            yield line, {name: row[i] for name, i in positions.items() if i < len(row)}
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise KmemError(
            f'line {line} is not valid CSV ({error}). A cell that opens with " must close with it, '
            "and quotes inside it are doubled."
        ) from None


def _json_rows(text: str, names: Collection[str]) -> Rows:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
    positions: dict[tuple[str, ...], dict[str, int]] = {}
    for line, source in enumerate(io.StringIO(text, newline=None), 1):
        if not source.strip() or source.startswith(("```", "#", "//")):
            continue
        try:
            record = decoder.decode(source)
            keys, values = tuple(record.keys()), list(record.values())
        except (ValueError, AttributeError, RecursionError) as error:
            cause = getattr(error, "msg", "not an object")
            raise KmemError(f"line {line} is not JSON Lines, one whole object a line ({cause}).") from None
        if keys not in positions:
            positions[keys] = _positions(keys, names)
        yield line, {name: values[i] for name, i in positions[keys].items()}


def _parquet_rows(data: bytes, names: Collection[str]) -> Rows:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        header = file.schema_arrow.names
        positions = _positions(header, names)
        table = file.read([header[i] for i in positions.values()]).rename_columns(list(positions))
    except (pa.ArrowException, OSError) as error:
        raise KmemError(f"the Parquet file is damaged or cut short ({error}).") from None
    if table.nbytes > MAX_FILE_BYTES:
        raise KmemError(f"unpacked, the file is over the limit of {MAX_FILE_BYTES // 10**6} MB.")
    yield 0, dict.fromkeys(positions)
    yield from enumerate(table.to_pylist(), 1)
