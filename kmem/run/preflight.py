"""Checks made before any work that takes hours. The quick ones come first, and then the downloads."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from kmem.backends import catalogue, hub, memory, questions, recorded
from kmem.backends.classifier import ENCODER
from kmem.backends.endpoint import Endpoint
from kmem.backends.machine import Machine
from kmem.corpus import splits
from kmem.corpus.reading import read_stories
from kmem.evaluation import bertscore
from kmem.output import tables
from kmem.params import KEYLESS, Params
from kmem.run import estimates
from kmem.support.errors import KmemError

Estimate = Callable[[pd.DataFrame, pd.DataFrame], list[estimates.Use]]


def answered(server: Endpoint) -> bool:
    """A stage, so that a resumed run does not pay for the check again."""
    questions.check(server)
    return True


def _endpoints(p: Params, machine: Machine) -> list[Endpoint]:
    servers = []
    if p.lm2 not in KEYLESS:
        servers.append(Endpoint.from_params(p, machine, "lm2"))
    if p.judge != "none" and p.judge_url:
        servers.append(Endpoint.from_params(p, machine, "judge"))
    if p.moderation != "none" and p.moderation_url:
        servers.append(Endpoint.from_params(p, machine, "moderation"))
    return servers


def _check_endpoints(p: Params, machine: Machine, source: splits.Source, estimate: Estimate) -> None:
    servers = _endpoints(p, machine)
    if not servers:
        return
    stories, everyone, _ = splits.select(splits.read(source, machine.store), p, machine.store)
    roles = [server.role for server in servers]
    uses = [use for use in estimate(stories, everyone) if use.role in roles]
    calls = sum(use.calls for use in uses)
    tokens = sum(use.tokens for use in uses)
    where = "; ".join(map(str, servers))
    print(f"With nothing cached, expect up to {calls:,} calls and about {tokens:,} tokens at {where}.")
    if calls > p.max_calls or tokens > p.max_tokens:
        raise KmemError(f"That passes max_calls ({p.max_calls:,}) or max_tokens ({p.max_tokens:,}). Raise it.")
    for server in servers:
        machine.store.get(answered, server)


def _check_prompts(p: Params) -> None:
    unlisted = set(p.rules) - catalogue.entries().keys()
    if unlisted and p.lm2 == "catalogue":
        print(f"{len(unlisted)} of your rules will be labelled by entailment, which does it badly. See catalogue.md.")
    if p.lm2 == "recorded":
        print(f"LM2 is {recorded.name()}: LM1 is trained anew on its rules and labels, whatever the exemplars here.")
    rules = ["A rule."] * p.rules_per_story
    tables.lm2_prompts(p, rules)
    if tables.lm1_prompts(p, rules).prompt[:2].nunique() == 1:
        raise KmemError("LM1's prompt template must use `rules`, or EM has nothing to learn.")


def _check_memory(p: Params, machine: Machine) -> None:
    shortage = memory.shortage(p, machine.device, machine.precision)
    if shortage:
        raise KmemError(f"Too little memory: {shortage}. Choose a smaller model, or another `device`.")


def _models_of_fit(p: Params) -> list[str]:
    names = [p.lm1]
    if p.moderation != "none" and not p.moderation_url:
        names.append(p.moderation)
    if p.lm2 == "catalogue":
        names.append(ENCODER)
    if p.lm2 == "catalogue" and p.rules:
        names.append(p.checker)
    return names


def check_fit(p: Params, machine: Machine, method: str = "EM", source: splits.Source | None = None) -> None:
    """Stop now if a template, the memory, an endpoint, a cap or a model would stop a fit later."""
    p = p.model_copy(update={"judge": "none"})
    if machine.passed_over:
        print(machine.choice())
    _check_prompts(p)
    _check_memory(p, machine)
    _check_endpoints(p, machine, p.corpus if source is None else source, partial(estimates.of_fit, p, method))
    for name in _models_of_fit(p):
        hub.check(name)


def check(p: Params, machine: Machine) -> None:
    """The same for a whole run, with its files. LUAR is left out, since a run goes on without it."""
    print(machine.choice())
    if p.my_stories:
        read_stories(p.my_stories)
    if p.corpus not in ("koohii", "sample"):
        splits.select(splits.read(p.corpus, machine.store), p, machine.store)
    tables.judge_prompt(p)
    _check_prompts(p)
    _check_memory(p, machine)
    _check_endpoints(p, machine, p.corpus, partial(estimates.of_run, p))

    names = [*_models_of_fit(p), ENCODER, p.checker, bertscore.MODELS[p.bertscore][0], bertscore.MODELS[p.selector][0]]
    if p.has_local_judge:
        names.append(p.judge)
    for name in names:
        hub.check(name)
