"""From an export and kept stories to notes, through Anki's own importer."""

import json
import os
import shutil
import time

import pytest
from anki.collection import ImportAnkiPackageRequest
from learner import MODEL, SUGGESTED, SetTutor, tutor
from test_deck import FIRST_RELEASE, collection  # noqa: F401

from kmem.corpus.reading import read_stories
from kmem.support.errors import KmemError
from kmem.support.files import PACKAGE
from kmem.tutor import adding, cards, kept
from kmem.tutor.credit import credited
from kmem.tutor.deck import write_deck
from kmem.tutor.kept import Card

DATE = "2020-03-01 10:00:00"
NAP = ("休", "rest", DATE, "A *person* naps under a *tree*.")
OLD = ("古", "old", DATE, "Ten mouths chew one old crust.")


def card(story, **more):
    return Card(**dict(kanji="休", meaning="rest", keywords=["person", "tree"], story=story, source="own") | more)


class Desk:
    """One learner's folder and Anki collection."""

    def __init__(self, folder, anki):
        self.folder = folder
        self.anki = anki
        self.path = folder / "kept.json"

    def build(self, *rows, add=()):
        """Make a deck from this export, import it, and return each kanji's story in Anki."""
        teacher = tutor(self.folder, *rows)
        new = adding.new_cards(add, teacher.naming, teacher.others, self.path, teacher.suggest)
        write_deck(cards.for_deck(teacher.naming, self.path, new), self.folder / "kmem.apkg")
        self.load(self.folder / "kmem.apkg")
        return {kanji: note["Story"] for kanji, note in self.notes().items()}

    def load(self, deck):
        self.anki.import_anki_package(ImportAnkiPackageRequest(package_path=str(deck)))

    def notes(self):
        notes = map(self.anki.get_note, self.anki.find_notes(""))
        return {note["Kanji"]: note for note in notes}

    def edit(self, kanji):
        note = self.notes()[kanji]
        note["Story"] = "Edited in Anki."
        note.add_tag("mine")
        self.anki.update_note(note)
        notetype = note.note_type()
        notetype["css"] = ".card { color: teal; }"
        self.anki.models.update_dict(notetype)

    def has_edits(self, kanji):
        note = self.notes()[kanji]
        return note["Story"] == "Edited in Anki." and note.has_tag("mine") and "teal" in note.note_type()["css"]

    def keep(self, story):
        with kept.changing(self.path) as saved:
            saved.offered["休"] = [card(SUGGESTED[0], source="generated", date=int(time.time()))]
            cards.keep(saved, card(story), None)


@pytest.fixture
def desk(tmp_path, collection):  # noqa: F811
    return Desk(tmp_path, collection)


@pytest.fixture
def wait(monkeypatch):
    """Moves kmem's clock, but not Anki's, by so many hours from the true time."""
    real = time.time
    return lambda hours: monkeypatch.setattr(time, "time", lambda: real() + 3600 * hours)


@pytest.mark.parametrize("date", [DATE, "", "2090-01-01"])
def test_an_unchanged_story_leaves_edits_made_in_anki(desk, wait, date):
    rows = [("休", "rest", date, "A nap."), ("古", "old", date, "A crust.")]
    wait(-1)
    desk.build(*rows, add=["林"])
    desk.edit("休")
    desk.edit("林")
    wait(1)
    stories = desk.build(rows[0], ("古", "old", date, "A stale loaf."), add=["林"])
    assert desk.has_edits("休") and desk.has_edits("林")
    assert stories["古"] == "A stale loaf."


def test_each_newer_story_updates_its_note_and_an_older_one_does_not(desk):
    for year in (2020, 2021, 2022):
        assert desk.build(("休", "rest", f"{year}-03-01", f"Story of {year}.")) == {"休": f"Story of {year}."}
    assert desk.build(("休", "rest", "2021-03-01", "Story of 2021.")) == {"休": "Story of 2022."}


def test_a_new_meaning_updates_only_a_note_that_was_not_edited(desk, wait):
    desk.build(NAP, OLD)
    desk.edit("休")
    wait(1)
    desk.build(("休", "repose", *NAP[2:]), ("古", "aged", *OLD[2:]))
    assert desk.has_edits("休") and desk.notes()["古"]["Meaning"] == "aged"


def test_keeping_the_same_story_again_leaves_edits_made_in_anki(desk, wait):
    wait(-1)
    desk.keep("A kept story.")
    desk.build()
    desk.edit("休")
    wait(1)
    desk.keep("A kept story.")
    desk.build()
    assert desk.has_edits("休")
    desk.keep("Another story.")
    assert desk.build() == {"休": "Another story."}


def test_a_generated_note_never_replaces_the_learners_own(desk, caplog):
    own = desk.build(NAP)
    assert desk.build(add=["休"]) == own
    desk.keep(SUGGESTED[0])
    assert desk.build(NAP) == own
    assert "will not replace your own in Anki (1): 休" in caplog.text


def test_the_learners_own_story_replaces_a_generated_note_however_old_it_is(desk):
    desk.keep(SUGGESTED[0])
    assert desk.build() == {"休": SUGGESTED[0]}
    desk.path.unlink()
    assert desk.build(("休", "rest", "", "A nap.")) == {"休": "A nap."}


def test_the_example_export_is_marked_as_model_written_and_replaces_nothing(desk):
    own = desk.build(NAP)
    before = desk.path.read_bytes()
    notes = cards.for_deck(SetTutor(MODEL, read_stories(PACKAGE / "data/example_stories.csv")).naming, desk.path)
    assert set(notes.source) == {"generated"} and "休" in set(notes.kanji)
    write_deck(notes, desk.folder / "example.apkg")
    desk.load(desk.folder / "example.apkg")
    assert desk.notes()["休"]["Story"] == own["休"] and desk.path.read_bytes() == before


def test_the_newer_of_a_kept_and_an_exported_story_wins_and_is_named(desk, wait, caplog):
    wait(-72)
    desk.keep("A kept story.")
    wait(0)
    assert desk.build(NAP) == {"休": "A kept story."}
    assert "kept story is used in place of the exported one (1): 休" in caplog.text
    yesterday = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(time.time() - 86_400))
    assert desk.build(("休", "rest", yesterday, "A newer story.")) == {"休": "A newer story."}
    assert "exported story is used in place of an older kept one (1): 休" in caplog.text


def test_the_first_releases_kept_stories_and_notes_lose_nothing(desk):
    shutil.copy(FIRST_RELEASE / "kept_stories.json", desk.path)
    original = json.loads(desk.path.read_bytes())["cards"]
    desk.load(FIRST_RELEASE / "deck.zip")
    desk.edit("休")
    desk.anki.sched.set_due_date(desk.anki.find_cards(""), "5")
    before = {kanji: (note.id, note.fields, note.tags) for kanji, note in desk.notes().items()}
    desk.build(NAP, OLD)
    assert {kanji: (note.id, note.fields, note.tags) for kanji, note in desk.notes().items()} == before
    assert desk.has_edits("休") and len(desk.anki.find_cards("is:review")) == 4
    assert {k: c.model_dump(exclude={"date", "author"}) for k, c in kept.read(desk.path).cards.items()} == original
    assert desk.build(("古", "old", "2025-12-01", "A newer story."))["古"] == "A newer story."


@pytest.mark.parametrize(("date", "wins"), [("2024-01-01", "hammock"), ("2025-12-01", "exported")])
def test_an_undated_kept_story_is_no_newer_than_its_file(desk, date, wins):
    shutil.copy(FIRST_RELEASE / "kept_stories.json", desk.path)
    os.utime(desk.path, (1_750_000_000, 1_750_000_000))  # June 2025
    for _ in range(2):  # the first build saves the file
        deck = cards.for_deck(tutor(desk.folder, ("休", "rest", date, "An exported story.")).naming, desk.path)
        assert wins in deck.story[0]


def test_a_repeated_kanji_takes_its_newest_row_and_is_named(desk, caplog):
    rows = [("休", "rest", "2022-01-01", "Newest."), NAP, ("古", "old", "", "First."), ("古", "aged", "", "Last.")]
    assert desk.build(*rows) == {"休": "Newest.", "古": "Last."}
    assert "(2): 休 古" in caplog.text


def test_a_cards_front_is_a_known_meaning_or_counted_and_keeps_its_alternatives(desk, caplog):
    meanings = {"林": "Unicode #26519", "囁": "Unicode #22209", "休": "rest/きゅう"}
    teacher = tutor(desk.folder, *[(kanji, meaning, DATE, "A story.") for kanji, meaning in meanings.items()])
    assert cards.for_deck(teacher.naming, desk.path).meaning.tolist() == ["grove", "Unicode #22209", "rest/きゅう"]
    assert "--name KANJI=MEANING (1): 囁" in caplog.text
    teacher.names["囁"] = "whisper"
    assert cards.for_deck(teacher.naming, desk.path).meaning[1] == "whisper"


@pytest.mark.parametrize(
    ("story", "source"),
    [
        (SUGGESTED[0], "generated"),
        (f" {SUGGESTED[0].upper().rstrip('.')}!", "generated"),
        (SUGGESTED[0].replace("muddy", "red").replace("sunset", "noon"), "edited"),
        (f"My aunt told me this one. {SUGGESTED[0]} She never did.", "edited"),
        ("At sunset, boots muddy, a weary person finds a tree for a rest.", "edited"),
        ("A person climbs a tree to rest from her emails.", "own"),
        ("person tree rest", "own"),
    ],
)
def test_the_source_is_told_from_the_text(story, source):
    result = credited(card(story), [card(SUGGESTED[0], source="generated", rules=["Ask."])])
    assert (result.source, result.rules) == (source, [] if source == "own" else ["Ask."])


def test_a_suggestion_that_comes_back_in_an_export_is_still_marked(desk):
    desk.build(add=["休"])
    desk.build(("休", "rest", "2090-01-01", SUGGESTED[0].replace("tree", "*tree*")))
    assert desk.notes()["休"].has_tag("kmem::generated")


def one_card(**damage):
    return json.dumps({"format": 1, "cards": {"休": card("A story.").model_dump() | damage}})


@pytest.mark.parametrize(
    "content",
    [
        '{"format": 1, "ca',
        "[]",
        '{"format": 3, "cards": {}}',
        '{"format": 1, "cards": {"休": "A story."}}',
        '{"format": 1, "cards": {"休": {"story": "A story."}}}',
        one_card(story=None),
        one_card(story="\ud83d"),
        one_card(keywords=3),
        one_card(meaning=" "),
        one_card(source="found"),
        one_card(date=10**30),
    ],
)
def test_a_damaged_file_gets_a_plain_message_and_is_left_alone(tmp_path, content):
    path = tmp_path / "kept.json"
    path.write_text(content)
    with pytest.raises(KmemError, match="left as it is"):
        cards.for_deck(tutor(tmp_path, NAP).naming, path)
    with pytest.raises(KmemError, match="left as it is"), kept.changing(path) as saved:
        cards.keep(saved, card("A story."), None)
    assert path.read_text() == content


def test_saving_keeps_a_link_and_permissions(desk):
    real = shutil.copy(FIRST_RELEASE / "kept_stories.json", desk.folder / "synced.json")
    real.chmod(0o600)
    desk.path.symlink_to(real)
    desk.keep("A new story.")
    assert desk.path.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert kept.read(real).cards["休"].story == "A new story."
