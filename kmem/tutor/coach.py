"""The coach: a panel for drafting a story, with questions to think with and suggestions to edit."""

import html
import math
import time
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher
from functools import partial
from itertools import compress, count
from pathlib import Path

import ipywidgets as w
import pandas as pd

from kmem.corpus import glyphs, markup
from kmem.output.render import inert
from kmem.support import keywords
from kmem.support.errors import KmemError
from kmem.traits import followed
from kmem.tutor import cards, deck, kept, lookup, naming, people, style
from kmem.tutor.kept import Card, Draft
from kmem.tutor.suggestions import Tutor

DOUBLE_CLICK = 0.5  # seconds
WIPED = 10  # a draft that loses this many characters at one stroke is set aside first

_CSS = """<style>
.kmem-coach .widget-html-content { line-height: 1.5; align-self: center; overflow-wrap: anywhere; }
.kmem-coach .widget-checkbox, .kmem-coach .widget-checkbox label { width: auto; height: auto; white-space: normal; }
.kmem-coach a { color: var(--jp-content-link-color); }
.kmem-coach svg { color: var(--jp-content-font-color1); }
.kmem-coach ::placeholder { color: var(--jp-content-font-color2); }
.kmem-problem { border-left: 4px solid var(--jp-error-color1); padding-left: 0.5em; }
</style>"""


def _row(*children: w.Widget) -> w.HBox:
    return w.HBox(children, layout=w.Layout(flex="none"))


def _problem(error: object) -> str:
    return f'<div class="kmem-problem">{inert(error)}</div>'


class Coach:
    """`shown` holds suggestions that the learner has seen outside the coach, and may paste into it."""

    def __init__(self, teacher: Tutor, path: Path, kanji: str, shown: pd.DataFrame | None = None) -> None:
        self.teacher = teacher
        self.path = path
        self.shown = shown
        self.rules = teacher.model.texts
        self.own = naming.newest(teacher.own)
        self.meanings = teacher.naming.book.meaning.to_dict() | {k: row["meaning"] for k, row in self.own.items()}
        self.current = ""  # the kanji that the boxes belong to
        self.saved = Draft()  # what they held when it was last saved
        self.about: pd.DataFrame | None = None
        self.last_listed: tuple = ()
        self.filling = False
        self.seeds = count()
        self.suggested_at = -math.inf

        self.kanji = self._box("Kanji", self.look_up)
        self.kanji.placeholder = "休, rest or 1038"
        self.meaning = self._box("Meaning", self.describe)
        self.words = self._box("Keywords", self.describe)
        self.draft = w.Textarea(placeholder="Write your story here", rows=3, layout=w.Layout(width="98%"))
        self.draft.observe(lambda _: self._guarded(self.describe), "value")
        labels = [f"<b>{html.escape(rule)}</b> {html.escape(style.question(rule))}" for rule in self.rules]
        self.ticks = [w.Checkbox(description=label, description_allow_html=True, indent=False) for label in labels]
        self.picture = w.HTML()
        self.hint = w.HTML()
        self.feedback = w.HTML()
        self.status = w.HTML()
        self.parts = w.VBox()
        self.offers = w.VBox()
        self.stories = w.VBox()
        self.choices = w.HBox(layout=w.Layout(flex_flow="row wrap"))
        self.work = w.VBox(
            [
                *self.ticks,
                self._button("Suggest three stories", self.suggest, "primary"),
                self.offers,
                self.draft,
                self.feedback,
                _row(self._button("Keep", self.keep, "success"), self.status),
                self.stories,
            ]
        )
        boxes = w.VBox([self.kanji, self.meaning, self.words, self.parts], layout=w.Layout(flex="none"))
        top = _row(self.picture, boxes, w.VBox([self.hint, self.choices]))
        self.panel = w.VBox([top, self.work, w.HTML(f"{_CSS}<small>{glyphs.CREDIT}</small>")])
        for name in ("kmem-coach", "mathjax_ignore", "tex2jax_ignore"):
            self.panel.add_class(name)
        self.kanji.value = kanji

    def _box(self, label: str, act: Callable[[], object]) -> w.Text:
        box = w.Text(description=label, continuous_update=False)
        box.observe(lambda _: self._guarded(act, self.hint), "value")
        return box

    def _button(self, label: str, act: Callable[[], object], colour: str = "") -> w.Button:
        button = w.Button(description=label, button_style=colour, layout=w.Layout(width="auto", flex="none"))
        button.on_click(lambda _: self._guarded(act))
        return button

    def _guarded(self, act: Callable[[], object], message: w.HTML | None = None) -> None:
        """Save what was typed, then act. An error is shown, since a widget's callback would swallow it."""
        if self.filling:
            return
        self.status.value = ""
        try:
            self._save()
            act()
        except (KmemError, OSError) as error:
            if message is None:
                message = self.status if self.current else self.hint
            message.value = _problem(error)

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        self.filling = True
        yield
        self.filling = False

    def _fill(self, draft: Draft) -> None:
        with self._quietly():
            self.draft.value = draft.story
            self.meaning.value = draft.meaning
            self.words.value = draft.keywords

    def _save(self) -> None:
        typed = Draft(story=self.draft.value, meaning=self.meaning.value, keywords=self.words.value)
        if not self.current or typed == self.saved:
            return
        with kept.changing(self.path) as saved:
            before = saved.drafts.get(self.current, self.saved)
            common = SequenceMatcher(None, before.story, typed.story).get_matching_blocks()
            lost = len(before.story) - sum(block.size for block in common)
            if before != self.saved or lost >= WIPED:  # the first means that another coach wrote it
                saved.set_aside(self.current, before)
            saved.drafts[self.current] = typed
        self.saved = typed
        self._list(saved)

    def look_up(self) -> None:
        text = unicodedata.normalize("NFC", self.kanji.value.strip())
        self._close()
        saved = kept.read(self.path)
        if lookup.is_kanji(text) or text in self.meanings or text in saved.cards or text in saved.drafts:
            self.open(text)
            return
        if not text.isascii() and any(map(str.isalpha, text)):  # offered even if the search's download fails
            self.choices.children = [self._button(f"{text} as a word", partial(self.open, text))]
        found = lookup.choices(text, self.meanings, self.teacher.model.lm1.machine.store.root)
        buttons = [self._button(f"{k} {self.meanings.get(k, '')}".strip(), partial(self.open, k)) for k in found]
        self.choices.children = [*buttons, *self.choices.children]
        self.hint.value = "Which do you mean?" if found else "Type a kanji, or its meaning, reading or frame number."

    def _close(self) -> None:
        self.current = ""
        self.about = None
        self.last_listed = ()
        self.suggested_at = -math.inf
        self._fill(Draft())
        self.work.layout.display = "none"
        for box in (self.meaning, self.words):
            box.placeholder = ""
            box.disabled = True
        for text in (self.picture, self.hint, self.feedback):
            text.value = ""
        for group in (self.choices, self.parts, self.offers, self.stories):
            group.children = []

    def open(self, kanji: str) -> None:
        self._close()
        saved = kept.read(self.path)
        self.saved = saved.cards[kanji].draft() if kanji in saved.cards else Draft()
        self.saved = saved.drafts.get(kanji, self.saved)
        self._fill(self.saved)
        self.current = kanji
        with self._quietly():
            self.kanji.value = kanji
        self.work.layout.display = None
        self.meaning.disabled = self.words.disabled = False
        self.picture.value = glyphs.svg(kanji)
        favourites = self.teacher.liked or self.teacher.favourites(kanji)[:1]
        for tick, rule in zip(self.ticks, self.rules):
            tick.value = rule in favourites
        self._list(saved)
        self.describe()

    def _list(self, saved: kept.Kept) -> None:
        """Show every story that this kanji has had."""
        card = saved.cards.get(self.current)
        earlier = saved.earlier.get(self.current, [])
        if self.last_listed == (self.current, card, earlier):
            return
        self.last_listed = (self.current, card, earlier)
        rows = []
        if card:
            rows.append(self._story("Kept", card.draft(), deck.mark(card.source, card.kanji, card.author)))
            rows[0].children += (self._button("Unkeep", self.unkeep),)
        exported = list(self.teacher.own.story[self.teacher.own.kanji == self.current])
        rows += [self._story("In your export", Draft(story=story)) for story in exported]
        listed = [*exported, card.story] if card else exported
        rows += [self._story("Earlier", draft) for draft in earlier if draft.story not in listed]
        self.stories.children = rows

    def _story(self, label: str, draft: Draft, mark: str = "") -> w.HBox:
        text = w.HTML(f"<b>{label}:</b> {inert(draft.story)} <small>{mark}</small>")
        return _row(self._button("Restore", partial(self.use, draft)), text)

    def _describe(self) -> pd.DataFrame:
        words = naming.split(self.words.value)
        marked = markup.primitives(self.draft.value, self.meaning.value or self.meanings.get(self.current, ""))
        if not words and naming.marks_all(self.current, marked):
            words = list(marked)
        return self.teacher.describe(self.current, self.meaning.value, words)

    def describe(self) -> None:
        """Show the meaning and keywords in force, or ask for what is missing."""
        self.about = None
        try:
            self.about = self._describe()
        except naming.Unnamed as error:
            self.hint.value = _problem(error)
            self.meaning.placeholder = self.words.placeholder = ""
            if not self.parts.children:
                unnamed = [part for part in error.parts if part not in ("meaning", "keywords")]
                self.parts.children = [self._box(part, self.name_parts) for part in unnamed]
        else:
            self.hint.value = ""
            self.meaning.placeholder = self.about.meaning[0]
            self.words.placeholder = "; ".join(self.about.keywords[0])
        self._give_feedback()

    def name_parts(self) -> None:
        self.teacher.names.update({box.description: box.value.strip() for box in self.parts.children})
        with suppress(naming.Unnamed):  # once all have names they go in the box, which is saved
            self.words.value = "; ".join(self.teacher.describe(self.current, "any").keywords[0])
        self.describe()

    def _give_feedback(self) -> None:
        story = markup.plain(self.draft.value)
        if self.about is None or not story:
            self.feedback.value = ""
            return
        missing = keywords.missing(story, keywords.wanted(self.about)[0])
        named = f"<b>Missing:</b> {inert(', '.join(missing))}." if missing else "Every keyword is named."
        self.feedback.value = named
        if not self.draft.value[-1].isalpha() or not missing:  # between words, so that typing stays quick
            model = self.teacher.model
            z = followed(style.evidence(model, self.about.assign(story=story)), model.p.rules_per_story)[0]
            rules = " ".join(compress(self.rules, z)) or "no rule yet."
            self.feedback.value = f"{named} <b>Follows:</b> {inert(rules)}"

    def suggest(self) -> None:
        if time.monotonic() - self.suggested_at < DOUBLE_CLICK:  # the second click waited for the first to end
            return
        self.status.value = "Writing…"
        starred = kept.offer(self.path, people.most_starred(self.teacher.others, [self.current], 3))
        self.offers.children = [self._offer(offer) for offer in starred]  # these stay if the model cannot write
        rules = list(compress(self.rules, (tick.value for tick in self.ticks)))
        seed = next(self.seeds)
        offers = kept.offer(self.path, self.teacher.suggest(self._describe(), rules, seed=seed))
        self.offers.children = [self._offer(offer) for offer in [*starred, *offers]]
        self.status.value = ""
        self.suggested_at = time.monotonic()

    def _offer(self, offer: Card) -> w.HBox:
        mark = deck.mark(offer.source, offer.kanji, offer.author)
        text = w.HTML(f"{inert(offer.story)} <small>{mark}. {inert(' '.join(offer.rules))}</small>")
        return _row(self._button("Use", partial(self.use, Draft(story=offer.story))), text)

    def use(self, draft: Draft) -> None:
        """Put a story in the box, with any meaning and keywords that it has, and set aside what was there."""
        with kept.changing(self.path) as saved:
            if self.saved.story != draft.story:
                saved.set_aside(self.current, self.saved)
        self._fill(self.saved.model_copy(update=draft.model_dump(exclude_defaults=True)))
        self._save()
        self.describe()

    def keep(self) -> None:
        story = "\n".join(map(markup.plain, self.draft.value.strip().splitlines()))
        try:
            card = Card(**self._describe().iloc[0], story=story, source="own")
        except naming.Unnamed as error:
            if "meaning" in error.parts:
                raise
            meaning = self.meaning.value.strip() or self.teacher.naming.meaning(self.current)
            card = Card(kanji=self.current, meaning=meaning, keywords=[], story=story, source="own")
        others = self.teacher.others
        sources = people.sharing(others[others.kanji == self.current], pd.DataFrame({"story": [story]}))
        if self.shown is not None:
            kept.offer(self.path, self.shown)
        with kept.changing(self.path) as saved:
            row = self.own.get(self.current)
            own = cards.exported(self.teacher.naming, row, saved) if row else None
            cards.keep(saved, card, own, [Card(**source) for source in sources.to_dict("records")])
        self._list(saved)
        self.status.value = f"Kept. {inert(self.path.name)} holds {len(saved.cards)}."

    def unkeep(self) -> None:
        with kept.changing(self.path) as saved:
            if card := saved.cards.pop(self.current, None):
                saved.set_aside(self.current, card.draft())
        self._list(saved)
