import os
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from anki.collection import Collection, ExportAnkiPackageOptions, ImportAnkiPackageRequest
from bs4 import BeautifulSoup

from kmem.run import cli
from kmem.support.errors import KmemError
from kmem.tutor import picture
from kmem.tutor.deck import write_deck

FIRST_RELEASE = Path(__file__).parent / "from_0.1.0"  # written by it, the deck in June 2025
REST = dict(kanji="休", meaning="rest", keywords=["person", "tree"], story="I nap by a tree.", source="own")
TRAPS = (
    r'<img src="x"><script>a</script> &amp; [sound:a.mp3] [latex]x[/latex] [$]y[/$] \(z\) \[w\] '
    "{{Kanji}} {{c1::b}} [[type:Story]] [anki:tts lang=en_US]hi[/anki:tts] =1+1"
)


@pytest.fixture
def collection(tmp_path):
    collection = Collection(str(tmp_path / "c.anki2"))
    yield collection
    collection.close()


def imported(collection, tmp_path, *cards):
    write_deck(pd.DataFrame(cards), tmp_path / "deck.apkg")
    collection.import_anki_package(ImportAnkiPackageRequest(package_path=str(tmp_path / "deck.apkg")))
    return [collection.get_note(i) for i in sorted(collection.find_notes(""))]


def test_text_stays_text(collection, tmp_path):
    card = REST | dict(meaning=TRAPS, keywords=[TRAPS], story=TRAPS + "\nend\x1f", rules=[TRAPS])
    [note] = imported(collection, tmp_path, card)
    [card] = note.cards()
    page = BeautifulSoup(card.answer(), "html.parser")
    assert page.select_one(".story").text == TRAPS + "end"
    assert [page.select_one(name).text for name in [".meaning", ".keywords", ".rules"]] == [TRAPS] * 3
    assert {tag.name for tag in page.find_all()} == {"style", "div", "hr", "span", "br"}
    assert not card.question_av_tags() and not card.answer_av_tags()
    assert not any(r"\(" in text or r"\[" in text for text in page.strings)
    assert "[[type:" not in card.answer()


def test_model_written_stories_are_marked(collection, tmp_path):
    cards = [
        REST,
        REST | dict(kanji="体", source="edited", rules=["Ask."]),
        REST | dict(kanji="林", source="generated"),
    ]
    notes = imported(collection, tmp_path, *cards)
    assert ["Model-written" in note.cards()[0].answer() for note in notes] == [False, True, True]
    assert [note.has_tag("kmem::model-written") for note in notes] == [False, True, True]
    assert "休" not in notes[0].cards()[0].question()


def test_a_rebuilt_deck_updates_its_notes(collection, tmp_path):
    [before] = imported(collection, tmp_path, REST | dict(story="Old.", source="generated"))
    after, _ = imported(collection, tmp_path, REST | dict(kanji="体"), REST)
    assert (after.id, after["Story"], after["Mark"], after.tags) == (before.id, REST["story"], "", ["kmem::own"])
    assert collection.card_count() == 2


@pytest.mark.parametrize(
    ("cards", "cause"),
    [
        ([REST, REST], "two cards for 休"),
        ([REST | dict(source="found")], "'found'"),
        ([REST | dict(meaning=None)], "needs a kanji and a meaning"),
        ([dict(kanji="休")], "'meaning'"),
    ],
)
def test_bad_cards_are_named(cards, cause, tmp_path):
    with pytest.raises(KmemError, match=cause):
        write_deck(pd.DataFrame(cards), tmp_path / "deck.apkg")


def test_a_failed_write_keeps_the_old_deck(tmp_path, monkeypatch):
    def fill_disk(file):
        raise OSError(28, "No space left on device")

    write_deck(pd.DataFrame([REST]), tmp_path / "deck.apkg")
    old = (tmp_path / "deck.apkg").read_bytes()
    monkeypatch.setattr(os, "fsync", fill_disk)
    with pytest.raises(KmemError, match="No space"):
        write_deck(pd.DataFrame([REST | dict(story="New.")]), tmp_path / "deck.apkg")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [old]


@pytest.mark.parametrize("legacy", [False, True])
def test_a_deck_that_anki_exported_is_not_replaced(collection, tmp_path, legacy):
    imported(collection, tmp_path, REST)
    backup = tmp_path / "backup.apkg"
    collection.export_anki_package(out_path=str(backup), options=ExportAnkiPackageOptions(legacy=legacy), limit=None)
    before = backup.read_bytes()
    with pytest.raises(KmemError, match="not a deck that kmem made"):
        write_deck(pd.DataFrame([REST]), backup)
    assert backup.read_bytes() == before


@pytest.mark.parametrize(
    ("mine", "arguments", "cause"),
    [
        ("mine.apkg", ["-o", "mine.apkg"], "not a deck that kmem made"),
        ("mine.style.png", ["-o", "mine.apkg"], "not a picture that kmem made"),
        ("kept.json", ["--kept", "typo.json"], "no file of kept stories named typo.json"),
        ("kept.json", [], "kept.json is not a file of kept stories"),
    ],
)
def test_the_command_refuses_before_it_writes(tmp_path, monkeypatch, mine, arguments, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KMEM_PROJECT", raising=False)
    Path(mine).write_text("Mine.")
    monkeypatch.setattr(sys, "argv", ["kmem", "deck", *arguments])
    with pytest.raises(SystemExit, match=cause):
        cli.main()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["Mine."]


def test_the_first_releases_deck_and_picture_are_replaced(tmp_path):
    deck = shutil.copy(FIRST_RELEASE / "deck.zip", tmp_path / "kmem.apkg")
    png = shutil.copy(FIRST_RELEASE / "style.png", tmp_path / "kmem.style.png")
    for _ in range(2):  # the second time, the files are this release's
        write_deck(pd.DataFrame([REST]), deck)
        picture.check_replaceable(png)
        picture.write(png.read_bytes(), png)
    assert deck.read_bytes() != (FIRST_RELEASE / "deck.zip").read_bytes()
    assert b"Software\0kmem" in png.read_bytes()
