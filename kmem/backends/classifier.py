"""Which of the catalogue's rules a text follows, by a classifier that was trained on a large model's labels.

It adds a weight for each of the text's hashed words and marks to what a small network reads from its token vectors.
"""

import re
import zlib
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from kmem.backends import encoders
from kmem.backends.encoders import Encoder

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
WIDTH = 384  # of its vectors
DETECTORS = 256
HASHES = 1 << 15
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


def hashed(text: str) -> Tensor:
    return torch.tensor(sorted({zlib.crc32(mark.encode()) % HASHES for mark in marks(text)}))


class Classifier(nn.Module):
    def __init__(self, rules: int) -> None:
        super().__init__()
        self.detectors = nn.Linear(WIDTH, DETECTORS)
        self.dropout = nn.Dropout(0.25)
        self.by_vectors = nn.Linear(DETECTORS + WIDTH, rules)
        self.by_marks = nn.EmbeddingBag(HASHES, rules, mode="sum")

    def forward(self, vectors: Sequence[Tensor], hashes: Sequence[Tensor]) -> Tensor:
        """(texts, rules) log-odds, from each text's token vectors and hashed marks."""
        tokens = nn.utils.rnn.pad_sequence(list(vectors), batch_first=True).float().cpu()
        present = tokens.any(2, keepdim=True)
        strongest = (self.detectors(tokens).relu() * present).amax(1)
        mean = tokens.sum(1) / present.sum(1)
        starts = torch.tensor([0, *map(len, hashes[:-1])]).cumsum(0)
        return self.by_vectors(self.dropout(torch.cat([strongest, mean], 1))) + self.by_marks(
            torch.cat([*hashes]), starts
        )

    @torch.no_grad()
    def read(self, vectors: Sequence[Tensor], hashes: Sequence[Tensor]) -> np.ndarray:
        self.eval()
        return torch.cat([self(vectors[n : n + 64], hashes[n : n + 64]) for n in range(0, len(vectors), 64)]).numpy()


def logits(encoder: Encoder, weights: Path, texts: list[str]) -> np.ndarray:
    """(texts, rules) scores, which are positive where a text follows a rule."""
    tensors = load_file(weights)
    classifier = Classifier(len(tensors["by_vectors.bias"]))
    classifier.load_state_dict(tensors)
    return classifier.read(encoders.token_vectors(encoder, texts), list(map(hashed, texts)))
