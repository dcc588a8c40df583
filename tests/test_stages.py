"""Change each parameter in turn, and see that exactly the work which depends on it is done again."""

import shutil

import pandas as pd
import standins

from kmem import em
from kmem.backends import catalogue
from kmem.backends.machine import Machine
from kmem.beyond import controls, plus
from kmem.beyond.selection import Selector
from kmem.corpus import splits
from kmem.evaluation import clustering, compliance, writers
from kmem.evaluation.scorer import Scorer
from kmem.lm1 import LM1
from kmem.lm2 import LM2
from kmem.params import ASIDE, Params
from kmem.prompts import Template


def compute(p):
    """The names of the steps that had to compute a stage."""
    machine, done, rule = Machine.from_params(p), set(), next(iter(catalogue.entries()))

    def step(name, work):
        before = len(machine.store.computed)
        result = work()
        if len(machine.store.computed) > before:
            done.add(name)
        return result

    data = step("data", lambda: splits.load(p, machine))
    lm1, lm2 = LM1.from_params(p, machine), LM2.from_params(p, machine)
    selector, scorer = Selector(p, lm2, data.train), Scorer(p, machine, data.train)
    sft = step("sft", lambda: writers.sft(lm1, data, p.iterations)).lm1
    step("em", lambda: em.fit(p, data, lm1, lm2))
    step("plus", lambda: plus.fit(p, data, lm1, lm2))
    step("greedy", lambda: writers.greedy(sft, data.held_out))
    step("select", lambda: selector.best(sft, data.held_out[:2], [[], [rule]]))
    step("score", lambda: scorer.measure(data.held_out, {"template": controls.template(data.held_out)}))
    step("check", lambda: compliance.entailed(machine, p.checker, [("A story.", "A rule.")]))
    step("cluster", lambda: clustering.cluster(machine.store, pd.DataFrame(range(12)), p.covariance, p.seed))
    return done


TUNING = {"sft", "em", "plus", "greedy", "select"}
DATA = TUNING | {"data", "score"}
RULES = {"em", "plus"}


def changes(tmp_path, hub):
    edited = pd.read_csv(splits.SAMPLE)
    edited.assign(story=edited.story + " Yes.").to_csv(tmp_path / "edited.csv", index=False)
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/short.jinja").write_text("Please: " + Template.load("short").text)

    def copy(name):
        return str(shutil.copytree(standins.in_hub(hub, name), tmp_path / name))

    return {
        "corpus": (str(tmp_path / "edited.csv"), DATA),
        "subsample": (0.5, DATA),
        "block_learners": (12, DATA),
        "block_stories": (40, DATA),
        "train_stories": (20, DATA),
        "evaluate_on": ("validation", {"greedy", "select", "score"}),
        "held_out_stories": (2, TUNING - {"select"} | {"score"}),  # the first two held-out stories stay
        "moderation": (copy("unitary/toxic-bert"), {"data"}),
        "seed": (1, TUNING | {"cluster"}),
        "lm1": (copy(Params().lm1), TUNING),
        "precision": ("bfloat16", TUNING),
        "prompt": ("long", TUNING),
        "templates": (str(tmp_path / "templates"), TUNING),
        "lora_rank": (2, TUNING),
        "lora_alpha": (8, TUNING),
        "lora_dropout": (0.1, TUNING),
        "lora_targets": ("q_proj, v_proj", TUNING),
        "learning_rate": (0.02, TUNING),
        "batch_size": (8, TUNING),
        "epochs": (2, TUNING),
        "restart": (True, TUNING),
        "iterations": (2, TUNING),
        "K": (5, RULES),
        "rules": (tuple(catalogue.entries())[:4], RULES),
        "fit_stories": (5, RULES),
        "l2": (1e6, {"em"}),
        "plus_fitted_prior": (False, {"plus"}),
        "rules_per_story": (2, RULES | {"select"}),
        "init_learners": (3, RULES),
        "init_stories": (2, RULES),
        "exemplars": (3, RULES),
        "threshold": (0.01, {"em"}),
        "plus_threshold": (0.001, {"plus"}),
        "plus_history": (0, {"plus"}),
        "half": (2, {"greedy", "select", "score"}),
        "plus_pool": (1, {"plus"}),
        "guidance": (1.0, {"select"}),
        "checked": (1, {"select"}),
        "plus_gain": (False, {"plus"}),
        "plus_relabel": (False, {"plus"}),
        "plus_rule_dropout": (1.0, {"plus"}),
        "max_new_tokens": (9, {"greedy"}),
        "candidates": (3, {"select"}),
        "candidate_tokens": (9, {"select"}),
        "temperature": (1.1, {"select"}),
        "nudge": (1.0, {"select"}),
        "selector": ("roberta-large", {"select"}),
        "bertscore": ("roberta-large", {"score"}),
        "rouge_stemmer": (True, {"score"}),
        "luar_crud": (standins.make_luar(tmp_path / "crud"), {"score"}),
        "luar_mud": (standins.make_luar(tmp_path / "mud"), {"score"}),
        "checker": (Params().checker, {"check"} | RULES | {"select"}),
        "covariance": ("tied", {"cluster"}),
    }


ELSEWHERE = {"lm2", "moderation_url", "freeze_rules"}  # in test_chat.py and test_model.py

# These act after the stages above, or only with an endpoint, LUAR or Koohii, or on no story here.
NO_STAGE = {
    "profile": "quick",
    "hints": True,
    "min_stories": 9,
    "seen_kanji": True,
    "toxicity": 0.6,
    "subject": "word",
    "lm2_url": "http://127.0.0.1:9/v1",
    "lm2_temperature": 0.5,
    "lm2_reasoning": "low",
    "reply_tokens": 99,
    "judge": "a-judge",
    "judge_url": "http://127.0.0.1:9/v1",
    "judge_tokens": 9,
    "judge_stories": 9,
    "ablate_K": (6,),
    "ablation_stories": 30,
    "seeds": 2,
    "rule_sets": 2,
    "steer_kanji": 3,
    "planted_stories": 40,
    "luar_episode": "learner",
    "luar_tokens": 9,
    "resamples": 300,
    "concurrency": 2,
    "max_calls": 0,
    "run_dir": "elsewhere",
}


def test_exactly_the_dependent_stages_are_recomputed(small, tiny_hub, tmp_path):
    p, cases = small.model_copy(update={"precision": "float32", "plus_reseed": 0.0}), changes(tmp_path, tiny_hub)
    assert all(getattr(p, name) != value for name, value in NO_STAGE.items())
    assert all(getattr(p, name) != value for name, (value, _) in cases.items())
    assert cases.keys() | NO_STAGE.keys() | ASIDE | ELSEWHERE | {"plus_reseed"} == set(Params.model_fields)
    assert compute(p) == DATA | {"check", "cluster"}
    assert compute(p.model_copy(update=NO_STAGE)) == set()
    found = {name: compute(p.model_copy(update={name: value})) for name, (value, _) in cases.items()}
    assert found == {name: expected for name, (_, expected) in cases.items()}

    p = p.model_copy(update={"plus_threshold": 0.99})  # only a rule that no learner is asked for can be redrawn
    compute(p)
    assert compute(p.model_copy(update={"plus_reseed": 1.0})) == {"plus"}
