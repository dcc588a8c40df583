"""Checks that take seconds, made before any work that takes hours."""

import json

from kmem.backends import hub, questions
from kmem.backends.catalogue import ENCODER
from kmem.backends.endpoint import Endpoint
from kmem.backends.machine import Machine
from kmem.corpus import splits
from kmem.corpus.reading import read_stories
from kmem.evaluation import bertscore
from kmem.output import tables
from kmem.params import Params
from kmem.support.errors import KmemError


def answered(server: Endpoint) -> bool:
    """A stage, so that a resumed run does not pay for the check again."""
    questions.check(server)
    return True


def _endpoints(p: Params, machine: Machine) -> list[Endpoint]:
    used = {"lm2": p.lm2 != "catalogue", "judge": p.judge != "none" and p.judge_url}
    used["moderation"] = p.moderation != "none" and p.moderation_url
    return [Endpoint.from_params(p, machine, role) for role in ("lm2", "judge", "moderation") if used[role]]


def expected_use(p: Params, machine: Machine) -> tuple[int, int]:
    """About how many calls and tokens a run with an empty cache sends to endpoints, at the most."""
    stories = splits.select(splits.read(p.corpus, machine.store), p, machine.store)[0]
    train, held = (int((stories.split == name).sum()) for name in ("train", p.evaluate_on))
    calls = {"lm2": 0, "judge": 2 * held * (14 + len(p.ablate_K)), "moderation": len(stories) // 20}
    calls["lm2"] = (
        train * (1 + len(p.ablate_K) + p.iterations * p.plus_relabel + 2 * (p.plus_pool > 1))
        + p.iterations * (2 * p.K + sum(p.ablate_K))
        + min(p.checked, p.candidates) * (3 * held + p.K * p.steer_kanji)
        + 5 * held
    )
    size = {"lm2": 200 + 30 * p.K, "judge": 900, "moderation": 1300}
    roles = [server.role for server in _endpoints(p, machine)]
    return sum(calls[role] for role in roles), sum(calls[role] * size[role] for role in roles)


def _need(p: Params, machine: Machine, name: str, training: bool) -> float:
    """Roughly the bytes that a Llama-like model takes at work, from its config alone."""
    c = json.loads(hub.config(name).read_bytes())
    width, layers = c.get("hidden_size", 0), c.get("num_hidden_layers", 0)
    inner, size = (c.get("intermediate_size") or 4 * width, 2 if machine.precision == "bfloat16" else 4)
    weights = layers * width * (3 * width + 3 * inner) + c.get("vocab_size", 0) * width
    lora = layers * p.lora_rank * (10 * width + 3 * inner) * 16
    activations = layers * (12 * width + 5 * inner) * size * (4096 if machine.device == "cuda" else 1536)
    return weights * size + (lora + activations if training else weights * size / 2)


def _check_memory(p: Params, machine: Machine, name: str, training: bool) -> None:
    need, have = _need(p, machine, name, training), machine.memory()
    if need > have:
        raise KmemError(f"{name} needs about {need / 1e9:.0f} GB, and this {machine.device} has {have / 1e9:.0f}.")


def check_fit(p: Params, machine: Machine) -> None:
    """Stop now if a template, LM1 or the memory would stop a fit later."""
    rules = ["A rule."] * p.rules_per_story
    tables.lm2_prompts(p, rules)
    if tables.lm1_prompts(p, rules).prompt[:2].nunique() == 1:
        raise KmemError("LM1's prompt template must use `rules`, or EM has nothing to learn.")
    _check_memory(p, machine, p.lm1, training=True)


def check(p: Params, machine: Machine) -> None:
    """Stop now if a file, a template, a model, the memory or an endpoint would stop the run later."""
    if p.my_stories:
        read_stories(p.my_stories)
    if p.corpus not in ("koohii", "sample"):
        splits.select(splits.read(p.corpus, machine.store), p, machine.store)
    tables.judge_prompt(p)
    check_fit(p, machine)

    local = [p.checker, ENCODER, *(bertscore.MODELS[name][0] for name in (p.bertscore, p.selector))]
    if p.moderation != "none" and not p.moderation_url:
        local.append(p.moderation)
    for name in local:
        hub.config(name)
    if p.judge != "none" and not p.judge_url:
        _check_memory(p, machine, p.judge, training=False)

    if servers := _endpoints(p, machine):
        calls, tokens = expected_use(p, machine)
        where = "; ".join(map(str, servers))
        print(f"With nothing cached, expect up to {calls:,} calls and {tokens:,} tokens at {where}.")
        if calls > p.max_calls or tokens > p.max_tokens:
            raise KmemError(f"That passes max_calls ({p.max_calls:,}) or max_tokens ({p.max_tokens:,}). Raise it.")
        for server in servers:
            machine.store.get(answered, server)
