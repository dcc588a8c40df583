"""A kanji's components and strokes, from KanjiVG."""

import html
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CREDIT = "Strokes and components from KanjiVG (kanjivg.tagaini.net), © Ulrich Apel, CC BY-SA 3.0."

_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#999933"]  # Okabe-Ito, Tol
_GREY = "#666666"  # strokes that belong to no named component
_SIZE = 109  # the side of KanjiVG's canvas
_SVG, _KVG = "{http://www.w3.org/2000/svg}", "{http://kanjivg.tagaini.net}"


def components(kanji: str) -> list[str]:
    """Top-level components in writing order and original form (休 gives 人, 木); [] if atomic or unknown."""
    return [name for name, _ in _parts(kanji)]


def draw(kanji: str, ax: "Axes", names: Sequence[str] = ()) -> None:
    """Draw the kanji with a colour for each component and a legend, or as plain text if KanjiVG lacks it."""
    from matplotlib.font_manager import FontProperties, get_font
    from matplotlib.lines import Line2D
    from matplotlib.patches import PathPatch
    from matplotlib_fontja import get_font_ttf_path
    from svgpath2mpl import parse_path

    font = FontProperties(fname=get_font_ttf_path())
    ax.set(xlim=(0, _SIZE), ylim=(_SIZE, 0), aspect="equal")
    ax.set_axis_off()
    ax.apply_aspect()
    unit = ax.bbox.width * 72 / ax.figure.dpi / _SIZE  # points in one unit of the canvas
    strokes = _strokes(kanji)
    if not strokes:
        text = ax.text(_SIZE / 2, _SIZE / 2, kanji, ha="center", va="center", font=font, parse_math=False)
        text.set_fontsize(_text_size(kanji) * unit)
    for path, colour in strokes:
        ax.add_patch(
            PathPatch(parse_path(path), fill=False, ec=colour, lw=4 * unit, capstyle="round", joinstyle="round")
        )
    if parts := components(kanji):
        in_font = get_font(get_font_ttf_path()).get_char_index  # it lacks a few rare components
        labels = [part if in_font(ord(part)) else f"U+{ord(part):04X}" for part in parts]
        if len(names) == len(parts):
            labels = [f"{part} {name}" if in_font(ord(part)) else name for part, name in zip(parts, names)]
        handles = [Line2D([], [], color=_colour(i), lw=4) for i in range(len(parts))]
        legend = ax.legend(
            handles, labels, prop=font, frameon=False, loc="upper center", bbox_to_anchor=(0.5, 0), handlelength=1
        )
        for label in legend.get_texts():
            label.set_parse_math(False)


def svg(kanji: str) -> str:
    """The coloured drawing as an inline SVG element, safe to put in a page."""
    text = html.escape("".join(character if character.isprintable() else " " for character in kanji))
    body = "".join(f'<path d="{path}" stroke="{colour}"/>' for path, colour in _strokes(kanji)) or (
        f'<text x="50%" y="50%" font-size="{_text_size(kanji):.1f}" fill="currentColor" '
        f'text-anchor="middle" dominant-baseline="central">{text}</text>'
    )
    return (
        f'<svg xmlns="{_SVG[1:-1]}" viewBox="0 0 {_SIZE} {_SIZE}" width="{_SIZE}" height="{_SIZE}" '
        f'role="img" aria-label="{text}" fill="none" stroke-width="4" stroke-linecap="round" '
        f'stroke-linejoin="round">{body}</svg>'
    )


@lru_cache(maxsize=256)
def _glyph(kanji: str) -> Element:
    """KanjiVG's group for the character; an empty one if it has none."""
    kanji = unicodedata.normalize("NFC", kanji)
    if len(kanji) == 1:
        file = Path(str(distribution("kanjivg").locate_file(f"kanji/{ord(kanji):05x}.svg")))
        if file.exists():
            return ElementTree.parse(file).getroot()[0][0]
    return Element("g")


def _named(group: Element, whole: str | None) -> Iterator[Element]:
    """The outermost groups that are a character, other than the whole kanji."""
    for child in group.iterfind(f"{_SVG}g"):
        element = child.get(f"{_KVG}element", "")
        if len(element) == 1 and element != whole:
            yield child
        else:
            yield from _named(child, whole)


def _parts(kanji: str) -> list[tuple[str, list[Element]]]:
    """Each component with its strokes. One written in several goes, like 囗 in 国, counts once."""
    glyph = _glyph(kanji)
    parts: dict[object, tuple[str, list[Element]]] = {}
    for group in _named(glyph, glyph.get(f"{_KVG}element")):
        element, original = group.get(f"{_KVG}element", ""), group.get(f"{_KVG}original", "")
        key = (element, group.get(f"{_KVG}number")) if group.get(f"{_KVG}part") else group
        name = original if len(original) == 1 else element
        parts.setdefault(key, (name, []))[1].extend(group.iter(f"{_SVG}path"))
    return list(parts.values())


def _strokes(kanji: str) -> list[tuple[str, str]]:
    """Each stroke's SVG path and colour."""
    colours = {stroke: _colour(i) for i, (_, strokes) in enumerate(_parts(kanji)) for stroke in strokes}
    return [(stroke.attrib["d"], colours.get(stroke, _GREY)) for stroke in _glyph(kanji).iter(f"{_SVG}path")]


def _colour(i: int) -> str:
    return _COLOURS[i % len(_COLOURS)]


def _text_size(word: str) -> float:
    return 0.8 * _SIZE / max(len(word), 1)
