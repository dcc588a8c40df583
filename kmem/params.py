"""Every parameter, declared in one place. The defaults are the `quick` profile."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from kmem.support.files import PACKAGE

MOST_RULES = 40
KEYLESS = ("catalogue", "recorded")  # the values of `lm2` that call no endpoint
NOTEBOOKS = {  # with their titles in the report. A learner's own stories stay out of it.
    "01_data": "The stories",
    "02_init": "The initial rules",
    "03_em": "Learning by EM",
    "04_eval": "Evaluation",
    "05_clustering": "Clusters",
    "06_case_studies": "Case studies",
    "07_your_stories": "",
    "08_beyond": "Beyond the paper",
}
Roberta = Literal["roberta-large", "roberta-base", "distilroberta-base"]


def _param(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Hardware(BaseModel):
    """Where and how a run is carried out. Only `precision` can change a result."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)

    device: Literal["auto", "cpu", "cuda", "mps"] = _param("auto", "CUDA, then Apple's MPS, then the CPU.")
    precision: Literal["auto", "float32", "bfloat16"] = _param(
        "auto", "`auto` is bfloat16 where the device has instructions for it."
    )
    processes: int = _param(1, "Data-parallel processes on this machine, one for each GPU.", ge=1, le=64)
    accelerate_config: str = _param("", "An Accelerate config file, for several machines.")
    run_dir: str = _param("", "Where results go. By default, a folder in `runs/` named for the parameters.")
    cache_dir: str = _param("", "Where stages are kept. By default `KMEM_CACHE_DIR`, else `runs/.cache`.")
    concurrency: int = _param(8, "Calls in flight to an endpoint.", ge=1, le=256)
    max_calls: int = _param(20_000, "A run that expects more calls to endpoints does not start.", ge=0)
    max_tokens: int = _param(30_000_000, "The same cap, in tokens.", ge=0)

    def cache(self) -> Path:
        folder = self.cache_dir or os.environ.get("KMEM_CACHE_DIR") or project() / "runs/.cache"
        return Path(folder).expanduser().absolute()


class Params(Hardware):
    """The method's settings, with the hardware's."""

    profile: str = _param("quick", "The file in `params/` that the other values override.")
    seed: int = _param(0, "Seeds sampling, training and resampling. The split has no seed.", ge=0, lt=2**31)
    seeds: int = _param(1, "SFT, EM and the shuffled control are fitted with so many seeds.", ge=1, le=20)

    # Data
    corpus: str = _param("", "`koohii`, `sample` or a file. Unset: Koohii, or the sample if unreachable.")
    subject: str = _param("kanji", "What a story helps to remember, as the prompts name it.", min_length=1)
    hints: bool = _param(False, "Also admit kanji whose keyword list is followed by a hint.")
    min_stories: int = _param(5, "Learners with fewer stories are left out.", ge=1)
    moderation: str = _param("unitary/toxic-bert", "A toxicity classifier, an endpoint's model, or `none`.")
    moderation_url: str = _param("", "Base URL of a moderation endpoint. Unset: the model runs locally.")
    toxicity: float = _param(0.5, "A local classifier removes stories that score above this.", gt=0, le=1)
    subsample: float = _param(1.0, "The share of each split's learners to keep.", gt=0, le=1)
    block_learners: int = _param(60, "Work on the most active training learners only. 0: all.", ge=0)
    block_stories: int = _param(500, "Their most shared kanji are taken until it has this many stories.", ge=30)
    train_stories: int = _param(0, "Thin training, by kanji, to about this many stories. 0: all.", ge=0)
    evaluate_on: Literal["test", "validation"] = _param("test", "Whose stories are scored. Tune on validation.")
    seen_kanji: bool = _param(False, "Keep only the held-out stories whose kanji has a training story.")
    half: int = _param(0, "Score every other held-out learner only: 1 or 2. 0: all.", ge=0, le=2)
    held_out_stories: int = _param(0, "Keep so many of each held-out learner's stories, the earliest. 0: all.", ge=0)

    # LM1
    lm1: str = _param("HuggingFaceTB/SmolLM2-135M-Instruct", "A chat model: `name`, `name@revision`, a folder.")
    prompt: str = _param("short", "LM1's prompt: `short`, `long` (the paper's fields) or a Jinja file.")
    lora_rank: int = _param(16, "LoRA's rank.", ge=1, le=1024)
    lora_alpha: float = _param(32, "LoRA's scale.", gt=0)
    lora_dropout: float = _param(0.0, "LoRA's dropout.", ge=0, lt=1)
    lora_targets: str = _param("all-linear", "`all-linear`, or layer names separated by commas.")
    learning_rate: float = _param(5e-4, "AdamW's peak rate in each pass.", gt=0, le=1)
    batch_size: int = _param(16, "Stories in a step, over all processes.", ge=1)
    epochs: int = _param(1, "Epochs in a pass.", ge=1)
    max_new_tokens: int = _param(100, "The longest story that LM1 may write.", ge=1, le=2048)

    # LM2 and the judge
    lm2: str = _param("catalogue", "`catalogue` or `recorded` (both keyless), or a model at `lm2_url`.")
    lm2_url: str = _param("", "LM2's base URL. Unset: `OPENAI_BASE_URL`.")
    lm2_temperature: float | None = _param(None, "Sent only if set; some models refuse it.", ge=0, le=2)
    lm2_reasoning: str = _param("", "The reasoning effort, sent only if set.")
    reply_tokens: int = _param(4096, "The longest reply from LM2, hidden reasoning included.", ge=16)
    judge: str = _param("none", "The model behind the win rate, such as Prometheus 2, or `recorded` or `none`.")
    judge_url: str = _param("", "The judge's base URL. Unset: it runs locally.")
    judge_tokens: int = _param(1024, "The longest verdict, feedback included.", ge=1)
    judge_stories: int = _param(0, "The judge reads a fixed random sample of so many stories. 0: all.", ge=0)
    templates: str = _param("", "A folder of Jinja files that replace the bundled ones of the same name.")

    # EM
    K: int = _param(10, "The number of rules.", ge=1, le=MOST_RULES)
    rules: tuple[str, ...] = _param((), "Your own first rules: a file with one a line, or a list. K follows.")
    freeze_rules: bool = _param(False, "Keep the first rules as they are, and learn only the rest.")
    rules_per_story: int = _param(3, "The E-step gives each story this many rules.", ge=1)
    init_learners: int = _param(20, "Learners whose stories LM2 draws the first rules from.", ge=1)
    init_stories: int = _param(1, "Stories from each of them.", ge=1)
    iterations: int = _param(2, "The most EM iterations; early stopping may end it sooner.", ge=1, le=50)
    exemplars: int = _param(8, "Stories that LM2 sees when it rewrites a rule.", ge=1)
    fit_stories: int = _param(400, "Training stories that LM2 reads to measure how well the rules fit.", ge=1)
    restart: bool = _param(False, "Fine-tune from the base model in each pass, not from the last adapter.")
    l2: float = _param(0.1, "The weak penalty on h and g.", gt=0)
    threshold: float = _param(0.5, "A new learner's rule is on above this probability.", gt=0, lt=1)
    ablate_K: tuple[int, ...] = _param((5, 15), "The other numbers of rules, for Tables 4, 12 and 13.")
    ablation_stories: int = _param(0, "Thin training to about this many stories for those. 0: all.", ge=0)

    # EM+
    plus_pool: int = _param(4, "Propose this many times K rules, and keep those that vary most.", ge=1)
    plus_history: int = _param(3, "The most of a learner's own stories that a prompt shows.", ge=0, le=10)
    plus_gain: bool = _param(True, "Rank rules and exemplars by the gain over a prompt with no rule.")
    plus_reseed: float = _param(0.1, "Redraw a rule rarer than this, unless some learner favours it.", ge=0, le=1)
    plus_relabel: bool = _param(True, "Have LM2 label the stories again once the rules are rewritten.")
    plus_rule_dropout: float = _param(0.4, "The share of training prompts cut to one rule or none.", ge=0, le=1)
    plus_fitted_prior: bool = _param(True, "Fit the priors on h and g, in place of the weak penalty.")
    plus_threshold: float = _param(0.35, "`threshold` for EM+, whose stories have fewer rules.", gt=0, lt=1)
    rule_sets: int = _param(4, "EM+'s loss sums over so many of the likeliest sets of rules.", ge=1, le=256)
    candidates: int = _param(12, "Stories drawn before one is chosen.", ge=1, le=256)
    candidate_tokens: int = _param(64, "A longer candidate is dropped.", ge=4, le=2048)
    temperature: float = _param(0.7, "The candidates' sampling temperature.", gt=0, le=2)
    nudge: float = _param(3.0, "Added to the logit of each keyword that a candidate has yet to name.", ge=0, le=20)
    guidance: float = _param(
        2.0, "A candidate's logits gain this many times their lead over having no rule.", ge=0, le=20
    )
    selector: Roberta = _param("roberta-large", "The encoder that candidates are compared with.")
    checked: int = _param(16, "How many of the best candidates LM2 checks against their rules.", ge=0)
    steer_kanji: int = _param(3, "Kanji on which each rule is asked for alone.", ge=1)
    planted_stories: int = _param(150, "Sample stories for the search for planted styles.", ge=30)

    # Scoring
    bertscore: Roberta = _param("roberta-large", "BERTScore's encoder.")
    rouge_stemmer: bool = _param(False, "Stem words for ROUGE.")
    luar_crud: str = _param("rrivera1849/LUAR-CRUD", "LUAR's CRUD weights, or `none`.")
    luar_mud: str = _param("rrivera1849/LUAR-MUD", "LUAR's MUD weights, or `none`.")
    luar_episode: Literal["story", "learner"] = _param("story", "What LUAR embeds as one episode.")
    luar_tokens: int = _param(128, "Tokens of each story that LUAR reads.", ge=4, le=512)
    checker: str = _param(
        "MoritzLaurer/deberta-v3-base-zeroshot-v2.0", "The entailment model that checks if a rule is obeyed."
    )
    covariance: Literal["diag", "spherical", "tied", "full"] = _param("diag", "The Gaussian mixtures' kind.")
    resamples: int = _param(2000, "Random subsets of learners behind each interval.", ge=100, le=100_000)

    # Your own stories
    my_stories: str = _param("", "A Koohii export for the last notebook. Unset: the bundled example.")
    kept: str = _param("", "The file that holds the stories you keep. By default `kept.json` in the project.")

    @property
    def has_local_judge(self) -> bool:
        return self.judge not in ("none", "recorded") and not self.judge_url


# These change no table, so they neither rename a run's folder nor outdate what is in it.
ASIDE = set(Hardware.model_fields) - {"precision"} | {"my_stories", "kept"}

# Parameters that name a file, unless they hold one of these words.
FILES = {
    "corpus": ("", "koohii", "sample"),
    "prompt": ("short", "long"),
    "templates": ("",),
    "my_stories": ("",),
    "accelerate_config": ("",),
}


def project() -> Path:
    """The nearest folder with the profiles in it, from KMEM_PROJECT or this folder up; else the one whose
    `runs` we are in; else this one.
    """
    here = Path(os.environ.get("KMEM_PROJECT") or Path.cwd())
    with_profiles = [folder for folder in (here, *here.parents) if (folder / "params/quick.yaml").exists()]
    with_runs = [
        folder.parent for folder in (here, *here.parents) if folder.match("runs") and (folder / ".cache").exists()
    ]
    return [*with_profiles, *with_runs, here][0]


def bundled(folder: str) -> Path:
    """`notebooks` or `params`: the project's own copy, else the wheel's, else the checkout's."""
    places = [place for place in (project(), PACKAGE, PACKAGE.parent) if (place / "params/quick.yaml").exists()]
    return next(place / folder for place in places if (place / folder).is_dir())


def stored(values: dict[str, Any]) -> Params:
    """The parameters that a run or a model recorded, without any that this release no longer has."""
    return Params(**{name: value for name, value in values.items() if name in Params.model_fields})
