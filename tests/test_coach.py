"""The coach's widgets, without a browser. test_lab.py has it in one."""

import ipywidgets as w
import numpy as np
import pandas as pd
import pytest
from learner import STARRED, SUGGESTED, UNSHOWN, plant_corpus, tutor

from kmem.corpus import koohii
from kmem.tutor import cards, kept, lookup, people, style
from kmem.tutor.coach import Coach
from kmem.tutor.naming import NO_STORIES

MINE = "My uncle, a person of leisure, pays a tree to let him rest."
NAP = ("休", "rest", "2020-03-01", "A *person* naps under a *tree*.")


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Opens a coach on 休, as a new kernel would. Its corpus has two entries."""
    entries = [("1038", "rest", "休", "キュウ", "やす.む"), ("137", "water", "水", "スイ", "みず、みず-")]
    fields = [["", "", frame, meaning, kanji, *[""] * 11, on, kun] for frame, meaning, kanji, on, kun in entries]
    pd.DataFrame({"flds": map("\x1f".join, fields)}).to_csv(tmp_path / "database.csv")
    monkeypatch.setattr(koohii, "fetch", lambda name, cache: tmp_path / name)
    monkeypatch.setattr(lookup, "_index", lookup._index.__wrapped__)
    monkeypatch.setattr(style, "evidence", lambda model, stories: np.array([[1.0, -1.0]]))
    return lambda *rows, **more: Coach(tutor(tmp_path, *rows), tmp_path / "kept.json", "休", **more)


def widgets(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from widgets(child)


def shown(widget):
    return " ".join(child.value for child in widgets(widget) if isinstance(child, w.HTML))


def click(widget, label):
    next(child for child in widgets(widget) if isinstance(child, w.Button) and child.description == label).click()


def restore(coach, text):
    click(next(row for row in coach.stories.children if text in shown(row)), "Restore")


def kept_card(coach):
    return kept.read(coach.path).cards[coach.kanji.value]


def test_opening_the_coach_writes_nothing(start, tmp_path):
    assert start().meaning.placeholder == "rest"
    assert [file.name for file in tmp_path.iterdir()] == ["database.csv"]


def test_a_draft_outlasts_another_kanji_and_a_restart(start):
    coach = start()
    coach.draft.value = MINE
    coach.meaning.value = "repose"
    coach.kanji.value = "林"
    assert (coach.draft.value, coach.meaning.value) == ("", "")
    coach.kanji.value = "休"
    for each in (coach, start()):
        assert (each.draft.value, each.meaning.value) == (MINE, "repose")


def test_a_draft_that_was_used_over_or_typed_over_can_be_restored(start):
    coach = start()
    coach.draft.value = MINE
    click(coach.panel, "Suggest three stories")
    click(coach.offers, "Use")
    assert coach.draft.value == SUGGESTED[0]
    coach = start()
    restore(coach, "My uncle")
    assert coach.draft.value == MINE
    coach.draft.value = "Something else entirely."
    coach.draft.value = "x"
    restore(coach, "Something else")
    assert coach.draft.value == "Something else entirely."


def test_two_coaches_lose_neither_draft(start):
    first, second = start(), start()
    first.draft.value = "One."
    second.draft.value = "Two."
    assert start().draft.value == "Two." and "One." in shown(start().stories)


def test_keep_shows_what_it_replaces_and_can_be_undone(start):
    coach = start(NAP)
    assert "A person naps under a tree." in shown(coach.stories)
    for story in (MINE, MINE + " Twice."):
        coach.draft.value = story
        click(coach.panel, "Keep")
    restore(coach, "Earlier:</b> My uncle")
    click(coach.panel, "Keep")
    assert kept_card(coach).story == MINE and "Twice." in shown(coach.stories)
    click(coach.panel, "Unkeep")
    assert cards.for_deck(coach.teacher.naming, coach.path).story.tolist() == ["A person naps under a tree."]
    assert MINE in shown(start().stories)


def test_a_pasted_suggestion_is_model_written_and_a_retyped_one_is_not(start):
    click(start().panel, "Suggest three stories")
    coach = start()
    for story, source in [(SUGGESTED[1], "generated"), (SUGGESTED[1] + " Brr.", "edited"), (MINE, "own")]:
        coach.draft.value = story
        click(coach.panel, "Keep")
        assert kept_card(coach).source == source


@pytest.fixture
def with_people(start, tmp_path, monkeypatch):
    plant_corpus(monkeypatch)
    return Coach(tutor(tmp_path, others=people.read(NO_STORIES)), tmp_path / "kept.json", "休")


def test_the_three_most_starred_come_before_the_models_with_their_authors(with_people):
    click(with_people.panel, "Suggest three stories")
    rows = list(map(shown, with_people.offers.children))
    assert ["CC BY-NC-SA" in row for row in rows] == [True] * 3 + [False] * 3
    assert STARRED in rows[0] and "&lt;b&gt;bo" in rows[0] and "VILE" not in str(rows)


@pytest.mark.parametrize(
    ("story", "credit"),
    [(STARRED, ("koohii", "<b>bo</b>")), (f"In my town: {UNSHOWN}", ("adapted", "dee")), (MINE, ("own", ""))],
)
def test_a_pasted_story_is_its_authors_even_if_it_was_never_shown(with_people, story, credit):
    with_people.draft.value = story
    click(with_people.panel, "Keep")
    assert (kept_card(with_people).source, kept_card(with_people).author) == credit


def test_a_persons_story_can_be_kept_for_a_kanji_with_no_keywords(with_people):
    with_people.kanji.value = "毛"
    click(with_people.panel, "Suggest three stories")
    click(with_people.offers, "Use")
    click(with_people.panel, "Keep")
    assert (kept_card(with_people).meaning, kept_card(with_people).author) == ("fur", "cy")


def test_a_suggestion_from_the_notebook_above_is_model_written_too(start, tmp_path):
    teacher = tutor(tmp_path)
    coach = start(shown=teacher.suggest(teacher.describe("休")))
    coach.draft.value = SUGGESTED[2]
    click(coach.panel, "Keep")
    assert kept_card(coach).source == "generated"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("Resting", ["休 rest"]),
        ("water", ["水"]),
        ("1038", ["休 rest"]),
        ("＃１３７", ["水"]),
        ("休林", ["休 rest", "林 grove", "休林 as a word"]),
        ("やすみ", ["休 rest", "やすみ as a word"]),
        ("すい", ["水", "すい as a word"]),
        ("ミズ", ["水", "ミズ as a word"]),
        ("9999", []),
        ("<b>", []),
        ("", []),
    ],
)
def test_anything_but_a_kanji_gets_choices_and_leaves_no_old_values(start, typed, offered):
    coach = start(NAP)
    coach.draft.value = MINE
    coach.kanji.value = typed
    assert [button.description for button in coach.choices.children] == offered
    assert coach.hint.value.startswith("Which" if offered else "Type a kanji")
    assert not any([coach.draft.value, coach.picture.value, coach.meaning.placeholder, coach.words.placeholder])
    assert not coach.stories.children and not coach.feedback.value
    if offered:
        coach.choices.children[0].click()
        assert coach.kanji.value == offered[0][0]


def test_with_no_network_a_word_is_still_offered(start, monkeypatch):
    def offline(name, cache):
        raise koohii.Unreachable("No network.")

    monkeypatch.setattr(koohii, "fetch", offline)
    coach = start()
    coach.kanji.value = "やすみ"
    assert "No network." in coach.hint.value and len(coach.choices.children) == 1


def test_naming_the_missing_component_keeps_the_others(start):
    coach = start()
    coach.kanji.value = "樺"
    assert "a name for 華" in coach.hint.value
    [box] = coach.parts.children
    box.value = "splendour"
    coach.meaning.value = "birch"
    coach.draft.value = "A birch."
    assert coach.words.value == "tree; splendour" and not coach.hint.value
    assert "Missing:</b> tree, splendour." in coach.feedback.value


@pytest.mark.parametrize(
    ("typed", "words"), [("", ["hiker", "oak"]), ("man, log", ["man", "log"]), ("man, tall; log", ["man, tall", "log"])]
)
def test_keywords_come_from_commas_or_koohiis_marks(start, typed, words):
    coach = start()
    coach.words.value = typed
    coach.draft.value = "A *hiker* takes a #rest#\nby an *oak*."
    click(coach.panel, "Keep")
    assert (kept_card(coach).keywords, kept_card(coach).story) == (words, "A hiker takes a rest\nby an oak.")


def test_a_double_click_suggests_once(start, monkeypatch):
    monkeypatch.setattr("kmem.tutor.coach.DOUBLE_CLICK", 60)
    coach = start()
    click(coach.panel, "Suggest three stories")
    click(coach.panel, "Suggest three stories")
    assert coach.teacher.asked == 1


def test_a_draft_that_cannot_be_saved_stays_in_the_box(start):
    coach = start()
    coach.path.write_text("{")
    coach.draft.value = MINE
    coach.kanji.value = "林"
    assert coach.draft.value == MINE and "left as it is" in coach.hint.value
    assert coach.path.read_text() == "{"
