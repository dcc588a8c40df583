"""From the values that a user gave to checked parameters that name a corpus."""

import difflib
import os
import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from kmem.backends import recorded
from kmem.corpus import koohii
from kmem.params import FILES, KEYLESS, MOST_RULES, Params, bundled, project
from kmem.support.errors import KmemError

LONGEST_RULE = 1000  # characters


def read_profile(name: str) -> dict[str, Any]:
    """The values in a YAML file, or in the file of that name in `params/`."""
    path = Path(name) if name.endswith((".yaml", ".yml")) else bundled("params") / f"{name}.yaml"
    if not path.is_file():
        known = ", ".join(sorted(p.stem for p in bundled("params").glob("*.yaml")))
        raise KmemError(f"There is no profile or YAML file {name!r}. The profiles are {known}.")
    try:
        values = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise KmemError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(values, dict):
        raise KmemError(f"{path} must hold lines of the form `name: value`.")
    return values


def _located(name: str, value: Any) -> Path:
    """A relative path is looked for here, then in the project's folder: a notebook runs in `notebooks/`."""
    path = Path(str(value)).expanduser()
    for place in (path, project() / path):
        if os.path.exists(place):
            return place.absolute()
    raise KmemError(f"{name}: there is no file or folder {path.absolute()}.")


def _read_rules(given: Any) -> list[str]:
    """One rule a line or an item. Empty lines, `#` comments, bullets and numbering go."""
    if isinstance(given, list | tuple):
        lines = [str(rule) for rule in given]
    else:
        from kmem.corpus import sheets

        path = _located("rules", given)
        if path.is_dir() or path.suffix.lower() in (".csv", ".tsv", ".json"):
            raise KmemError(f"rules must be a plain text file with one rule a line, which {path} is not.")
        try:
            text = sheets.decode(path.read_bytes())
        except KmemError as error:
            raise KmemError(f"{path}: {error}") from None
        lines = [line for line in text.splitlines() if not line.lstrip().startswith("#")]
        lines = [re.sub(r"^\s*(\d+[.)]|[-*•])\s", "", line) for line in lines]
    rules = [" ".join(line.split()) for line in lines if line.strip()]
    if not 2 <= len(rules) <= MOST_RULES or max(map(len, rules)) > LONGEST_RULE:
        raise KmemError(
            f"rules must hold 2 to {MOST_RULES} rules, one a line, of up to {LONGEST_RULE:,} characters each. "
            f"It has {len(rules):,}."
        )
    folded = [rule.casefold() for rule in rules]
    if repeated := [rule for rule in rules if folded.count(rule.casefold()) > 1]:
        raise KmemError(f"rules has {repeated[0]!r} twice.")
    return rules


def _with_rules(values: dict[str, Any], usual: Params) -> dict[str, Any]:
    """K follows the user's rules, and so does rules_per_story where there are too few for it."""
    rules = _read_rules(values["rules"])
    if str(values.get("K", usual.K)) not in (str(usual.K), str(len(rules))):
        raise KmemError(f"K is {values['K']}, but there are {len(rules)} rules. Leave K out.")
    return {"rules_per_story": min(usual.rules_per_story, len(rules) - 1)} | values | {"rules": rules, "K": len(rules)}


def _parsed(values: dict[str, Any]) -> Params:
    for name in values:
        if name not in Params.model_fields:
            names = {known.lower(): known for known in Params.model_fields}
            close = difflib.get_close_matches(str(name).lower(), names, n=1)
            hint = f"Did you mean {names[close[0]]!r}?" if close else "`kmem params` lists them."
            raise KmemError(f"Unknown parameter {name!r}. {hint}")
    if isinstance(values.get("ablate_K"), str | int):  # as typed after -p: 5,15 or [5, 15]
        values = values | {"ablate_K": re.findall(r"[^\s,\[\]]+", str(values["ablate_K"]))}
    try:
        return Params(**values)
    except ValidationError as error:
        problems = (f"{e['loc'][0]} = {e['input']!r}: {e['msg']}" for e in error.errors())
        raise KmemError(f"Impossible parameter. {'; '.join(problems)}.") from None


def _problem(p: Params) -> str:
    """What is wrong with parameters that are each possible alone."""
    if not all(p.rules_per_story < K <= MOST_RULES for K in (p.K, *p.ablate_K)):
        return (
            f"K and ablate_K must be at most {MOST_RULES}, and more than rules_per_story ({p.rules_per_story}), "
            "or every story would get every rule. For a small K, lower rules_per_story too"
        )
    if 0 < p.block_learners < 10:
        return "block_learners must be 0, or at least 10 so that the block can be split"
    if p.lm2 not in KEYLESS and not (p.lm2_url or os.environ.get("OPENAI_BASE_URL")):
        return (
            f"lm2 is {p.lm2!r}, which needs an address in lm2_url "
            "(OpenAI's is https://api.openai.com/v1). The keyless LM2 is 'catalogue'"
        )
    if p.judge == "recorded" and p.judge_url:
        return "judge_url needs the name of its model in judge"
    if p.lm2 == "recorded" and p.lm2_url:
        return "lm2_url needs the name of its model in lm2"
    for name in ("lm2_url", "judge_url", "moderation_url"):
        if not re.fullmatch(r"(https?://[^\s@?]+)?", getattr(p, name)):
            return f"{name} must be an http(s) address, with no password or key in it"
    return ""


def profile(name: str) -> Params:
    """A profile as it stands, whatever rules of its own it names."""
    return _parsed(read_profile(name) | {"rules": ()})


def resolve(overrides: dict[str, Any]) -> Params:
    """The profile's values with `overrides` on top, checked. None leaves a value as the profile has it."""
    overrides = {name: value for name, value in overrides.items() if value is not None}
    overrides |= {name: value.tolist() for name, value in overrides.items() if hasattr(value, "tolist")}
    name = str(overrides.get("profile", "quick"))
    values = read_profile(name) | overrides
    if values.get("rules"):
        values = _with_rules(values, profile(name))
    for name, words in FILES.items():
        if values.get(name, words[0]) not in words:
            values[name] = str(_located(name, values[name]))
    values = {name: str(value) if isinstance(value, Path) else value for name, value in values.items()}
    p = _parsed(values)
    if problem := _problem(p):
        raise KmemError(f"Impossible parameter. {problem}.")
    if p.lm2 == "recorded" and (differing := recorded.differences(p)):
        print(f"LM2 is the catalogue, since the recorded answers are to a run with another {differing[0]}.")
        return p.model_copy(update={"lm2": "catalogue"})
    return p


def with_corpus(p: Params) -> Params:
    """With no corpus named it is Koohii or, if that cannot be downloaded, the sample."""
    if p.corpus in ("", "koohii"):
        try:
            for name in koohii.FILES:
                koohii.fetch(name, p.cache())
        except koohii.Unreachable as error:
            if p.corpus:
                raise
            print(f"{error}\nGoing on with the bundled sample, whose stories are model-written.")
            return p.model_copy(update={"corpus": "sample"})
    return p.model_copy(update={"corpus": p.corpus or "koohii"})
