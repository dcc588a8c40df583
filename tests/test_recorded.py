"""Recording a large model's answers and replaying them. The mock stands in for that model."""

import json
import os

import pandas as pd
import pytest
from servers import mock as mock
from whole import ROOT

from kmem import em
from kmem.backends import recorded
from kmem.beyond import plus
from kmem.corpus import splits
from kmem.evaluation import compliance, writers
from kmem.evaluation.scoreboard import Scoreboard
from kmem.evaluation.scorer import Scorer
from kmem.lm1 import LM1
from kmem.lm2 import LM2
from kmem.output import tables
from kmem.prompts import Template
from kmem.run import folder, settings
from kmem.run.scores import contents
from kmem.support import files, keywords
from kmem.support.errors import KmemError
from labelling import recording
from publish.full import QUOTE_WORDS


def evaluated(p, machine, run=None):
    """EM, with its Table 2 and its compliance, as notebook 4 makes them."""
    data = splits.load(p, machine)
    stories = data.held_out
    lm1, lm2 = LM1.from_params(p, machine), LM2.from_params(p, machine)
    model = em.fit(p, data, lm1, lm2)
    rows = {"ZS LM2": writers.zero_shot(lm2.backend, lm1, stories)}
    baseline = writers.greedy(writers.sft(lm1, data, p.iterations).lm1, stories)
    guided = {"EM": writers.cold_start(model, stories), "EM top three": writers.likeliest_rules(model, stories)}
    scorer = Scorer(p, machine, data.train)
    board = Scoreboard(stories, p.resamples, p.seed)
    measures = scorer.against(baseline.text, stories, rows)
    table = board.as_in_paper(measures, list(rows), scorer)
    followed = compliance.compliance(board, {"EM": guided["EM top three"]}, lm2)
    if run:
        for name, content in contents(data, rows | guided | {"SFT": baseline}, measures).items():
            files.write(run / name, content)
    return model, pd.concat([table, followed]).set_index(["row", "metric"])


def test_a_replay_gives_the_live_runs_results_and_only_its_answers(small, machine, mock, tmp_path, monkeypatch):
    monkeypatch.setattr(recorded, "FOLDER", tmp_path / "recorded")
    small = small.model_copy(update={"judge_stories": 5, "ablate_K": (), "iterations": 2})
    live = small.model_copy(update={"lm2": "big", "lm2_url": mock.url, "judge": "big", "judge_url": mock.url})
    model, scores = evaluated(live, machine, tmp_path / "run")
    assert sum("###Response A" in request.prompt for request in mock.requests) == 2 * 5
    recording.record(live, machine, tmp_path / "run")
    mock.requests.clear()

    replay = small.model_copy(update={"lm2": "recorded", "judge": "recorded"})
    again, replayed = evaluated(replay, machine)
    assert again.lm1 == model.lm1 and again.texts != again.passes[0].texts
    pd.testing.assert_frame_equal(again.rules, model.rules)
    pd.testing.assert_series_equal(replayed.value, scores.value)
    answered = [("ZS LM2", "rouge1"), ("ZS LM2", "win_rate"), ("EM", "compliance")]
    assert replayed.value[answered].notna().all()
    assert all("big (recorded)" in note for note in [*replayed.note[answered], *tables.rules(again).note])
    assert not scores.note.str.contains("recorded").any() and "note" not in tables.rules(model)

    other, _ = evaluated(replay.model_copy(update={"seed": 1}), machine)
    assert other.passes[1].rewrites[0]["exemplars"] != model.passes[1].rewrites[0]["exemplars"]
    assert [done.texts for done in other.passes] == [done.texts for done in model.passes]
    assert (other.passes[0].z == model.passes[0].z).all()

    _, unjudged = evaluated(replay.model_copy(update={"evaluate_on": "validation"}), machine)
    assert unjudged.value[answered].isna().tolist() == [False, True, True]
    assert unjudged.note[answered[1:]].str.contains("not run: .* never recorded").all()

    with pytest.raises(KmemError, match="never recorded"):
        LM2.from_params(replay, machine).label(model.stories.assign(story="Another."), model.passes[0].texts, 3)
    assert mock.requests == []


def test_a_rewrite_is_replayed_for_the_likest_exemplars(tmp_path, monkeypatch):
    monkeypatch.setattr(recorded, "FOLDER", tmp_path)
    stories = pd.DataFrame({"kanji": list("abcd"), "story": list("wxyz")})
    keys = list(map(recorded.key, stories.kanji, stories.story))
    two = [{"proposed": "first", "exemplars": keys[:2]}, {"proposed": "second", "exemplars": keys[2:]}]
    recording.save("rewrites", {recorded.key(["other"]): two})
    replay = recorded.Recorded(name="big")
    assert [replay.rewrite(some, ["other"]) for some in (stories[:3], stories[1:])] == ["first", "second"]


def test_a_judged_text_that_repeats_a_learner_is_withheld():
    real = pd.Series(["Once there was a tired person who sat under a tall tree all day."])
    verdict = {"a": "See: a TIRED person, who sat under a tall oak.", "b": "Mine.", "better": "A"}
    assert recording.withheld({"key": verdict}, real) == {"key": {"a": recording.WITHHELD, "b": "Mine.", "better": "A"}}


@pytest.mark.parametrize("change", [{"K": 5}, {"corpus": "sample"}, {"ablate_K": "5,6"}, {"iterations": 9}])
def test_reference_is_replayed_only_as_it_was_recorded(change, capsys):
    assert settings.resolve({"profile": "reference", "seed": 2, "evaluate_on": "validation"}).lm2 == "recorded"
    p = settings.resolve({"profile": "reference"} | change)
    assert p.lm2 == "catalogue" and next(iter(change)) in capsys.readouterr().out
    assert "lm2" not in folder.of_run(p).path.name


def test_the_recorded_rewrites_lead_to_the_published_rules():
    replay = recorded.Recorded()
    exemplars = pd.DataFrame({"kanji": ["休"], "story": ["Any story."]})
    rules = replay.propose(exemplars, 10)
    for k in range(len(rules)):
        rules[k] = replay.rewrite(exemplars, rules[:k] + rules[k + 1 :])
    assert rules == pd.read_csv(ROOT / "results/validation/table_03.csv").text.tolist()


def test_em_plus_reads_the_catalogue(machine):
    assert plus.reader(settings.resolve({"profile": "reference"}), machine).backend.name == "catalogue"


@pytest.mark.skipif(not os.environ.get("KMEM_DATA_DIR"), reason="needs the Koohii files in KMEM_DATA_DIR")
def test_the_record_covers_reference_and_quotes_no_learner(machine):
    p = settings.resolve({"profile": "reference"})
    corpus = splits.read("koohii", machine.store)
    stories, _, _ = splits.select(corpus, p, machine.store)
    train = stories[stories.split == "train"]
    first = recorded.Recorded().propose(train, p.K)
    assert recorded.Recorded().label(train, first, p.rules_per_story).sum(1).max() == p.rules_per_story
    assert all(recorded.Recorded().write(Template.load(p.prompt).for_stories(stories[stories.split != "train"])))

    # A zero-shot story's writer saw no learner's. `test_publish` holds those to ten words.
    texts = [json.dumps([recorded.read("run"), recorded.read("rewrites")])]
    texts += [found["text"] for found in recorded.read("checks").values()]
    texts += [found[side] for found in recorded.read("verdicts").values() for side in "ab"]
    assert keywords.phrases(corpus.story, QUOTE_WORDS).isdisjoint(keywords.phrases(set(texts), QUOTE_WORDS))
