"""Text to token ids through a chat template, with control tokens in users' text left as plain text."""

import re
from collections.abc import Sequence
from typing import Any

Pair = tuple[Sequence[int], Sequence[int]]  # a prompt's tokens, and its continuation's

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
        self.head = tokenizer.encode("".join(parts[:n]), add_special_tokens=False)
        self.tail = tokenizer.encode("".join(parts[n + 1 :]), add_special_tokens=False)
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
        by_text = dict(zip(distinct, ids))
        return [by_text[text] for text in texts]

    def prompts(self, texts: Sequence[str]) -> list[list[int]]:
        return [self.head + ids + self.tail for ids in self.plain([self.middle.replace(_SLOT, t) for t in texts])]

    def pairs(self, texts: Sequence[tuple[str, str]]) -> list[Pair]:
        """Each prompt, with its reply and the token that ends a reply."""
        prompts = self.prompts([prompt for prompt, _ in texts])
        replies = self.plain([reply for _, reply in texts])
        return [(prompt, [*reply, self.end]) for prompt, reply in zip(prompts, replies)]

    def text(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=True).strip()
