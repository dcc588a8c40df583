"""Who wrote a story, told from its text: the learner, the model or another person, and whether it was edited."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from kmem.support import keywords
from kmem.tutor.kept import Card


def credited(card: Card, offers: Sequence[Card]) -> Card:
    """The card with the source, rules and author that it owes to any of these suggestions."""
    for offer in offers:
        if keywords.words(card.story) == keywords.words(offer.story):
            return card.model_copy(update={"source": offer.source, "rules": offer.rules, "author": offer.author})
    for offer in offers:
        if _borrows(card, offer):
            source = "adapted" if offer.author else "edited"
            return card.model_copy(update={"source": source, "rules": offer.rules, "author": offer.author})
    return card.model_copy(update={"source": "own", "rules": [], "author": ""})


def _borrows(card: Card, offer: Card) -> bool:
    """Whether two stories have too much in common, leaving aside the words that every story must name."""
    given = keywords.words(" ".join([card.meaning, *card.keywords, offer.meaning, *offer.keywords]))
    ours, theirs = _free_words(card.story, given), _free_words(offer.story, given)
    match = SequenceMatcher(None, ours, theirs, autojunk=False)
    nearly_the_same = min(len(ours), len(theirs)) >= 3 and match.ratio() >= 0.8
    a_phrase_lifted = match.find_longest_match().size >= 5
    our_ideas, their_ideas = set(ours) - ENGLISH_STOP_WORDS, set(theirs) - ENGLISH_STOP_WORDS
    reworded = len(our_ideas & their_ideas) >= max(3, min(len(our_ideas), len(their_ideas)) / 2)
    return nearly_the_same or a_phrase_lifted or reworded


def _free_words(story: str, given: list[str]) -> list[str]:
    return [word for word in keywords.words(story) if keywords.missing(word, given) == given]
