"""The fitted models that come with kmem. They hold no learner's story or name, and nothing of the book's."""

from dataclasses import replace
from pathlib import Path

from kmem import saving
from kmem.corpus import koohii
from kmem.model import Model
from kmem.run import models
from kmem.support import files
from kmem.support.errors import KmemError

MOST_BYTES = 25_000_000
LICENCE = f"""\
The models in this folder were fitted on stories by the users of Kanji Koohii (https://kanji.koohii.com).
Like those stories, they are licensed under Creative Commons Attribution-NonCommercial-ShareAlike 3.0
(CC BY-NC-SA 3.0): {koohii.LICENCE_URL}

Credit Kanji Koohii's users, use the models for non-commercial purposes only, and share what you make from them
under the same licence. kmem's MIT licence does not cover them.

Each is a LoRA adapter for the language model that its adapter_config.json names, which has a licence of its own.
"""


def stripped(model: Model) -> Model:
    """Each story as its row in the corpus and its learner's number, which is that learner's place in h."""
    rows = model.stories[["learner", "split"]]
    stories, book = saving.from_koohii(rows, model.lm1.machine.store)
    if not stories.equals(model.stories) or not book.equals(model.book):
        raise KmemError(f"{model.name} was not fitted on the Koohii corpus, so the download cannot fill it in.")
    if Path(model.p.lm1).is_dir():
        raise KmemError(f"{model.name} was fitted from {model.p.lm1}, a folder that others cannot download.")
    numbers = {name: f"learner {n}" for n, name in enumerate(model.traits.h.index, 1)}
    traits = replace(model.traits, h=model.traits.h.rename(index=numbers))
    return replace(model, traits=traits, stories=rows.assign(learner=rows.learner.map(numbers)), book=book.head(0)[[]])


def write(run: Path, into: Path) -> None:
    """A finished run's EM and EM+. Nothing is written unless both can be published."""
    new = {"LICENSE": LICENCE.encode()}
    for name, folder in models.FOLDERS.items():
        contents = saving.contents(stripped(models.load(run, name)))
        new |= {f"{folder}/{file}": content for file, content in contents.items()}
    size = sum(map(len, new.values()))
    if size > MOST_BYTES:
        raise KmemError(f"The models take {size / 1e6:.1f} MB, and at most {MOST_BYTES / 1e6:.0f} MB can be bundled.")
    for file, content in new.items():
        files.write(into / file, content)
