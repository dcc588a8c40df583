"""The benchmarks' model and inputs. They are fixed, and share no kanji with the `quick` profile."""

from argparse import Namespace
from functools import cache

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from kmem.backends import catalogue, hub
from kmem.backends.machine import Machine
from kmem.corpus import splits
from kmem.engine import devices
from kmem.engine.loading import Lora, with_lora
from kmem.engine.tokens import Tokens
from kmem.params import Hardware
from kmem.prompts import Template
from kmem.run import settings

SHORT_RULES = list(catalogue.entries())[:10]
LONG_RULES = [  # as long as a chat model's
    f"{rule[:-1]}, so that the keywords and the meaning of the kanji stay joined in the learner's memory."
    for rule in SHORT_RULES
]
LLAMA_3B = LlamaConfig(
    vocab_size=128256,
    hidden_size=3072,
    intermediate_size=8192,
    num_hidden_layers=28,
    num_attention_heads=24,
    num_key_value_heads=8,
    max_position_embeddings=131072,
    tie_word_embeddings=True,
)


@cache
def machine() -> Machine:
    return Machine.from_params(Hardware())


@cache
def tokens(name: str) -> Tokens:
    return Tokens(AutoTokenizer.from_pretrained(hub.locate(name).folder))


def model(args: Namespace, precision: str, learning: bool = False) -> torch.nn.Module:
    """LM1 with an adapter: a new one for `learning`, else a small random one, as after fine-tuning."""
    devices.reuse_pages()  # every contender gets this
    torch.manual_seed(0)
    with torch.device(machine().device):
        if args.llama_shape:
            base = AutoModelForCausalLM.from_config(LLAMA_3B, dtype=getattr(torch, precision))
        else:
            base = AutoModelForCausalLM.from_pretrained(hub.locate(args.lm1).folder, dtype=precision, use_kernels=False)
    lora = Lora(128, 256, 0.2, "all-linear") if args.llama_shape else Lora(16, 32, 0.0, "all-linear")
    tuned = with_lora(base, lora)
    for name, weight in tuned.named_parameters():
        if "lora_B" in name and not learning:
            torch.nn.init.normal_(weight, std=0.002)
    return tuned.eval()


def stories(name: str) -> pd.DataFrame:
    """Stories outside `quick`'s kanji and the test split, kanji by kanji in a fixed random order."""
    p = settings.resolve({"corpus": name})
    store = machine().store
    corpus = splits.read(p.corpus, store)
    block, everyone, _ = splits.select(corpus, p, store)
    if p.corpus == "koohii":
        everyone = splits.select(corpus, p.model_copy(update={"block_learners": 0}), store)[1]
        everyone = everyone[~everyone.kanji.isin(block.kanji) & (everyone.split != "test")]
    order = everyone.kanji.drop_duplicates().sample(frac=1, random_state=1)
    return everyone.set_index("kanji").loc[order].reset_index()


def take(table: pd.DataFrame, count: int) -> pd.DataFrame:
    """The first stories. Past the corpus's end it repeats, as new kanji, so that no more is shared."""
    rows = table.iloc[np.arange(count) % len(table)]
    lap = np.arange(count) // len(table)
    return rows.assign(meaning=[f"{m} {n}" if n else m for m, n in zip(rows.meaning, lap)])


def pairs(args: Namespace, table: pd.DataFrame, prompt: str, asked: list[list[int]]) -> list:
    rules = LONG_RULES if prompt == "long" else SHORT_RULES
    texts = Template.load(prompt).for_stories(table, [[rules[k] for k in own] for own in asked])
    return tokens(args.lm1).pairs(list(zip(texts, table.story)))


def e_step(args: Namespace, table: pd.DataFrame, prompt: str) -> list:
    """Each story under each of ten rules."""
    return pairs(args, table.iloc[np.repeat(np.arange(len(table)), 10)], prompt, [[k] for k in range(10)] * len(table))


def three_rules(args: Namespace, table: pd.DataFrame, prompt: str) -> list:
    rng = np.random.default_rng(0)
    return pairs(args, table, prompt, [sorted(rng.choice(10, 3, replace=False)) for _ in range(len(table))])
