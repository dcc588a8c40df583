import hashlib
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmem.corpus import koohii, splits
from kmem.run import folder
from kmem.run.settings import resolve, with_corpus
from kmem.support.errors import KmemError


def table(counts):
    learners = np.repeat([f"L{n:02}" for n in range(len(counts))], counts)
    kanji = [f"k{n}" for count in counts for n in range(count)]
    return pd.DataFrame({"learner": learners, "kanji": kanji, "meaning": "m", "keywords": "a;b"}).assign(
        story=lambda t: t.learner + " on " + t.kanji
    )


@given(st.lists(st.integers(1, 9), min_size=10, max_size=60), st.randoms())
def test_the_split_deals_whole_learners_whatever_the_row_order(counts, random):
    stories = table(counts)
    dealt = splits.split(stories.sample(frac=1, random_state=random.randrange(99)), splits.PAPER_ROUND)
    ranked = sorted(range(len(counts)), key=lambda n: (-counts[n], n))
    expected = {f"L{n:02}": {8: "validation", 9: "test"}.get(rank % 10, "train") for rank, n in enumerate(ranked)}
    assert dealt.split.tolist() == [expected[learner] for learner in dealt.learner]


def test_the_subsample_takes_fixed_intervals():
    kept = splits.subsample(splits.split(table(range(90, 10, -1)), splits.PAPER_ROUND), 0.25)
    assert kept[kept.split == "test"].learner.unique().tolist() == ["L09", "L49"] and kept.learner.nunique() == 20


@pytest.mark.parametrize(
    "values", [{}, {"block_learners": 0, "train_stories": 200}, {"block_learners": 0, "subsample": 0.5}]
)
def test_no_held_out_learner_is_in_any_training_story(values, machine):
    data = splits.load(resolve({"corpus": "sample", "moderation": "none"} | values), machine)
    train, validation, test = (set(t.learner) for t in (data.train, data.validation, data.test))
    assert len(train | validation | test) == len(train) + len(validation) + len(test)
    first = splits.split(splits.read("sample", machine.store), splits.PAPER_ROUND)
    assert not set(first[first.split == "test"].learner) & (train | validation)


def test_tuning_and_testing_train_on_the_same_stories_and_neither_reads_a_toxic_one(machine, monkeypatch):
    monkeypatch.setattr(splits, "toxic", lambda p, machine, stories: np.array([len(s) % 3 == 0 for s in stories], bool))
    values = {"corpus": "sample", "block_learners": 0, "train_stories": 200, "min_stories": 8}
    tuned, tested = (splits.load(resolve(values | {"evaluate_on": on}), machine) for on in ("validation", "test"))
    assert tuned.train.equals(tested.train)
    for data in (tuned, tested):
        assert (pd.concat([data.train, data.held_out, data.history]).story.str.len() % 3).all()


def test_held_out_learners_keep_their_earliest_stories_and_training_keeps_all(small, machine):
    p = small.model_copy(update={"moderation": "none", "block_learners": 0})
    whole, few = splits.load(p, machine), splits.load(p.model_copy(update={"held_out_stories": 2}), machine)
    assert few.train.equals(whole.train)
    for every, kept in ((whole.validation, few.validation), (whole.test, few.test)):
        earliest = [n for _, own in every.groupby("learner") for n in own.sort_values("date", kind="stable").index[:2]]
        assert kept.index.tolist() == sorted(earliest)


def test_the_two_halves_share_out_the_scored_learners_and_change_nothing_else(small, machine):
    p = small.model_copy(update={"moderation": "none", "block_learners": 0})
    whole, first, second = (splits.load(p.model_copy(update={"half": half}), machine) for half in (0, 1, 2))
    assert pd.concat([first.held_out, second.held_out]).sort_index().equals(whole.held_out)
    assert set(first.held_out.learner).isdisjoint(second.held_out.learner)
    assert first.held_out.learner.nunique() - second.held_out.learner.nunique() in (0, 1)
    assert second.train.equals(whole.train) and second.validation.equals(whole.validation)


def test_seen_kanji_drops_just_the_held_out_stories_on_kanji_that_training_lacks(small, machine):
    p = small.model_copy(update={"moderation": "none", "block_learners": 0, "train_stories": 200})
    whole = splits.load(p, machine)
    seen = splits.load(p.model_copy(update={"seen_kanji": True}), machine)
    assert seen.train.equals(whole.train)
    for every, kept in ((whole.validation, seen.validation), (whole.held_out, seen.held_out)):
        assert 0 < len(kept) < len(every)
        assert kept.equals(every[every.kanji.isin(whole.train.kanji)])


@pytest.mark.parametrize(("size", "kept"), [(0, 24), (1, 8), (9, 16)])
def test_thinning_keeps_whole_kanji_and_zero_keeps_all(size, kept):
    thinned = splits.thin(splits.split(table([3] * 10), splits.PAPER_ROUND), size)
    assert thinned.split.value_counts().to_dict() == {"train": kept, "validation": 3, "test": 3}


def test_the_example_is_the_story_before_by_date_then_frame():
    stories = table([3, 1]).assign(date=pd.to_datetime(["2020-02-02", "2020-01-01", "2020-02-02", "2019-01-01"]))
    assert [[e["kanji"] for e in own] for own in splits.with_previous(stories).earlier] == [["k1"], [], ["k0"], []]


def test_a_corpus_file_is_used_whole_or_refused_with_the_cause(machine, tmp_path):
    table([6] * 10).to_csv(tmp_path / "enough.csv", index=False)
    data = splits.load(resolve({"corpus": tmp_path / "enough.csv", "moderation": "none"}), machine)
    assert [len(data.train), len(data.validation), len(data.test)] == [48, 6, 6]
    table([6] * 9 + [2]).to_csv(tmp_path / "few.csv", index=False)
    with pytest.raises(KmemError, match="Too few learners to split: 9"):
        splits.load(resolve({"corpus": tmp_path / "few.csv"}), machine)


def test_the_real_toxicity_model_tells_abuse_from_a_story(machine):
    stories = ["A person rests under a tree.", "Shut up, you stupid idiot, I hate you."]
    assert splits.toxic(resolve({}), machine, stories).tolist() == [False, True]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("Kettle . . . St. Ives . . . lamp.", (["kettle", "St. Ives", "lamp"], "list")),
        ("<i>Kettle</i>&nbsp;. . . <i>lamp</i>. Mind the spout.", (["kettle", "lamp"], "hint")),
        ("Think of a long walk by the sea with a kettle . . . lamp.", ([], "prose")),
        ("", ([], "prose")),
    ],
)
def test_keyword_lists_are_told_from_prose(entry, expected):
    assert koohii.keywords(entry) == expected


@pytest.mark.skipif(not os.environ.get("KMEM_DATA_DIR"), reason="needs the Koohii files in KMEM_DATA_DIR")
def test_the_real_files_give_an_independent_parses_counts(machine):
    corpus = splits.read("koohii", machine.store)
    stories, _, steps = splits.select(corpus, resolve({"block_learners": 0}), machine.store)
    assert len(steps["All stories"]) == 21_947
    assert stories.story.str.contains("</?(?:em|strong|a |span)").mean() < 0.002  # a few typed tags as text
    counts = [len(stories), stories.learner.nunique(), stories.kanji.nunique()]
    assert np.allclose(counts, [9234, 491, 1096], rtol=0.02)


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A server on loopback in the download's place."""
    (tmp_path / "file").write_bytes(b"stories")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.delenv("KMEM_DATA_DIR", raising=False)
    monkeypatch.setattr(koohii, "SOURCE", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(koohii, "FILES", {"file": hashlib.sha256(b"stories").hexdigest()})
    yield server
    server.shutdown()
    server.server_close()


def test_the_download_is_made_once(source, tmp_path, cache):
    assert with_corpus(resolve({})).corpus == "koohii"
    (tmp_path / "file").unlink()
    assert koohii.fetch("file", cache).read_bytes() == b"stories"


def test_a_wrong_checksum_is_refused(source, tmp_path, cache, monkeypatch):
    (tmp_path / "file").write_bytes(b"something else")
    with pytest.raises(KmemError, match="wrong checksum"):
        with_corpus(resolve({}))
    assert not list((cache / "koohii").iterdir())
    monkeypatch.setenv("KMEM_DATA_DIR", str(tmp_path))
    with pytest.raises(KmemError, match="wrong checksum"):
        with_corpus(resolve({}))


def test_only_an_unnamed_corpus_falls_back_to_the_sample(source, capsys):
    source.shutdown()
    source.server_close()
    assert folder.of_run(with_corpus(resolve({}))).path.name == "quick-sample"
    assert "Going on with the bundled sample" in capsys.readouterr().out
    with pytest.raises(KmemError, match="could not be downloaded"):
        with_corpus(resolve({"corpus": "koohii"}))
