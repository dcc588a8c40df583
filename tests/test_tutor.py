import shutil
import sys

import pandas as pd
import pytest
from servers import mock_server, says

from kmem.backends.machine import Machine
from kmem.corpus.reading import read_stories
from kmem.run import cli, models
from kmem.support import keywords
from kmem.support.files import PACKAGE
from kmem.tutor.naming import Unnamed
from kmem.tutor.suggestions import Tutor

EXPORT = PACKAGE / "data/example_stories.csv"


@pytest.fixture
def model(small, cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KMEM_PROJECT", raising=False)
    models.fitted("EM+", small, Machine.from_params(small)).save("runs/smoke/model")
    shutil.rmtree(cache)  # a fitted model stands alone
    return models.load(name="EM+")


def kmem(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["kmem", *map(str, arguments)])
    cli.main()


def test_with_no_model_a_command_says_which_run_to_make(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KMEM_PROJECT", raising=False)
    with pytest.raises(SystemExit, match="no fitted EM\\+ model.*run_all.sh"):
        kmem(monkeypatch, "suggest", "休")


def test_three_different_stories_name_every_keyword(model):
    teacher = Tutor(model, read_stories(EXPORT))
    offers = teacher.suggest(teacher.describe("休", "rest", ["person", "tree"]))
    assert offers.story.nunique() == 3
    assert not any(keywords.missing(story, ["rest", "person", "tree"]) for story in offers.story)
    assert [rule for [rule] in offers.rules] == teacher.favourites("休")[:3]


def test_own_keywords_win_and_missing_names_are_asked_for(model):
    own = pd.DataFrame({"kanji": ["木", "休"], "meaning": ["oak", "nap"], "keywords": [[], []], "story": "A story."})
    assert Tutor(model).describe("休").iloc[0].tolist() == ["休", "rest", ["person", "tree"]]
    assert Tutor(model, own).describe("休").iloc[0].tolist() == ["休", "nap", ["person", "oak"]]
    with pytest.raises(Unnamed) as error:
        Tutor(model).describe("樺")
    assert error.value.parts == ["meaning", "華"]
    assert Tutor(model, names={"華": "splendour"}).describe("樺", "birch").keywords[0] == ["tree", "splendour"]


def test_liking_a_rule_raises_it(model):
    plain, keen = Tutor(model).style.table, Tutor(model, liked=[model.texts[1]]).style.table
    assert plain.you.tolist() == pytest.approx(plain.population.tolist()) and (keen.you - plain.you).argmax() == 1


def test_an_export_becomes_a_picture_and_a_deck_that_anki_imports(model, tmp_path, monkeypatch):
    from anki.collection import Collection, ImportAnkiPackageRequest

    own = read_stories(EXPORT)
    new = next(kanji for kanji in model.book.index if kanji not in set(own.kanji))
    kmem(monkeypatch, "deck", EXPORT, "--add", new)
    anki = Collection(str(tmp_path / "c.anki2"))
    anki.import_anki_package(ImportAnkiPackageRequest(package_path=str(tmp_path / "kmem.apkg")))
    assert len(anki.find_notes("")) == len(own) + 1
    assert len(anki.find_notes("tag:kmem::generated")) == len(own) + 1  # a model wrote the example export too
    assert (tmp_path / "kmem.style.png").read_bytes().startswith(b"\x89PNG")


def test_a_chat_writer_gets_the_rules_and_none_of_the_learners_stories(model, monkeypatch, capsys):
    with mock_server() as server:
        server.script += [says("No keywords.")] + [says(f"Person {n} rests on a tree.") for n in range(9)]
        arguments = ["--meaning", "rest", "--keywords", "person;tree", "--like", 2, "--writer", "big", server.url]
        kmem(monkeypatch, "suggest", "休", "--stories", EXPORT, *arguments)
    sent, out = str(server.requests), capsys.readouterr().out
    assert out.count("rests on a tree") == 3 and "No keywords" not in out and model.texts[1] in sent
    assert not any(story[:25] in sent for story in read_stories(EXPORT).story)
