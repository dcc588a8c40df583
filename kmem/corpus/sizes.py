"""Refuse a file that is too large, or that would be once unpacked, without unpacking its cells."""

import re
from itertools import product
from xml.etree import ElementTree
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kmem.support.errors import KmemError

MAX_FILE_BYTES = 250_000_000  # reading takes about 15 times the size of a file in memory
CELL_BYTES = 16  # what a cell counts for besides its text, so that empty cells count too


def check(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise KmemError(f"the file is over the limit of {MAX_FILE_BYTES // 10**6} MB, as it is or once unpacked.")


def check_workbook(archive: ZipFile) -> None:
    """A workbook stores a repeated text once, and unpacks to a full rectangle of cells however few it holds."""
    size = sum(part.file_size for part in archive.infolist())
    check(size)
    lengths = []  # of the shared texts
    uses = []
    for part in archive.namelist():
        if not part.lower().endswith(".xml"):
            continue
        height = width = 0
        for _, element in ElementTree.iterparse(archive.open(part)):
            tag = element.tag.rpartition("}")[2]
            if tag == "si":
                lengths.append(len("".join(element.itertext()).encode()))
            elif tag == "row":
                element.clear()
            elif tag == "c" and len(element):
                if element.get("t") == "s":
                    uses.append(int(element.findtext("{*}v") or 0))
                letters, row = re.split(r"(?<=\D)(?=\d)", element.get("r", "A1"))
                column = sum((ord(letter) - 64) * 26**n for n, letter in enumerate(reversed(letters)))
                height = max(height, int(row))
                width = max(width, column)
        size += height * width * CELL_BYTES
    check(size + sum(lengths[n] for n in uses))


def check_parquet(file: pq.ParquetFile, data: bytes, columns: list[str]) -> None:
    """The footer gives the size of the pages, in which a repeated text or prefix is stored once."""
    roots = [name.partition(".")[0] for name in columns]
    leaves = {n: leaf for n, leaf in enumerate(file.schema) if leaf.path.partition(".")[0] in roots}
    if not leaves:
        return
    groups = range(file.num_row_groups)
    # Reading no rows raises on a damaged footer, where `column` below would abort the process.
    next(file.reader.iter_batches(0, groups, list(leaves)), None)
    size = 0
    largest_delta = 1
    paths = {leaf.path for leaf in leaves.values()}
    for group, (n, leaf) in product(groups, leaves.items()):
        chunk = file.metadata.row_group(group).column(n)
        size += chunk.total_uncompressed_size + chunk.num_values * max(CELL_BYTES, leaf.length)
        if {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}.intersection(chunk.encodings):
            paths.discard(leaf.path)
            largest_delta = max(largest_delta, chunk.total_uncompressed_size)
    check(size)
    # Text is measured as a dictionary. Delta-encoded text cannot be, so it is read a safe number of rows at a time.
    packed = pq.ParquetFile(pa.BufferReader(data), read_dictionary=list(paths))
    size = 0
    for batch in packed.iter_batches(max(1, MAX_FILE_BYTES // largest_delta), columns=columns):
        size += sum(map(_unpacked_bytes, batch.columns))
        check(size)


def _unpacked_bytes(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices), min_count=0).as_py()
    if pa.types.is_struct(array.type):
        return sum(map(_unpacked_bytes, array.flatten()))
    if pa.types.is_nested(array.type):
        return _unpacked_bytes(array.values)
    return array.nbytes
