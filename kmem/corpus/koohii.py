"""The public Kanji Koohii stories: two pinned files, fetched, checked and parsed."""

import html
import os
import re
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from kmem.support import files
from kmem.support.errors import KmemError

SOURCE = "https://raw.githubusercontent.com/aficiomaquinas/rtk/22c495da41a14448ca0aeefd909b8ba4dce729d7/_code/"
FILES = {
    "koohii.rds": "851571bce20542fad079cab501fd52081a4e2e528a74b4ac0de7fb8b3dd4e365",
    "database.csv": "7f91e95b922a6544d55f7ecb01ccd7ce005ca429a180a638d097373113b36d25",
}
CREDIT = "Stories from Kanji Koohii (kanji.koohii.com), by the learners named, CC BY-NC-SA 3.0."
LICENCE_URL = "https://creativecommons.org/licenses/by-nc-sa/3.0/"

_HEADING = re.compile(r'\d+\) \[<a href="[^"]*/profile/[^"]*">(.*?)</a>\] (\d+-\d+-\d{4})\((\d+)\):')
_DOTS = re.compile(r"\s*\.\s\.\s\.\s*")


class Unreachable(KmemError):
    """The download failed for want of a network, not because of what came."""


def author_url(learner: str) -> str:
    return f"https://kanji.koohii.com/profile/{quote(learner, safe='')}"


def kanji_url(kanji: str) -> str:
    return f"https://kanji.koohii.com/study/kanji/{quote(kanji, safe='')}"


def fetch(name: str, cache: Path) -> Path:
    """One of FILES: from KMEM_DATA_DIR if that is set, else downloaded once. Either way it is checked."""
    if folder := os.environ.get("KMEM_DATA_DIR"):
        path = Path(folder, name).expanduser()
        if not path.is_file():
            raise KmemError(f"KMEM_DATA_DIR is set, but there is no {path}.")
        if files.checksum(path) != FILES[name]:
            raise KmemError(f"{path} has the wrong checksum, so it is not the pinned file.")
        return path
    import pooch
    import requests

    try:
        download = pooch.HTTPDownloader(timeout=20)
        return Path(pooch.retrieve(SOURCE + name, FILES[name], name, cache / "koohii", downloader=download))
    except requests.RequestException as error:
        raise Unreachable(f"{SOURCE + name} could not be downloaded ({type(error).__name__}).") from None
    except ValueError:
        raise KmemError(f"The download of {name} has the wrong checksum, and was refused.") from None


def _text(markup: str) -> str:
    """Tags can sit inside words, so they leave no space behind."""
    markup = re.sub(r'<span class="index">.*?</span>', "", re.sub(r"<br\s*/?>", " ", markup))
    return " ".join(html.unescape(re.sub(r"</?[a-zA-Z][^<>]*>", "", markup)).split())


def keywords(entry: str) -> tuple[list[str], str]:
    """The list that opens a book entry, and the entry's kind: a bare `list`, with a `hint`, or `prose`."""
    listed = _DOTS.sub(";", _text(entry).replace(";", ","))
    opening, *hint = re.split(r"(?<!\bSt)(?<!\bMr)\.(?:\s+|$)", listed, maxsplit=1)
    words = [word.strip() for word in opening.split(";")]
    if len(words) < 2 or not all(0 < len(word.split()) <= 5 and ":" not in word for word in words):
        return [], "prose"
    first = words[0] if words[0][1:] != words[0][1:].lower() else words[0].lower()
    return [first, *words[1:]], "hint" if any(hint) else "list"


def stories(stories_file: Path, book_file: Path) -> pd.DataFrame:
    """The corpus as a run reads it."""
    return starred(stories_file, book_file).drop(columns=["frame", "stars"])


def starred(stories_file: Path, book_file: Path) -> pd.DataFrame:
    """Every story on the book's kanji, in frame order. Of each entry only the keyword list is kept."""
    import rdata

    pages = rdata.read_rds(stories_file)
    cards = pd.read_csv(book_file, usecols=["flds"]).flds.str.split("\x1f")
    rows = []
    for card in sorted(cards, key=lambda card: int(card[2])):
        page = pages[int(card[1]) - 1] if card[1].isdigit() else None
        _, *parts = _HEADING.split(page or "")
        about = _text(card[4]), _text(card[3]), *keywords(card[10])
        for learner, date, stars, story in zip(parts[::4], parts[1::4], parts[2::4], parts[3::4]):
            rows.append((html.unescape(learner), *about, _text(story), date, int(card[2]), int(stars)))
    columns = ["learner", "kanji", "meaning", "keywords", "entry", "story", "date", "frame", "stars"]
    table = pd.DataFrame(rows, columns=columns)
    return table[table.story != ""].assign(date=lambda t: pd.to_datetime(t.date, format="%d-%m-%Y"))
