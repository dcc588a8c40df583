"""Each way of doing each step. A contender sets itself up, and returns the work that is timed.

That work returns a function which gives its answer, so that checking is not timed.
"""

import tempfile
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.special import expit
from torch.nn.utils.rnn import pad_sequence

import kmem
from benchmarks import inputs
from kmem import traits
from kmem.engine import decoding, training

Work = Callable[[Any], Callable[[], Any]]
NEW_TOKENS = 64
CANDIDATES = 16
TEMPERATURE = 0.7


def _batch(on_gpu: int, on_cpu: int) -> int:
    return on_gpu if inputs.machine().device == "cuda" else on_cpu


def _scorer(score: Callable[[list], Any]) -> Work:
    def work(pairs: list) -> Callable[[], np.ndarray]:
        sums = np.asarray(score(pairs))
        return lambda: sums / [len(continuation) for _, continuation in pairs]

    return work


def kmem_scores(args: Namespace, precision: str) -> Work:
    model = inputs.model(args, precision)
    return _scorer(lambda pairs: kmem.loglikelihood(model, pairs))


def harness_scores(args: Namespace, precision: str) -> Work:
    """lm-evaluation-harness, with the adapter merged and the text already tokenised."""
    from lm_eval.models.huggingface import HFLM

    model = inputs.model(args, precision).merge_and_unload()
    tokenizer = inputs.tokens(args.lm1).tokenizer
    lm = HFLM(model, tokenizer=tokenizer, batch_size=_batch(64, 4), softmax_dtype="float32")
    return _scorer(lambda pairs: [s for s, _ in lm._loglikelihood_tokens([(None, *x) for x in pairs], True)])


def sorted_scores(args: Namespace, precision: str) -> Work:
    """Length-sorted batches, with the adapter merged and logits from the first story token on."""
    model = inputs.model(args, precision).merge_and_unload()
    size = _batch(64, 4)

    @torch.no_grad()
    def score(pairs: list) -> np.ndarray:
        order = sorted(range(len(pairs)), key=lambda n: sum(map(len, pairs[n])))
        sums = []
        for start in range(0, len(pairs), size):
            batch = [pairs[n] for n in order[start : start + size]]
            ids = pad_sequence([torch.tensor(a + b) for a, b in batch], batch_first=True).to(model.device)
            first = min(len(a) for a, _ in batch)
            logits = model(ids[:, :-1], logits_to_keep=ids.shape[1] - first, use_cache=False).logits
            log_p = logits.float().log_softmax(2).gather(2, ids[:, first:, None])[..., 0].cpu()
            sums += [row[len(a) - first :][: len(b)].sum().item() for row, (a, b) in zip(log_p, batch)]
        return np.array(sums)[np.argsort(order)]

    return _scorer(score)


def _trainer(args: Namespace, precision: str, train: Callable[[Any, list, float], None]) -> Work:
    model = inputs.model(args, precision, learning=True)
    fresh = {name: p.detach().to("cpu", copy=True) for name, p in model.named_parameters() if p.requires_grad}

    def work(data: tuple[list, list]) -> Callable[[], float]:
        model.load_state_dict(fresh, strict=False)
        train(model, data[0], 1e-5 if args.llama_shape else 5e-4)
        return lambda: -kmem.loglikelihood(model, data[1]).sum() / sum(len(c) for _, c in data[1])

    return work


def kmem_training(args: Namespace, precision: str) -> Work:
    return _trainer(args, precision, lambda model, pairs, rate: training.train(model, pairs, rate, 16, 1, 0))


def trl_training(args: Namespace, precision: str) -> Work:
    """SFTTrainer, grouped by length, with mixed precision and without gradient checkpointing."""
    from datasets import Dataset, disable_progress_bars
    from transformers import PrinterCallback
    from trl import SFTConfig, SFTTrainer

    def train(model: Any, pairs: list, rate: float) -> None:
        rows = [{"input_ids": a + b, "completion_mask": [0] * len(a) + [1] * len(b)} for a, b in pairs]
        with tempfile.TemporaryDirectory() as folder:
            config = SFTConfig(
                folder,
                learning_rate=rate,
                per_device_train_batch_size=16,
                num_train_epochs=1,
                train_sampling_strategy="group_by_length",
                activation_checkpointing=False,
                completion_only_loss=True,
                bf16=precision == "bfloat16",
                use_cpu=model.device.type == "cpu",
                save_strategy="no",
                logging_strategy="no",
                report_to="none",
                disable_tqdm=True,
            )
            tokenizer = inputs.tokens(args.lm1).tokenizer
            trainer = SFTTrainer(model, config, train_dataset=Dataset.from_list(rows), processing_class=tokenizer)
            trainer.remove_callback(PrinterCallback)
            trainer.train()
            trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)

    disable_progress_bars()
    return _trainer(args, precision, train)


def kmem_candidates(args: Namespace, precision: str) -> Work:
    model = inputs.model(args, precision)
    end = inputs.tokens(args.lm1).end

    def work(data: tuple[list, bool]) -> Callable[[], list]:
        prompts, greedy = data
        each = [prompt for prompt in prompts for _ in range(1 if greedy else CANDIDATES)]
        requests = [decoding.Request(x, None if greedy else n, TEMPERATURE) for n, x in enumerate(each)]
        decoding.generate(model, requests, [end], NEW_TOKENS)
        return lambda: [r.tokens for r in requests]

    return work


def generate_candidates(args: Namespace, precision: str) -> Work:
    """model.generate in large batches, with the adapter merged."""
    model = inputs.model(args, precision).merge_and_unload()
    end = inputs.tokens(args.lm1).end
    sampling = {"temperature": TEMPERATURE, "top_k": decoding.TOP_K, "top_p": 1.0, "num_return_sequences": CANDIDATES}

    def work(data: tuple[list, bool]) -> Callable[[], list]:
        prompts, greedy = data
        size = _batch(32, 8)
        written = []
        for start in range(0, len(prompts), size):
            batch = [torch.tensor(prompt) for prompt in prompts[start : start + size]]
            ids, mask = (
                pad_sequence(x, batch_first=True, padding_side="left").to(model.device)
                for x in (batch, [torch.ones_like(prompt) for prompt in batch])
            )
            settings = {"eos_token_id": end, "pad_token_id": end, **({} if greedy else sampling)}
            out = model.generate(ids, attention_mask=mask, do_sample=not greedy, max_new_tokens=NEW_TOKENS, **settings)
            written += out[:, ids.shape[1] :].tolist()
        return lambda: [row[: row.index(end) + 1] if end in row else row for row in written]

    return work


def kmem_traits(args: Namespace, precision: str) -> Work:
    def work(data: tuple[pd.DataFrame, np.ndarray]) -> Callable[[], np.ndarray]:
        fit = traits.fit(*data, 0.1)
        return lambda: expit(fit.h.loc[data[0].learner].to_numpy() + fit.of_kanji(data[0].kanji))

    return work


def sklearn_traits(args: Namespace, precision: str) -> Work:
    """One sparse logistic regression for each rule, by Newton-CG."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import OneHotEncoder

    def work(data: tuple[pd.DataFrame, np.ndarray]) -> Callable[[], np.ndarray]:
        x = sparse.csr_array(OneHotEncoder().fit_transform(data[0][["learner", "kanji"]]))
        fits = [
            LogisticRegression(C=10, fit_intercept=False, solver="newton-cg", tol=1e-9).fit(x, z) for z in data[1].T
        ]
        return lambda: np.stack([fit.predict_proba(x)[:, 1] for fit in fits], 1)

    return work
