import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from anki.collection import ImportAnkiPackageRequest
from bs4 import BeautifulSoup
from learner import MODEL, STARRED, plant_corpus
from servers import mock_server, says
from test_deck import collection  # noqa: F401
from whole import call

from kmem.backends.machine import Machine
from kmem.beyond.selection import Selector
from kmem.corpus import splits
from kmem.corpus.reading import read_stories
from kmem.engine import writing
from kmem.run import cli, models
from kmem.support import keywords
from kmem.support.files import PACKAGE
from kmem.tutor import adding, people
from kmem.tutor.naming import Unnamed
from kmem.tutor.suggestions import Tutor

EXPORT = PACKAGE / "data/example_stories.csv"


@pytest.fixture
def model(small, cache):
    models.fitted("EM+", small, Machine.from_params(small)).save("runs/smoke/model")
    shutil.rmtree(cache)  # a fitted model stands alone
    return models.load(name="EM+")


def kmem(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["kmem", *map(str, arguments)])
    cli.main()


@pytest.fixture(autouse=True)
def moderated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KMEM_PROJECT", raising=False)
    return plant_corpus(monkeypatch)


def export(*rows):
    """Each row is a kanji and a story."""
    pd.DataFrame(rows, columns=["kanji", "story"]).assign(keyword="mine", last_edited="2020-03-01").to_csv("my.csv")
    return "my.csv"


def queue(anki):
    """Import the deck, and return its notes as Anki would teach them."""
    anki.import_anki_package(ImportAnkiPackageRequest(package_path="kmem.apkg"))
    anki.decks.select(anki.decks.id("kmem"))
    return [anki.get_note(queued.card.note_id) for queued in anki.sched.get_queued_cards(fetch_limit=20).cards]


def test_with_no_model_the_next_cards_are_peoples_and_come_first(collection, moderated, monkeypatch, capsys, caplog):  # noqa: F811
    kmem(monkeypatch, "deck", export(("古", "Mine."), ("鬱", "Not in the book.")), "--next", 4)
    notes = queue(collection)
    assert [note["Kanji"] for note in notes] == list("休毛剥古鬱")
    assert (notes[0]["Story"], notes[0].tags) == (STARRED, ["kmem::koohii"])
    links = BeautifulSoup(notes[0].cards()[0].answer(), "html.parser").select(".mark a")
    assert [link.text for link in links] == ["<b>bo</b>", "Kanji Koohii", "CC BY-NC-SA 3.0"]
    assert links[0]["href"] == "https://kanji.koohii.com/profile/%3Cb%3Ebo%3C%2Fb%3E"
    out = capsys.readouterr().out
    assert STARRED in out and "VILE" not in out and out.count("run_all.sh") == 1 and "Skipped 林" in caplog.text
    assert len(moderated) == 5  # the three cards, and the two that were refused


def test_new_cards_go_before_a_deck_imported_earlier_and_replace_no_note(collection, monkeypatch):  # noqa: F811
    kmem(monkeypatch, "deck", export(("古", "Mine."), ("休", "Mine too.")))
    queue(collection)
    kmem(monkeypatch, "deck", "--add", "6", "毛休", "剝", "999")
    notes = queue(collection)
    assert [note["Kanji"] for note in notes] == list("木毛剝古休") and notes[-1]["Story"] == "Mine too."


@pytest.mark.parametrize(("frames", "first"), [([], 1), ([3, 70], 71), ([*range(1, 40, 2), 390], 40)])
def test_next_follows_the_learners_last_kanji_but_not_a_stray(frames, first):
    book = pd.DataFrame({"frame": range(1, 401)}, index=[f"k{n}" for n in range(1, 401)])
    own = pd.DataFrame({"kanji": [f"k{n}" for n in frames]})
    assert adding.following(own, book, {f"k{first + 1}"}, 2) == [f"k{first}", f"k{first + 2}"]


def test_with_no_model_suggest_shows_the_three_most_starred(monkeypatch, capsys):
    kmem(monkeypatch, "suggest", "休")
    assert re.findall(r"By (\S+),", capsys.readouterr().out) == ["<b>bo</b>", "ann", "cy"]
    with pytest.raises(SystemExit, match="no model to write one"):
        kmem(monkeypatch, "suggest", "樺")


def test_with_no_corpus_a_deck_is_still_made_and_torch_is_not_loaded(tmp_path):
    script = "import sys; from kmem.run import cli; cli.main(); print('torch' in sys.modules)"
    out = call(tmp_path, sys.executable, "-c", script, "deck", EXPORT, env={"KMEM_DATA_DIR": str(tmp_path)})
    assert "Going on without other people's stories" in out and "False" in out.splitlines()
    assert (tmp_path / "kmem.apkg").exists()


def test_a_model_of_the_sample_fills_a_gap_only_when_it_is_named(model, collection, monkeypatch, caplog):  # noqa: F811
    arguments = ["deck", export(("古", "Mine.")), "--add", "林樺"]
    kmem(monkeypatch, *arguments)
    assert [note["Kanji"] for note in queue(collection)] == ["古"]
    assert Path("kmem.style.png").read_bytes().startswith(b"\x89PNG")
    kmem(monkeypatch, *arguments, "--run", "runs/smoke")
    assert [note.has_tag("kmem::generated") for note in queue(collection)] == [True, False]
    assert "Add --name 樺=NAME --name 華=NAME" in caplog.text


def test_a_decks_cards_take_turns_with_the_likeliest_rules(model, monkeypatch):
    monkeypatch.setattr(Tutor, "favourites", lambda *_: model.texts)
    monkeypatch.setattr(Tutor, "suggest", lambda self, about, rules, count: rules[0])
    teacher = Tutor(model)
    asked = {teacher.for_card(teacher.describe(kanji, "any", ["thing"])) for kanji in "一二三四五六七八九十百千万"}
    assert asked == set(model.texts[:3])


def test_lm1_is_shown_the_learners_closest_stories_and_none_of_a_strangers(model, monkeypatch):
    rows = [("林", "Two oaks."), ("休", "On this very kanji."), ("古", "Third newest."), ("明", "The newest.")]
    rows += [("毛", "Second newest."), ("木", STARRED)]
    dates = [f"2020-03-0{day}" for day in (1, 9, 2, 4, 3, 8)]
    own = read_stories(pd.DataFrame(rows, columns=["kanji", "story"]).assign(meaning="mine", date=dates))
    prompts = set()

    def texts(weights, asks, limit):
        prompts.update(ask.prompt for ask in asks)
        return [("A person may rest up a tree, if the owls allow.", True)] * len(asks)

    monkeypatch.setattr(writing, "texts", texts)
    book = MODEL.book
    for name, expected in [("EM+", ["Second newest.", "The newest.", "Two oaks."]), ("EM", [])]:
        teacher = Tutor(replace(model, name=name, book=book), own, others=people.read(own))
        teacher.suggest(teacher.describe("休", "rest", ["person", "tree"]), count=1)
        assert re.findall(r"Earlier, .*?\): (.*)", prompts.pop()) == expected


def test_an_earlier_story_is_not_retold_but_its_signature_may_recur(model, monkeypatch):
    long = "Last winter my uncle sold every lamp in the house and sat for weeks in the dark, humming to his goat."
    own = read_stories(export(("古", "A monk climbs the old wall to nap, as my gran always says."), ("毛", long)))
    drafts = [
        "A person climbs the old tree to rest, as my gran always says.",
        f"A person, a tree and a rest, and here is why I think of them together each time. {long[:70]}",
        "No person should rest under a tree in a storm, as my gran always says.",
    ]
    drawn = pd.DataFrame({"row": 0, "story": drafts, "ended": True})
    monkeypatch.setattr(Selector, "_candidates", lambda *_: drawn)
    teacher = Tutor(model, own)
    assert [story for _, story in teacher._drafts(teacher.describe("休"), [[]], 0, 0)] == drafts[2:]


def test_the_style_leaves_out_seven_words_of_someone_elses(model):
    seven, six = (" ".join(STARRED.upper().split()[2 : 2 + n]) for n in (7, 6))
    own = read_stories(export(("古", f"Well, {seven}!"), ("休", f"Well, {six}!")))
    summary = Tutor(model, own, others=people.read(own)).style.summary
    assert "Based on 1 of your stories" in summary and summary.endswith("someone else's story: 1.")


@pytest.mark.parametrize(("day", "copied"), [("2009-05-06 10:30", 0), ("2020-03-01", 1)])
def test_a_learner_who_is_in_the_corpus_has_not_copied_themselves(day, copied):
    own = read_stories(pd.DataFrame([{"kanji": "休", "meaning": "rest", "story": STARRED, "date": day}]))
    assert len(people.sharing(own, people.read(own))) == copied


@pytest.mark.parametrize(
    "echo",
    [
        "Story for 休, rest: person, tree.",
        "休, rest: person, tree. Nice.",
        "Rest, a person, a tree.",
        "Story: a person naps by a tree to rest.",
        "A person naps by a tree to rest. (Draft 1.2)",
        "A person naps by a tree to rest. (Star a famous person)",
        "A person naps by a tree to rest. (Star a person or movie plot)",
        "A person naps by a tree to rest, starring some famous actor.",
        "A person naps by a tree to rest. Just add but to it.",
        "Ask a question: does a person rest by a tree?",
        "Tell it in your words: a person naps by a tree to rest.",
    ],
)
def test_an_echo_of_the_prompt_or_a_rule_is_not_offered(echo):
    good = [
        "A person (my aunt) lies under a tree to rest and sees a star.",
        "Rest: what a person does up a tree house.",
    ]
    rules = [
        "Star a famous person or character.",
        "Ask a question.",
        "Tell it in the first person.",
        "Add a twist with but.",
    ]
    replies = iter([echo, good[0], good[1]])
    writer = SimpleNamespace(write=lambda texts: [next(replies) for _ in texts])
    teacher = Tutor(SimpleNamespace(**vars(MODEL) | {"texts": rules}), writer=writer)
    assert sorted(teacher.suggest(teacher.describe("休"), rules[:1], count=2).story) == good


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


def test_a_chat_writer_gets_the_rules_and_none_of_the_learners_stories(model, monkeypatch, capsys):
    with mock_server() as server:
        server.script += [says("No keywords.")] + [says(f"Person {n} rests on a tree.") for n in range(9)]
        arguments = ["--meaning", "rest", "--keywords", "person;tree", "--like", 2, "--writer", "big", server.url]
        kmem(monkeypatch, "suggest", "休", "--stories", EXPORT, *arguments)
    sent, out = str(server.requests), capsys.readouterr().out
    assert out.count("rests on a tree") == 3 and "No keywords" not in out and model.texts[1] in sent
    assert not any(story[:25] in sent for story in read_stories(EXPORT).story)


def test_a_file_of_several_learners_stories_is_not_taken_for_ones_own(monkeypatch):
    with pytest.raises(SystemExit, match="by 70 learners"):
        kmem(monkeypatch, "deck", splits.SAMPLE)
