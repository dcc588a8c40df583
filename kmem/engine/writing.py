"""From prompts to texts: steering a story towards some words, and away from reciting its prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from kmem.engine import decoding, loading, parallel
from kmem.engine.tokens import Tokens
from kmem.support import keywords


@dataclass(frozen=True)
class Ask:
    """One text to write: greedily, or sampled from `seed`. `nudge` raises the logits of `words`.

    `guidance` magnifies the difference that `prompt` makes over `plain`, except towards the added words themselves.
    """

    prompt: str
    seed: int | None = None
    temperature: float = 1.0
    words: tuple[str, ...] = ()
    nudge: float = 0.0
    plain: str = ""
    guidance: float = 0.0


def echoes(tokens: Tokens, prompt: str, plain: str) -> list[int]:
    """The tokens that begin the longer words which `prompt` has and `plain` lacks."""
    added = {word for word in keywords.words(prompt) if len(word) > 3} - set(keywords.words(plain))
    forms = {form for word in added for form in (word, word.removesuffix("s"), word + "s")}
    spellings = [space + case for form in forms for case in (form, form.title()) for space in ("", " ")]
    return sorted({ids[0] for ids in tokens.plain(spellings)})


def nudge(tokens: Tokens, words: Sequence[str], strength: float) -> Callable[[list[int]], dict[int, float]]:
    """A logit bias towards the words that a story has yet to name, and against ending without them."""
    spellings = [tokens.plain([f" {w}", w[:1].upper() + w[1:]]) for w in map(keywords.bare, words)]

    def bias(written: list[int]) -> dict[int, float]:
        missing = keywords.missing(tokens.text(written), words)
        amounts = {}
        for word, (inside, opening) in zip(words, spellings):
            if word in missing:
                amounts[tokens.end] = -3 * strength
                amounts.setdefault(inside[0] if written else opening[0], strength * min(1, len(written) / 10))
                for ids in (inside, opening):  # once a word is begun, finish it
                    amounts |= {ids[n]: strength for n in range(1, len(ids)) if written[-n:] == ids[:n]}
        return amounts

    return bias


@parallel.everywhere
def texts(weights: loading.Weights, asks: list[Ask], limit: int) -> list[tuple[str, bool]]:
    """Each text, and whether it ended within `limit` tokens."""
    loaded = loading.load(weights)
    tokens = loaded.tokens
    stop = set(tokens.stops)
    configured = loaded.model.generation_config.eos_token_id  # one token, several or none
    if configured is not None:
        stop.update(np.ravel(configured).tolist())

    mine = parallel.share(asks)
    prompts = tokens.prompts([ask.prompt for ask in mine])
    plain_prompts = tokens.prompts([ask.plain for ask in mine])
    unguided = cache(partial(echoes, tokens))
    requests = []
    for ask, prompt, plain in zip(mine, prompts, plain_prompts):
        bias = nudge(tokens, ask.words, ask.nudge) if ask.nudge else None
        request = decoding.Request(prompt, ask.seed, ask.temperature, bias)
        if ask.guidance:
            request = replace(request, plain=plain, guidance=ask.guidance, unguided=unguided(ask.prompt, ask.plain))
        requests.append(request)
    decoding.generate(loaded.model, requests, sorted(stop), limit)
    return parallel.gather([(tokens.text(r.tokens), r.tokens[-1] in stop) for r in requests])
