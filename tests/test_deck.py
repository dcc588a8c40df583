import time

import genanki
import pandas as pd
import pytest
from anki.collection import Collection, ImportAnkiPackageRequest
from bs4 import BeautifulSoup

from kmem.support.errors import KmemError
from kmem.tutor.deck import write_deck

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


def test_a_rebuilt_deck_updates_its_notes(collection, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        yesterday = time.time() - 86_400
        patch.setattr(time, "time", lambda: yesterday)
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
    def fill_disk(package, file):
        file.write_text("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "deck.apkg").write_text("old")
    monkeypatch.setattr(genanki.Package, "write_to_file", fill_disk)
    with pytest.raises(KmemError, match="No space"):
        write_deck(pd.DataFrame([REST]), tmp_path / "deck.apkg")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
