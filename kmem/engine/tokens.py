"""Text to token ids through a chat template, with control tokens in users' text left as plain text."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from kmem.engine.scoring import Pair
from kmem.support import keywords

_SLOT = "\ue000"
_DATE = "26 Jul 2024"  # Llama's template would otherwise write today's date into every prompt


class Tokens:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        if tokenizer.chat_template:
            frame = tokenizer.apply_chat_template(
                [{"role": "user", "content": _SLOT}], add_generation_prompt=True, tokenize=False, date_string=_DATE
            )
        else:
            frame = f"{tokenizer.bos_token or ''}{_SLOT}\n"
        # Cut the frame at the control tokens nearest the slot: the tokenizer cuts there too.
        control = {t.content: n for n, t in tokenizer.added_tokens_decoder.items() if t.special}
        parts = re.split(f"({'|'.join(map(re.escape, sorted(control, key=len, reverse=True)))})", frame)
        n = next(n for n, part in enumerate(parts) if _SLOT in part)
        self.middle = parts[n]
        self.head, self.tail = (
            tokenizer.encode("".join(side), add_special_tokens=False) for side in (parts[:n], parts[n + 1 :])
        )
        # What ends the user's turn also ends the assistant's, where the template has such a token.
        closer = "".join(parts[n + 1 : n + 2])
        ends_turn = re.search("end|eot", closer, re.IGNORECASE)
        self.end: int = control[closer] if ends_turn else tokenizer.eos_token_id
        self.stops = {self.end, *tokenizer.all_special_ids}  # a story also ends where a new turn would begin

    def plain(self, texts: Sequence[str]) -> list[list[int]]:
        """Each distinct text is encoded once."""
        distinct = list(dict.fromkeys(texts))
        if not distinct:
            return []
        ids = self.tokenizer(distinct, add_special_tokens=False, split_special_tokens=True)["input_ids"]
        return list(map(dict(zip(distinct, ids)).__getitem__, texts))

    def prompts(self, texts: Sequence[str]) -> list[list[int]]:
        return [self.head + ids + self.tail for ids in self.plain([self.middle.replace(_SLOT, t) for t in texts])]

    def pairs(self, prompts: Sequence[str], stories: Sequence[str]) -> list[Pair]:
        return list(zip(self.prompts(prompts), ([*ids, self.end] for ids in self.plain(stories))))

    def text(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=True).strip()

    def echoes(self, prompt: str, plain: str) -> list[int]:
        """The tokens that begin the longer words which `prompt` has and `plain` lacks."""
        added = {word for word in keywords.words(prompt) if len(word) > 3} - set(keywords.words(plain))
        forms = {form for word in added for form in (word, word.removesuffix("s"), word + "s")}
        spellings = [space + case for form in forms for case in (form, form.title()) for space in ("", " ")]
        return sorted({ids[0] for ids in self.plain(spellings)})

    def nudge(self, words: Sequence[str], strength: float) -> Callable[[list[int]], dict[int, float]]:
        """A logit bias towards the words that a story has yet to name, and against ending without them."""
        spellings = [self.plain([f" {w}", w[:1].upper() + w[1:]]) for w in map(keywords.bare, words)]

        def bias(tokens: list[int]) -> dict[int, float]:
            missing, amounts = keywords.missing(self.text(tokens), words), {}
            for word, (inside, opening) in zip(words, spellings):
                if word in missing:
                    amounts[self.end] = -3 * strength
                    amounts.setdefault(inside[0] if tokens else opening[0], strength * min(1, len(tokens) / 10))
                    for ids in (inside, opening):  # once a word is begun, finish it
                        amounts |= {ids[n]: strength for n in range(1, len(ids)) if tokens[-n:] == ids[:n]}
            return amounts

        return bias
