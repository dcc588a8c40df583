import subprocess
import sys

import pytest

from kmem.support import keywords


@pytest.mark.parametrize(
    ("story", "keyword", "named"),
    [
        ("Two TREES fell.", "tree", True),
        ("He was running.", "run", True),
        ("Her berries.", "berry", True),
        ("A lead pipe.", "lead (metal)", True),
        ("My state of mind.", "state of mind", True),
        ("人在树下", "树", True),
        ("A street.", "tree", False),
        ("It came early, on earth.", "ear", False),
        ("An inside job.", "in", False),
        ("Rice pudding.", "rice field", False),
        ("She stops to sleep.", "sleep/ねる", True),
        ("ここでねる。", "sleep/ねる", True),
        ("るすのねこ", "sleep/ねる", False),
        ("Her brains.", "rice field / brain", True),
        ("Her rice.", "rice field / brain", False),
        ("Pure gold.", "metal (or money/coin)／gold", True),
        ("A coin.", "metal (or money/coin)／gold", False),
        ("Nothing here.", "sleep/", False),
        ("Add 1 egg.", "1/2", False),
        ("A deep abyss.", "abyss [old]", True),
        ("He lies.", "lying", True),
        ("Let it go.", "going", True),
        ("Two axes.", "ax", True),
        ("Glued shut.", "glue", True),
        ("A taller hat.", "tall", True),
        ("A waterfall.", "water", True),
        ("Open the can.", "cane", False),
    ],
)
def test_naming_a_keyword(story, keyword, named):
    assert keywords.missing(story, [keyword]) == ([] if named else [keyword])


def test_a_story_would_say_the_first_alternative():
    assert keywords.alternatives("lead (metal) / vice-") == ["lead", "vice"]
    assert [keywords.bare(word) for word in ["sleep/ねる", "made in...", "(sic)"]] == ["sleep", "made in", "(sic)"]


def test_a_shared_phrase_is_a_copy():
    known = keywords.phrases(["a b c d e f g h i j k l m"])
    assert keywords.copies("So: B c d e f g h i j k l m!", known)
    assert not keywords.copies("So: c d e f g h i j k l m!", known)


def test_the_stemmer_is_loaded_only_when_needed():
    code = "import sys, kmem.corpus.reading; sys.exit('nltk' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
