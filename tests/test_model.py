"""What a researcher does with `kmem.fit` and `kmem.load`, on tiny models."""

import pandas as pd
import pytest
import tiny
from servers import mock_server

import kmem
from kmem.corpus import splits
from kmem.engine.tokens import Tokens

SMALL = {"profile": "smoke", "learning_rate": 0.01, "precision": "float32"}


@pytest.fixture
def model(small):
    return kmem.fit("sample", **SMALL)


def test_rules_h_g_and_z_are_numbered_from_one(model):
    numbers = [1, 2, 3, 4]
    assert list(model.rules.index) == numbers and list(model.rules.columns[:3]) == ["text", "share", "fit"]
    assert list(model.h) == list(model.g) == list(model.z) == numbers
    assert set(model.h.index) == set(model.stories.learner) and set(model.g.index) == set(model.stories.kanji)
    assert model.rules.share.tolist() == model.stories.join(model.z)[numbers].mean().tolist()
    assert all(text in model._repr_html_() and text in repr(model) for text in model.rules.text)
    assert (model.assign(model.stories).sum(axis=1) == 3).all()


def test_assigning_reads_stories_as_training_did(model):
    raw = pd.read_csv(splits.SAMPLE).head(2)  # its keywords are one text, which would be read letter by letter
    for unread in (raw, raw[["story"]], splits.SAMPLE):
        with pytest.raises(kmem.KmemError, match="read_stories"):
            model.assign(unread)
    stories = kmem.read_stories(raw).set_axis([7, 3])
    assert model.assign(stories).index.tolist() == [7, 3]
    computed = list(model.lm1.machine.store.computed)
    model.assign(stories.assign(story=stories.story.str.replace(" ", "\n ")))
    assert model.lm1.machine.store.computed == computed


def test_writing_asks_for_the_numbered_rules(model, monkeypatch):
    prompts = []
    monkeypatch.setattr("kmem.lm1.draw", lambda _, __, asks, *more: prompts.extend(asks) or [("A story.", True)])
    assert model.write("rest", ["person", "tree"], rules=[2, "4", "Use <my> own."]) == "A story."
    assert [text in prompts[0].prompt for text in model.rules.text] == [False, True, False, True]
    assert "Use <my> own." in prompts[0].prompt
    with pytest.raises(kmem.KmemError, match="numbered 1 to 4"):
        model.write("rest", ["person", "tree"], rules=[0])
    for keywords, rules in (("person", None), (None, None), ([], model.rules.index.to_numpy()[0])):
        with pytest.raises(kmem.KmemError, match="as lists"):
            model.write("rest", keywords, rules)
    assert model.write("rest") == "A story."


@pytest.mark.parametrize("method", ["EM", "EM+"])
def test_a_saved_model_needs_no_cache_and_is_the_same(small, tmp_path, method):
    model = kmem.fit("sample", method, **SMALL)
    model.save(tmp_path / "saved")
    again = kmem.load(tmp_path / "saved", cache_dir=str(tmp_path / "empty"), precision="float32")
    assert type(again) is type(model) and again.name == method
    with pytest.raises(kmem.KmemError, match="holds EM.?, not EM"):
        kmem.load(tmp_path / "saved", "EM+" if method == "EM" else "EM")
    for table in ("rules", "h", "g", "z", "stories"):
        pd.testing.assert_frame_equal(getattr(again, table), getattr(model, table))
    assert again.write("rest", ["person", "tree"], [1]) == model.write("rest", ["person", "tree"], [1])


def test_a_base_model_that_cannot_be_had_is_not_taken_for_damage(model, tmp_path, monkeypatch):
    def offline(name, files):
        raise kmem.KmemError("The Hub is out of reach.")

    model.save(tmp_path / "saved")
    monkeypatch.setattr("kmem.backends.hub._snapshot", offline)
    with pytest.raises(kmem.KmemError, match="out of reach"):
        kmem.load(tmp_path / "saved")


def test_peft_opens_a_saved_model_and_scores_as_kmem_does(model, tmp_path):
    from peft import PeftModel

    model.save(tmp_path / "saved")
    base, story = model.lm1.weights.base, model.stories[:1]
    [pair] = Tokens(base.open("AutoTokenizer")).pairs([(model.lm1.template.for_stories(story)[0], story.story.iloc[0])])
    untuned = tiny.plain_score(base.open("AutoModelForCausalLM"), *pair).item()
    tuned = tiny.plain_score(
        PeftModel.from_pretrained(base.open("AutoModelForCausalLM"), tmp_path / "saved").eval(), *pair
    )
    assert tuned.item() == pytest.approx(model.lm1.score(story, None, "")[0][0], abs=1e-3)
    assert abs(tuned.item() - untuned) > 0.01


def test_frozen_rules_in_free_text_are_kept_and_labelled_by_entailment(small, tmp_path, monkeypatch):
    rules = ["Mention the weather.", "Be <b>rude</b>.", "Ask a question."]
    (tmp_path / "rules.txt").write_text("\n".join(rules))

    def entailment(machine, name, pairs):
        return [0.9 if "weather" in claim and "the" in story else 0.1 for story, claim in pairs]

    monkeypatch.setattr("kmem.backends.encoders.entailment", entailment)
    model = kmem.fit("sample", **SMALL, rules=tmp_path / "rules.txt", freeze_rules=True)
    assert model.rules.text.tolist() == rules and "<b>rude" not in model._repr_html_()
    assert model.passes[0].z[:, 0].tolist() == model.stories.story.str.contains("the").tolist()
    assert not model.passes[0].z[:, 1].any()


def test_a_table_that_is_not_kanji_names_its_subject_in_every_prompt(small):
    sample = pd.read_csv(splits.SAMPLE).groupby("learner").head(5).head(50)
    words = pd.DataFrame({"learner": sample.learner, "word": "Wort " + sample.meaning, "meaning": sample.meaning})
    with mock_server() as server:
        chat = {"lm2": "a-model", "lm2_url": server.url, "prompt": "long", "min_stories": 1}
        model = kmem.fit(words.assign(story=sample.story), **SMALL, **chat, subject="German word")
        prompts = [request.prompt for request in server.requests if "## " in request.prompt]
    prompts += model.lm1.template.for_stories(model.stories)
    assert len(prompts) > 2 * len(model.stories) and model.g.index[0].startswith("Wort ")
    assert all("German word" in text and "kanji" not in text.lower() and "Japanese" not in text for text in prompts)


def test_mistakes_are_named(small, tmp_path):
    for call, message in [
        (lambda: kmem.fit("sample", "SFT"), "'EM' and 'EM\\+'"),
        (lambda: kmem.fit(tmp_path / "absent.csv"), "no file"),
        (lambda: kmem.fit("sample", k=5), "Did you mean 'K'"),
        (lambda: kmem.label(None), "a list of texts"),
        (lambda: kmem.load(tmp_path), "no fitted EM model"),
    ]:
        with pytest.raises(kmem.KmemError, match=message):
            call()
