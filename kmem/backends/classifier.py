"""Which of the catalogue's rules a text follows, by a classifier that was trained on a large model's labels.

Each rule is a logistic regression on three kinds of feature: hashed words and marks, the mean of the text's token
vectors, and the greatest response of any one token to a detector that was learned for the rule.
"""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file

from kmem.backends import encoders
from kmem.backends.encoders import Encoder

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
HASHES = 1 << 14
LENGTHS = (6, 9, 11, 13, 20, 30, 40, 45, 50)  # in words
KINDS = {
    "capitals": r"\b[A-Z]{3}",
    "capitals twice": r"\b[A-Z]{2,}\b\W+(\w+\W+){0,20}?[A-Z]{2,}\b",
    "name": r"[a-z,] [A-Z][a-z]",
    "digit": r"\d",
    "kana": "[぀-ヿ]",
    "kanji": "[一-鿿]",
    "two kanji": "[一-鿿]{2}",
    "second sentence": r"(?<!Mr)(?<!Dr)(?<!St)(?<!Mrs)[.!?][\"')]? [\"'(]?[A-Z]",
    "ends in !": r"![^\w]{0,9}$",
    "quotation": r'"[^"]{15,200}"',
}


def marks(text: str) -> list[str]:
    """A text's words, punctuation and pairs of them, with its first word, its length and kinds of character."""
    text = text.replace("“", '"').replace("”", '"').replace("’", "'")
    words = re.findall(r"[a-z]+|[^\w\s]", text.lower())
    found = [*words, *map(" ".join, pairwise(words)), f"^{words[:1]}"]
    found += [f"<over {length}>" for length in LENGTHS if len(text.split()) > length]
    return found + [f"<{kind}>" for kind, pattern in KINDS.items() if re.search(pattern, text)]
