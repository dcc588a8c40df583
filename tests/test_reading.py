import csv
import gzip
import io
import random
import unicodedata
import zipfile
from datetime import datetime
from importlib.resources import files

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from kmem import read_stories
from kmem.corpus import reading, sheets, sizes
from kmem.support.errors import KmemError

HEADER = "learner,kanji,meaning,keywords,story,date\n"
CLEAN = (
    HEADER + '007,休,null,person;tree,"I nap, ""briefly"".\n# Zzz",2024-01-31 08:30:00\n'
    "None,勉強,study,,Study hard,2024-02-03 00:00:00\n"
)
ROWS = [
    ["007", "休", "null", ["person", "tree"], 'I nap, "briefly".\n# Zzz', datetime(2024, 1, 31, 8, 30)],
    ["None", "勉強", "study", [], "Study hard", datetime(2024, 2, 3)],
]
FRAME = pd.DataFrame(ROWS, columns=HEADER.strip().split(","))
EXPORT = "framenr,kanji,keyword,public,last_edited,story\r\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "stories").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_stories(tmp_path / "stories")

    return read


def dated(first, second):
    return CLEAN.replace("2024-01-31", first).replace("2024-02-03", second)


def workbook(*tables):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yy hh:mm"}) as book:
        for rows in tables:
            sheet = book.add_worksheet()
            for n, row in enumerate(rows):
                sheet.write_row(n, 0, row)
    return file.getvalue()


def zipped(name):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, "")
    return file.getvalue()


CELLS = [list(FRAME), *FRAME.assign(keywords=["person;tree", ""]).values.tolist()]
ANKI = (
    '#separator:tab\n#html:true\n#tags column:4\n山\thill\t"<div>Up&nbsp;<b>hi</b>gh</div>1 &lt; 2[sound:a.mp3]"\tn5\n'
)
SAVED = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ["utf-8-sig", "utf-16", "utf-32", "cp932"]},
    **{f"line ends {end!r}": CLEAN.replace("\n", end) for end in ["\r\n", "\r"]},
    **{f"separator {sep!r}": FRAME.to_csv(sep=sep) for sep in ",;\t|"},
    "quoted and reordered": FRAME.iloc[:, ::-1].to_csv(quoting=csv.QUOTE_ALL),
    "header spelling": CLEAN.replace(HEADER, "Learner, KANJI ,Meaning,Key words,Story,Date,Notes\n"),
    "title rows": 'sep=,\n"My kanji, story by story\n\n' + CLEAN,
    "empty rows": CLEAN.replace("None", "\n  \n,,,,,\nNone") + ",,,,,\n",
    "odd spaces": CLEAN.replace("Study hard", " Study\xa0hard\u200b\0 ").replace(";", " ； "),
    "day first": dated("31.01.2024", "03.02.2024"),
    "day first and ISO": dated("31/1/24", "2024-02-03"),
    "month first": dated("1/31/2024", "2/3/2024"),
    "month names": dated("31 Jan 2024", "3 February 2024"),
    "zone": CLEAN.replace(" 08:30:00", "T17:30:00+09:00"),
    "json": FRAME.to_json(orient="records", lines=True, date_format="iso"),
    "json milliseconds": FRAME.assign(date=[1706689800000, 1706918400000]).to_json(orient="records", lines=True),
    "json with a comment": "# mine\n" + FRAME.to_json(orient="records", lines=True, date_format="iso"),
    "other column names": CLEAN.replace(HEADER, "user,word,definition,keyword,mnemonic,date\n"),
    "workbook": workbook(CELLS),
    "workbook with a cover and a title": workbook([["Read me"]], [["My stories"], [], *CELLS]),
    "parquet with deltas": FRAME.to_parquet(use_dictionary=False, column_encoding={"story": "DELTA_BYTE_ARRAY"}),
    "parquet in groups": FRAME.to_parquet(row_group_size=1),
    "parquet": FRAME.to_parquet(),
    "parquet with an index": FRAME.set_index("learner").assign(extra=1).to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_however_it_was_saved(read, name):
    stories = read(SAVED[name])
    pd.testing.assert_frame_equal(stories, FRAME)
    assert not any(stories.attrs["skipped"].values())


REFUSED = {
    "empty": "",
    "no column named 'meaning'": CLEAN.replace("meaning", "gloss"),
    "no column named 'story'": EXPORT.replace("story", "text"),
    "no header.* 2 'up, high'.*\nkanji,meaning,story": '山,"up, high",Zzz\n',
    "no header.* 1 '山', 2 'hill', 3 '<div>.*\nkanji\tmeaning\tstory": ANKI,
    "no header.* 1 '山'": workbook([["山", "hill", "Zzz"]]),
    "Anki package.*Notes in Plain Text": zipped("collection.anki2"),
    "flashcard export.*My Stories": "FrameNumber,Kanji,Keyword,LeitnerBox\n1,一,one,2\n",
    "'story' appears twice": CLEAN.replace("date", "Story"),
    "line 4 has more cells": CLEAN.replace("Study hard", "Study, hard"),
    "line 4 is not valid CSV": CLEAN.replace("Study hard", '"Study hard'),
    "line 4: the story .* over 5,000": CLEAN.replace("hard", "x" * 5000),
    "line 2: the kanji '\\?' was lost": CLEAN.encode("cp1252", errors="replace"),
    "line 2: the date '01/02/2024.* day or the month": dated("01/02/2024", "03/02/2024"),
    "line 4: the date 'soon.* cannot be read": dated("2024-01-31", "soon"),
    "line 3 is not JSON": SAVED["json"] + '{"learner": ',
    "story is a list": SAVED["json"].replace('"Study hard"', '["a"]'),
    "Parquet file is damaged": SAVED["parquet"][:-20],
    "workbook is damaged": SAVED["workbook"][:-20],
    "not an .xlsx workbook": zipped("content.xml"),
    "older encoding": "word,definition,mnemonic\nBär,bear,It won’t bite\n".encode("cp1252"),
    "no column named 'kanji'": pd.DataFrame({"other": [1]}).to_parquet(),
    "compressed": gzip.compress(CLEAN.encode()),
    "binary": random.Random(0).randbytes(5000),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_cause(read, cause):
    with pytest.raises(KmemError, match=f"stories: .*{cause}"):
        read(REFUSED[cause])


@pytest.mark.parametrize("damage", [b"\xe5", b"\xe5\xb1", b"\xe9 and more\n"])
@pytest.mark.parametrize("kanji", ["山", "火山", "é"])
def test_damaged_utf8_is_not_read_as_another_encoding(read, kanji, damage):
    with pytest.raises(KmemError, match="cut short or damaged"):
        read(f"kanji,meaning,story\n{kanji},hill,Up ".encode() + damage)


def test_a_cell_that_made_a_pattern_backtrack(read):
    kanji = "é" * 200 + "ab"
    assert list(read(f"kanji,meaning,story\n{kanji},x,y").kanji) == [kanji]


def test_a_damaged_parquet_footer_is_read_or_refused(tmp_path):
    data = FRAME[["keywords", "story"]].to_parquet()
    refused = 0
    for n in range(len(data) - 8 - int.from_bytes(data[-8:-4], "little"), data.index(b"pandas")):
        (tmp_path / "stories").write_bytes(data[:n] + bytes([data[n] ^ 2]) + data[n + 1 :])
        try:
            sheets.read_table(tmp_path / "stories", ["keywords", "story"])
        except KmemError:
            refused += 1
    assert refused


LONG = "x" * 4000
PACKED = {
    "dictionary": ([LONG] * 1000, {}),
    "category": (pa.array([LONG] * 1000).dictionary_encode(), {}),
    "list": ([[LONG] * 1000], {}),
    "fixed length": (pa.array([LONG.encode()] * 1000, pa.binary(len(LONG))), {}),
    "prefixes": ([LONG] * 1000, {"use_dictionary": False, "column_encoding": {"story": "DELTA_BYTE_ARRAY"}}),
    "compression": ([LONG] * 1000, {"use_dictionary": False}),
    "run of nulls": (pa.nulls(10**6, pa.string()), {}),
}


@pytest.mark.parametrize("name", PACKED)
def test_parquet_is_measured_before_it_is_unpacked(read, monkeypatch, name):
    cells, options = PACKED[name]
    file = io.BytesIO()
    pq.write_table(pa.table({"story": cells}), file, compression="zstd", **options)
    assert len(file.getvalue()) < 30_000
    monkeypatch.setattr(sizes, "MAX_FILE_BYTES", 10**6)
    monkeypatch.delattr(pq.ParquetFile, "read")
    with pytest.raises(KmemError, match="over the limit"):
        read(file.getvalue())


@pytest.mark.parametrize(
    "rows",
    [[[LONG]] * 1000, [[f"{n}{LONG}"] for n in range(1000)], [["kanji"], *[[]] * 1000, [None] * 16_000 + ["far"]]],
    ids=["shared text", "compression", "far corner"],
)
def test_a_workbook_is_measured_before_it_is_unpacked(read, monkeypatch, rows):
    monkeypatch.setattr(sizes, "MAX_FILE_BYTES", 10**6)
    monkeypatch.delattr(pd, "read_excel")
    with pytest.raises(KmemError, match="over the limit"):
        read(workbook(rows))


@pytest.mark.parametrize(
    "content",
    [
        "Kanji,Meaning,Story\n山,hill,Up high 1 < 2",
        workbook([["Kanji", "Meaning", "Story"], ["山", "hill", "Up high 1 < 2"]]),
        "kanji\tmeaning\tstory\n" + ANKI,
        "kanji, meaning, story\n" + ANKI,
        ANKI.replace("山", "#columns:Kanji\tMeaning\tStory\tTags\n山"),
    ],
    ids=["csv", "workbook", "anki", "anki with commas", "anki columns"],
)
def test_a_learners_own_sheet(read, content):
    stories = read(content)
    assert stories.iloc[:, :5].values.tolist() == [["you", "山", "hill", [], "Up high 1 < 2"]]
    assert not any(stories.attrs["skipped"].values())


def test_a_sheet_left_unread_is_reported(read, caplog):
    assert len(read(workbook(CELLS, CELLS[:2]))) == 2 and "Only the sheet 'Sheet1'" in caplog.text


def test_a_dataframe_reads_as_a_file_does():
    frame = pd.read_parquet(io.BytesIO(SAVED["parquet with an index"]))
    before = frame.copy()
    pd.testing.assert_frame_equal(read_stories(frame), FRAME)
    pd.testing.assert_frame_equal(frame, before)
    gaps = pd.concat([FRAME, FRAME.assign(story=pd.NA, date=pd.NaT)])
    assert read_stories(gaps).attrs["skipped"]["empty"] == 2
    with pytest.raises(KmemError, match="The DataFrame: no column named 'story'"):
        read_stories(FRAME.drop(columns="story"))


def test_any_table_can_be_read(tmp_path):
    (tmp_path / "mine.csv").write_text("ID;other;Text\n007;x;null\n\n8;y;\n")
    table = sheets.read_table(tmp_path / "mine.csv", ["id", "learner", "text"])
    assert table.to_dict("index") == {2: {"id": "007", "text": "null"}, 4: {"id": "8", "text": ""}}


def test_of_rows_that_differ_only_in_date_the_newest_stays(read):
    rows = ["Tall,2024-01-01", "Tall,", "Short,2024-01-02", "Tall,3 Jan 2024", "Tall,2023-01-01"]
    stories = read(HEADER + "".join(f"a,木,tree,,{row}\n" for row in rows))
    assert list(zip(stories.story, stories.date.dt.day)) == [("Short", 2), ("Tall", 3)]
    assert stories.attrs["skipped"]["duplicate"] == 3


def test_placeholders_are_kept_and_counted(read, caplog):
    stories = read("kanji,keyword,story\n罒,Unicode #32594,A net\n符,Unicode,A sign\n")
    assert list(map(reading.is_placeholder, stories.meaning)) == [True, False]
    assert "1 with a placeholder for a meaning: 罒" in caplog.text


@pytest.mark.parametrize("encoding", ["euc_jp", "gbk", "big5", "euc_kr"])
def test_a_wrong_guess_at_the_encoding_is_refused(read, encoding):
    with pytest.raises(KmemError, match="encoding.*save .* as CSV UTF-8"):
        read((HEADER + "a,活,lively,,Wet.\na,信,faith,,True.\n").encode(encoding))


def test_missing_and_oversized_files(read, tmp_path, monkeypatch):
    with pytest.raises(KmemError, match="absent.csv.*No such file"):
        read_stories(tmp_path / "absent.csv")
    monkeypatch.setattr(sizes, "MAX_FILE_BYTES", 10)
    with pytest.raises(KmemError, match="over the limit"):
        read(CLEAN)


def test_lookalike_learners_are_reported_not_merged(read, caplog):
    stories = read(HEADER + "ann,木,tree,,Tall\nANN,木,tree,,Tall\n")
    assert list(stories.learner) == ["ann", "ANN"] and "['ann', 'ANN']" in caplog.text


def test_an_export_saved_again_by_a_spreadsheet(read):
    stories = read(EXPORT.replace(",", ";") + "9;真;TRUE;0;31.01.2024 08:30;So #true#\r\n")
    assert stories.values.tolist() == [["you", "真", "true", [], "So true", datetime(2024, 1, 31, 8, 30)]]


def test_a_guessed_encoding_is_reported(read, caplog):
    read(SAVED["cp932"])
    assert "read as cp932" in caplog.text


@pytest.mark.parametrize("content", [HEADER, EXPORT, FRAME[:0].to_parquet()], ids=["corpus", "export", "parquet"])
def test_a_header_alone_gives_no_stories(read, content):
    pd.testing.assert_frame_equal(read(content), FRAME[:0])


def test_odd_rows_are_counted_and_logged(read, caplog):
    rows = [
        "a,木,tree,,Tall",
        "a,木,tree,,Tall",
        "b,木,tree,,Tall",
        ",木,tree,,x",
        "a,,tree,,x",
        "a,木,,,x",
        "a,木,tree",
    ]
    stories = read(HEADER.replace(",date", "") + "\n".join(rows))
    assert list(stories.learner) == ["a", "b"] and stories.date.isna().all()
    reasons = ["duplicate", "without a learner", "without a kanji", "without a meaning", "empty"]
    assert stories.attrs["skipped"] == dict.fromkeys(reasons, 1)
    assert all(f"1 {reason}" in caplog.text for reason in reasons)


@pytest.mark.parametrize(
    ("written", "story", "keywords"),
    [
        ("A *person* and a *Person*, *tree,* #rest#ed", "A person and a Person, tree, rested", ["person", "tree"]),
        ("One *stray mark and an *old tree*, #2", "One *stray mark and an old tree, #2", ["old tree"]),
        ("**#Rest#** by *{木}* of {12} {sic}", "Rest by 木 of frame 12 sic", ["木"]),
        ("a\\tb\r\n\n#c#\u3000d\u200b < e \\n", "a b c d < e \\n", []),
        ("A *man *by the* oak* and * a log *", "A man by the oak and a log", ["man", "oak", "a log"]),
        ("*man* (*{人}*), *{木}* *oak*, *sun {日}*", "man (人), 木 oak, sun 日", ["man", "oak", "sun"]),
        ("An *oak*, more *Oaks*; he *rests*", "An oak, more Oaks; he rests", ["oak"]),
        ("#4# *men*, 3 * 4 * 5, #1 or #2, a {", "4 men, 3 * 4 * 5, #1 or #2, a {", ["men"]),
        ("In C# I #rest#, 2 * 3 *days*", "In C# I rest, 2 * 3 days", ["days"]),
        ("http://a.test/#x and http://b.test/#y #rest#", "http://a.test/#x and http://b.test/#y rest", []),
        ("Pasted (★ story by me)", "Pasted (★ story by me)", []),
    ],
)
def test_export(read, written, story, keywords):
    stories = read(
        f'{EXPORT}1,休,"rest",0,2024-01-31 08:30:00,"{written}"\r\n'
        '2,林,"grove",1,,"Two\ntrees (★ story by a.b (c))"\r\n3,川,"river",0,2024-02-01 09:00:00," "\r\n'
    )
    assert stories.values.tolist() == [["you", "休", "rest", keywords, story, datetime(2024, 1, 31, 8, 30)]]
    assert stories.attrs["skipped"].items() >= {"starred": 1, "empty": 1}.items()


def test_the_bundled_example():
    stories = read_stories(files("kmem") / "data" / "example_stories.csv")
    assert len(stories) == 31 and stories.attrs["skipped"].items() >= {"starred": 1, "empty": 1}.items()
    assert all(meaning in story for meaning, story in zip(stories.meaning, stories.story))


letters = st.characters(categories=["L", "M", "N", "P", "S"], exclude_characters=";；?\ufffd[")
words = st.text(letters | st.sampled_from(" \n\t\u2028,\"'\\"), min_size=1).map(str.strip).filter(bool)
words |= st.sampled_from(["null", "NaN", "007", "1e3", "=1+1", "<b>$x$</b>", "{{a}}", "\ufa19", "e\u0301"])
records = st.tuples(words, words, words, st.lists(words, max_size=3), words)


@seed(0)
@settings(max_examples=40, deadline=None, database=None)
@given(st.lists(records, min_size=1, max_size=4), st.sampled_from([",", "\t", "json", "parquet"]))
def test_round_trip(tmp_path_factory, records, form):
    path = tmp_path_factory.getbasetemp() / "round-trip"
    frame = pd.DataFrame(
        [(f"{i}{learner}", *rest) for i, (learner, *rest) in enumerate(records)], columns=FRAME.columns[:5]
    )
    if form == "parquet":
        frame.to_parquet(path)
    elif form == "json":
        frame.to_json(path, orient="records", lines=True, force_ascii=False)
    else:
        frame.assign(keywords=frame.keywords.map(";".join)).to_csv(path, sep=form, index=False)

    def composed(cell):
        return list(map(composed, cell)) if isinstance(cell, list) else unicodedata.normalize("NFC", cell)

    assert read_stories(path).iloc[:, :5].values.tolist() == composed(frame.values.tolist())
