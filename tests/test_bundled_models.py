"""The models that come with kmem, and how they are made from a run."""

import json
import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from peft import PeftModel
from safetensors.numpy import load_file

import kmem
from kmem.corpus import koohii, splits
from kmem.run import models
from kmem.support import keywords
from publish import full
from publish import models as publishing


@pytest.fixture
def run(small, tmp_path, monkeypatch):
    """Both models, fitted in bfloat16 on a Koohii corpus that is the sample under other names."""

    def starred(*files):
        table = kmem.read_stories(splits.SAMPLE)[["learner", "kanji", "meaning", "keywords", "story", "date"]]
        return table.assign(learner="Name" + table.learner.str[::-1], entry="list", frame=1, stars=1)

    monkeypatch.setattr(koohii, "fetch", lambda name, cache: name)
    monkeypatch.setattr(koohii, "starred", starred)
    monkeypatch.setattr(splits, "in_english", lambda stories: np.ones(len(stories), bool))
    for name, folder in models.FOLDERS.items():
        kmem.fit("koohii", name, profile="smoke", precision="bfloat16").save(tmp_path / "run" / folder)
    return tmp_path / "run"


def assert_holds_nothing_of(corpus, folder):
    """A rule may use a word that is also a keyword or a name, so those are sought as whole values."""
    files = ["adapter_config.json", "adapter_model.safetensors", "assignments.safetensors", "book.parquet"]
    files += ["model.json", "prompt.jinja", "stories.parquet"]
    assert sorted(path.name for path in folder.iterdir()) == files
    assert pd.read_parquet(folder / "book.parquet").empty
    rows = pd.read_parquet(folder / "stories.parquet")
    assert list(rows) == ["learner", "split"] and rows.index.dtype == int and set(rows.split) == {"train"}
    record = json.loads((folder / "model.json").read_bytes())
    assert list(record["h"]) == [f"learner {n + 1}" for n in range(rows.learner.nunique())]
    assert set(rows.learner) == set(record["h"]) and set(record["g"]) <= set(corpus.kanji)
    assert not any(value for name, value in record["parameters"].items() if name.endswith("_url"))
    texts = [(folder / name).read_text("utf-8") for name in ("model.json", "prompt.jinja")]
    assert keywords.phrases(corpus.story, full.QUOTE_WORDS).isdisjoint(keywords.phrases(texts, full.QUOTE_WORDS))


def test_a_published_model_is_the_runs_with_its_learners_numbered(run, machine, tmp_path, monkeypatch):
    publishing.write(run, tmp_path / "published")
    monkeypatch.setattr(models, "PUBLISHED", tmp_path / "published")
    for costly in ("in_english", "toxic"):
        monkeypatch.setattr(splits, costly, lambda *_: pytest.fail("A filter was run again"))
    assert kmem.load().name == "EM"
    for name, folder in models.FOLDERS.items():
        assert_holds_nothing_of(splits.read("koohii", machine.store), tmp_path / "published" / folder)
        fitted = kmem.load(run, name)
        published = kmem.load(name=name, cache_dir=str(tmp_path / "empty"))
        assert published.lm1.weights.precision == machine.precision
        published.save(tmp_path / name)
        for model in (published, kmem.load(tmp_path / name)):
            assert type(model) is type(fitted) and model.lm1 == fitted.lm1
            for table in ("rules", "g", "z", "book"):
                pd.testing.assert_frame_equal(getattr(model, table), getattr(fitted, table))
            pd.testing.assert_frame_equal(model.stories.assign(learner=fitted.stories.learner), fitted.stories)
            assert np.array_equal(model.h.loc[model.stories.learner], fitted.h.loc[fitted.stories.learner])
        PeftModel.from_pretrained(fitted.lm1.weights.base.open("AutoModelForCausalLM"), tmp_path / "published" / folder)


def test_what_cannot_be_published_is_refused_whole(run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(kmem.KmemError, match="can be bundled"):
        patch.setattr(publishing, "MOST_BYTES", 1000)
        publishing.write(run, tmp_path / "published")
    model = kmem.load(run, "EM+")
    replace(model, stories=model.stories.assign(story="From elsewhere.")).save(run / "model")
    with pytest.raises(kmem.KmemError, match="not fitted on the Koohii corpus"):
        publishing.write(run, tmp_path / "published")
    assert not (tmp_path / "published").exists()


def test_the_bundled_models_are_small_and_state_their_licence():
    assert "CC BY-NC-SA 3.0" in (models.PUBLISHED / "LICENSE").read_text()
    assert sum(path.stat().st_size for path in models.PUBLISHED.rglob("*")) <= 25_000_000
    for folder in models.FOLDERS.values():
        adapter = load_file(models.PUBLISHED / folder / "adapter_model.safetensors")
        assert {array.dtype.name for array in adapter.values()} == {"float16"}


@pytest.mark.skipif(not os.environ.get("KMEM_DATA_DIR"), reason="needs the Koohii files in KMEM_DATA_DIR")
def test_the_bundled_models_hold_nothing_of_the_corpus_and_line_up_with_it(machine):
    corpus = splits.read("koohii", machine.store)
    for name, folder in models.FOLDERS.items():
        assert_holds_nothing_of(corpus, models.PUBLISHED / folder)
        model = kmem.load(name=name)
        assert set(model.stories.kanji) == set(model.g.index) and len(model.z) == len(model.stories)
        assert set(corpus.learner.groupby(model.stories.learner).nunique()) == {1}
    assert kmem.load().write("rest", ["person", "tree"])
