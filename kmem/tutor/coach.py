"""The coach: a panel for drafting a story, with questions to think with and suggestions to edit."""

from collections.abc import Callable
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import ipywidgets as w
import pandas as pd

from kmem.corpus import glyphs
from kmem.output.render import inert
from kmem.support import keywords
from kmem.support.errors import KmemError
from kmem.traits import followed
from kmem.tutor import cards, style
from kmem.tutor.naming import Unnamed
from kmem.tutor.suggestions import Tutor


def _html(markup: str = "") -> w.HTML:
    return w.HTML(markup).add_class("mathjax_ignore").add_class("tex2jax_ignore")


def _button(label: str, act: Callable[[], None], style: str = "") -> w.Button:
    button = w.Button(description=label, button_style=style, layout=w.Layout(width="auto", flex="none"))
    button.on_click(lambda _: act())
    return button


class Coach:
    def __init__(self, teacher: Tutor, path: Path, kanji: str) -> None:
        self.teacher, self.path, self.seed = teacher, path, 0
        self.about: pd.DataFrame | None = None
        self.origin: dict[str, Any] | None = None  # the suggestion that the draft began as
        self.kanji, self.meaning, self.words = (
            w.Text(description=name, continuous_update=False) for name in ("Kanji", "Meaning", "Keywords")
        )
        self.ticks = [w.Checkbox(indent=False, layout=w.Layout(width="24px", flex="none")) for _ in teacher.model.texts]
        self.draft = w.Textarea(placeholder="Write your story here", rows=3, layout=w.Layout(width="98%"))
        self.picture, self.feedback, self.status, self.offers = _html(), _html(), _html(), w.VBox()
        rules = [
            w.HBox([tick, _html(f"<b>{inert(rule)}</b> {inert(style.question(rule))}")])
            for tick, rule in zip(self.ticks, teacher.model.texts)
        ]
        self.panel = w.VBox(
            [
                w.HBox([self.picture, w.VBox([self.kanji, self.meaning, self.words])]),
                *rules,
                _button("Suggest three stories", partial(self.guarded, self.suggest), "primary"),
                self.offers,
                self.draft,
                self.feedback,
                w.HBox([_button("Keep", partial(self.guarded, self.keep), "success"), self.status]),
                _html(f"<small>{glyphs.CREDIT}</small>"),
            ]
        )
        self.kanji.observe(lambda _: self.guarded(self.open), "value")
        for field in (self.meaning, self.words):
            field.observe(lambda _: self.guarded(self.describe), "value")
        self.draft.observe(lambda _: self.guarded(self.review), "value")
        self.kanji.value = kanji

    def guarded(self, act: Callable[[], None]) -> None:
        """A widget's callback would swallow the error."""
        try:
            self.status.value = ""
            act()
        except (KmemError, OSError) as error:
            how = " Type them above, with ; between keywords." if isinstance(error, Unnamed) else ""
            self.status.value = f'<span style="color:#b3261e">{inert(error)}{how}</span>'

    def open(self) -> None:
        kanji, self.about = self.kanji.value.strip(), None
        card = cards.kept(self.path).get(kanji, {})
        self.picture.value, self.offers.children = glyphs.svg(kanji), []
        favourites = self.teacher.liked or self.teacher.favourites(kanji)[:1]
        for tick, rule in zip(self.ticks, self.teacher.model.texts):
            tick.value = rule in favourites
        self.meaning.value, self.words.value = card.get("meaning", ""), "; ".join(card.get("keywords", []))
        self.draft.value = card.get("story", "")
        self.origin = card if card.get("source", "own") != "own" else None
        self.describe()

    def describe(self) -> pd.DataFrame:
        self.about = None
        self.about = self.teacher.describe(self.kanji.value, self.meaning.value, self.words.value.split(";"))
        self.meaning.placeholder, self.words.placeholder = (self.about.meaning[0], "; ".join(self.about.keywords[0]))
        self.review()
        return self.about

    def suggest(self) -> None:
        about, self.status.value = self.describe(), "Writing…"
        rules = list(compress(self.teacher.model.texts, (tick.value for tick in self.ticks)))
        offers, self.seed = (self.teacher.suggest(about, rules, seed=self.seed).to_dict("records"), self.seed + 1)
        self.offers.children, self.status.value = [self._offer(offer) for offer in offers], ""

    def _offer(self, offer: dict[str, Any]) -> w.HBox:
        shown = f"{inert(offer['story'])} <small>Model-written. {inert(' '.join(offer['rules']))}</small>"
        return w.HBox([_button("Use", partial(self.use, offer)), _html(shown)])

    def use(self, offer: dict[str, Any]) -> None:
        self.origin, self.draft.value = offer | {"source": "generated"}, offer["story"]

    def review(self) -> None:
        story, model = self.draft.value.strip(), self.teacher.model
        if not story:
            self.origin = None
        if self.about is None or not story:
            self.feedback.value = ""
            return
        missing = keywords.missing(story, keywords.wanted(self.about)[0])
        named = f"<b>Missing:</b> {inert(', '.join(missing))}." if missing else "Every keyword is named."
        self.feedback.value = named
        if not self.draft.value[-1].isalpha() or not missing:  # between words, so that typing stays quick
            z = followed(style.evidence(model, self.about.assign(story=story)), model.p.rules_per_story)[0]
            self.feedback.value = (
                f"{named} <b>Follows:</b> {inert(' '.join(compress(model.texts, z)) or 'no rule yet.')}"
            )

    def keep(self) -> None:
        card = self.describe().iloc[0].to_dict() | {"story": self.draft.value.strip(), "source": "own", "rules": []}
        if self.origin:
            source = self.origin["source"] if card["story"] == self.origin["story"] else "edited"
            card |= {"source": source, "rules": self.origin["rules"]}
        cards.keep(self.path, card)
        self.status.value = f"Kept. {inert(self.path.name)} holds {len(cards.kept(self.path))}."
