"""The stories that a learner keeps, and the cards that go in their deck."""

import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from filelock import FileLock

from kmem.corpus.reading import MAX_STORY_CHARS
from kmem.params import project
from kmem.support import files
from kmem.support.errors import KmemError
from kmem.tutor.suggestions import Tutor


def kept_file(setting: str = "") -> Path:
    return Path(setting).expanduser() if setting else project() / "kept.json"


def kept(path: Path) -> dict[str, dict]:
    """The kept cards, by kanji."""
    if not path.exists():
        return {}
    try:
        record = json.loads(path.read_bytes())
        if record["format"] == 1:
            return dict(record["cards"])
    except (ValueError, KeyError, TypeError):
        pass
    raise KmemError(f"{path} is not a file of kept stories that this kmem can read. It was left as it is.")


def keep(path: Path, card: dict) -> None:
    """Save a card at once, in place of any earlier one for its kanji."""
    if not 0 < len(card["story"].strip()) <= MAX_STORY_CHARS:
        raise KmemError(f"A story to keep has 1 to {MAX_STORY_CHARS:,} characters.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        cards = kept(path) | {card["kanji"]: card}
        files.write(path, json.dumps({"format": 1, "cards": cards}, ensure_ascii=False, indent=1))


def for_deck(teacher: Tutor, saved: dict[str, dict], add: Sequence[str] = ()) -> pd.DataFrame:
    """A card for each kanji: the kept story, else the learner's own, else a new one for those in `add`."""
    deck = {}
    for own in teacher.own[["kanji", "meaning", "keywords", "story"]].to_dict("records"):
        words = own["keywords"] or teacher.model.keywords(own["kanji"])
        deck[own["kanji"]] = own | {"keywords": words, "source": "own", "rules": []}
    deck |= saved
    wanted = [teacher.describe(kanji) for kanji in dict.fromkeys(add) if kanji not in deck]  # all checked first
    for about in wanted:
        deck[about.kanji[0]] = teacher.suggest(about, count=1).iloc[0].to_dict() | {"source": "generated"}
    if not deck:
        raise KmemError("There is nothing to put in a deck. Give an export, keep a story, or name kanji to add.")
    return pd.DataFrame(deck.values())
