import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from kmem.corpus.glyphs import components, draw, svg

ODD = ["", "勉強", "../x", "\0", "\ud800", "😀", '<script a="b">&', r"$\nope$"]


@pytest.mark.parametrize(
    ("kanji", "parts"),
    [
        ("休", ["人", "木"]),
        ("林", ["木", "木"]),
        ("男", ["田", "力"]),
        ("国", ["囗", "玉"]),
        ("\ufa45", ["水", "毎"]),  # the compatibility form of 海
        ("木", []),
        *[(text, []) for text in ODD],
    ],
)
def test_components(kanji, parts):
    assert components(kanji) == parts


@pytest.mark.parametrize(("kanji", "strokes"), [("休", [2, 4]), ("国", [3, 5]), ("木", [4])])
def test_each_component_has_its_dictionary_stroke_count_in_one_colour(kanji, strokes):
    ax = Figure().subplots()
    draw(kanji, ax)
    colours = [to_hex(patch.get_edgecolor()) for patch in ax.patches]
    assert list(Counter(colours).values()) == strokes
    assert [path.get("stroke").lower() for path in ElementTree.fromstring(svg(kanji))] == colours


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("names", "labels"), [(["_person", r"$\nope$"], ["人 _person", r"木 $\nope$"]), (["person"], ["人", "木"])]
)
def test_legend(names, labels, tmp_path):
    ax = Figure().subplots()
    draw("休", ax, names)
    ax.figure.savefig(tmp_path / "rest.png")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == labels


@pytest.mark.filterwarnings("error")
def test_a_component_outside_the_font_is_not_drawn_as_a_box(tmp_path):
    ax = Figure().subplots()
    draw("黄", ax)
    ax.figure.savefig(tmp_path / "yellow.png")


@pytest.mark.parametrize("word", ["勉強", '<script a="b">&', r"$\nope$"])
def test_unknown_words_stay_text(word, tmp_path):
    ax = Figure().subplots()
    draw(word, ax)
    ax.figure.savefig(tmp_path / "word.png")
    assert [text.get_text() for text in ax.texts] == [word]
    assert [element.text for element in ElementTree.fromstring(svg(word))] == [word]


@pytest.mark.parametrize("text", ODD)
def test_svg_is_always_well_formed(text):
    assert len(ElementTree.fromstring(svg(text))) == 1


def test_import_leaves_matplotlib_unloaded():
    subprocess.run(
        [sys.executable, "-c", "import sys, kmem.corpus.glyphs; assert 'matplotlib' not in sys.modules"], check=True
    )
