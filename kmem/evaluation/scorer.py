"""Measuring writers' stories against the learners' own, with every metric that can be had."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from kmem.backends import recorded
from kmem.backends.machine import Machine
from kmem.engine.loading import Pretrained
from kmem.evaluation import bertscore, judge, luar, metrics
from kmem.evaluation.metrics import Measures, ratio
from kmem.evaluation.writers import Rows
from kmem.params import Params
from kmem.support import keywords
from kmem.support.errors import KmemError


@dataclass
class Scorer:
    p: Params
    machine: Machine
    train: pd.DataFrame  # weighs character n-grams by their rarity, and is what a writer might have copied
    _unjudged: dict[str, str] = field(default_factory=dict, init=False)

    @cached_property
    def _luar(self) -> dict[str, Pretrained | str]:
        """Each LUAR model, or why it cannot be had. One that fails at work is replaced by the reason."""
        found: dict[str, Pretrained | str] = {}
        for metric, name in (("luar_crud", self.p.luar_crud), ("luar_mud", self.p.luar_mud)):
            try:
                found[metric] = "it was set to none" if name == "none" else luar.load(self.machine, name)
            except KmemError as error:
                found[metric] = str(error).rstrip(".")
        return found

    @cached_property
    def _masked_train(self) -> list[str]:
        return metrics.masked(self.train, self.train.story)

    @property
    def not_run(self) -> dict[str, str]:
        """The rows and metrics whose model cannot be had, each with the reason."""
        reasons = {}
        if self.p.lm2 == "catalogue":
            reasons["ZS LM2"] = "the catalogue writes no stories; set lm2 to a chat model"
        reasons |= {metric: why for metric, why in self._luar.items() if isinstance(why, str)}
        if self.p.judge == "none":
            reasons["win_rate"] = "no judge was named; set judge"
        return reasons | self._unjudged

    @property
    def notes(self) -> dict[str, str]:
        """Whose answers the rows and metrics rest on."""
        sample = f", on up to {self.p.judge_stories} stories" if self.p.judge_stories else ""
        notes = {"win_rate": f"judged by {judge.name(self.p)}{sample}"}
        if self.p.lm2 == "recorded":
            notes["ZS LM2"] = f"written by {recorded.name()}"
        return notes

    def _luar_cosines(self, model: Pretrained, stories: pd.DataFrame, texts: pd.Series) -> np.ndarray:
        episodes = stories.learner.to_numpy() if self.p.luar_episode == "learner" else np.arange(len(stories))
        ours, theirs = (
            luar.embed(self.machine, model, [list(own) for _, own in side.groupby(episodes)], self.p.luar_tokens)
            for side in (texts, stories.story)
        )
        return (ours * theirs).sum(1)[pd.factorize(episodes, sort=True)[0]]

    def style(self, stories: pd.DataFrame, texts: pd.Series) -> dict[str, np.ndarray]:
        """How like the learners' own the texts are in style: by each LUAR that loads, and by n-grams."""
        found = {}
        for metric, model in self._luar.items():
            if isinstance(model, Pretrained):
                try:
                    found[metric] = ratio(self._luar_cosines(model, stories, texts))
                except KmemError as error:
                    print(f"Going on without {metric}: {error}")
                    self._luar[metric] = str(error).rstrip(".")
        sides = metrics.masked(stories, stories.story), metrics.masked(stories, texts)
        found["style_similarity"] = ratio(self.machine.store.get(metrics.ngram_overlaps, self._masked_train, *sides))
        return found

    def measure(self, stories: pd.DataFrame, rows: Rows) -> Measures:
        """Every metric that compares a writer's stories with the learners' own."""
        references = stories.story.tolist()
        known = keywords.phrases(self.train.story)
        wanted = keywords.wanted(stories)
        every_text = [text for written in rows.values() for text in written.text]
        bert = bertscore.score(self.machine, self.p.bertscore, references * len(rows), every_text)
        measures: Measures = {}
        for (name, written), own_bert in zip(rows.items(), np.split(bert, len(rows))):
            texts = written.text.tolist()
            rouge = self.machine.store.get(metrics.rouge, references, texts, self.p.rouge_stemmer)
            own = dict(zip(metrics.BERTSCORE + metrics.ROUGE, map(ratio, np.hstack([own_bert, rouge]).T)))
            own["length_ratio"] = ratio([len(t.split()) for t in texts], [len(t.split()) for t in references])
            own |= self.style(stories, written.text)
            if "nats" in written:
                own["loss"] = ratio(written.nats, written.tokens)
            if "passed" in written:  # it was filtered for its keywords, so naming them is no finding
                own["none_passed"] = ratio(~written.passed)
            else:
                own["keyword_coverage"] = ratio([not keywords.missing(*pair) for pair in zip(texts, wanted)])
            own["diversity"] = metrics.novelty(stories, written.text)
            own["copied"] = ratio([keywords.copies(text, known) for text in texts])
            ended = written.get("ended", True)
            own["looping_or_cut_off"] = ratio(np.where(ended, list(map(keywords.loops, texts)), True))
            own["empty"] = ratio(written.text == "")
            measures[name] = own
        failed = self.not_run  # a LUAR that failed on one writer counts for none
        return {name: {metric: own[metric] for metric in own if metric not in failed} for name, own in measures.items()}

    def against(self, baseline: pd.Series, stories: pd.DataFrame, rows: Rows) -> Measures:
        """`measure`, with each writer's win rates against the baseline's texts: by n-grams, and by the judge."""
        to_beat = self.style(stories, baseline)["style_similarity"][:, 0]
        measures = self.measure(stories, rows)
        for name, own in measures.items():
            lead = own["style_similarity"][:, 0] - to_beat
            own["ngram_win_rate"] = ratio((np.sign(lead) + 1) / 2)
            own |= self.judged(name, stories, rows[name].text, baseline)
        return measures

    def judged(self, row: str, stories: pd.DataFrame, texts: pd.Series, baseline: pd.Series) -> dict[str, np.ndarray]:
        """The judge's win rate, if there is a judge."""
        if self.p.judge == "none":
            return {}
        try:
            verdicts = judge.verdicts(self.p, self.machine, judge.cases(self.p, stories, baseline).assign(ours=texts))
        except recorded.Unrecorded as error:
            self._unjudged[f"win_rate of {row}"] = str(error)
            return {}
        unreadable = (verdicts[["first", "second"]] == "unreadable").sum(axis=1)
        disagreed = (verdicts["first"] != verdicts["second"]) & (unreadable == 0)
        found = {"win_rate": verdicts.win, "judge_unreadable": unreadable / 2, "judge_disagreed": disagreed}
        return {metric: ratio(values.reindex(stories.index)) for metric, values in found.items()}
