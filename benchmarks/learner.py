"""What a learner waits for: reading a large file, their style, and suggestions. Needs a finished run."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from kmem import load, read_stories
from kmem.corpus import splits
from kmem.params import Hardware
from kmem.support.files import PACKAGE
from kmem.support.store import Store
from kmem.tutor.suggestions import Tutor


def timed(label: str, work: Callable[..., object], *args: object) -> None:
    start = time.perf_counter()
    work(*args)
    print(f"{label}: {time.perf_counter() - start:.1f} s", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sample = pd.read_csv(splits.SAMPLE)
        file = Path(scratch, "large.csv")
        pd.concat(sample.assign(learner=sample.learner + f" {n}") for n in range(240)).to_csv(file, index=False)
        timed(f"Reading {240 * len(sample):,} rows, {file.stat().st_size / 1e6:.0f} MB", read_stories, file)

        model = load(name="EM+", cache_dir=scratch)  # so that nothing timed is already stored
        tutor = Tutor(model, read_stories(PACKAGE / "data/example_stories.csv"))
        tutor.suggest(tutor.describe("語"))  # loads the models
        for kanji in "休明峠":
            timed(f"Three suggestions for {kanji}", tutor.suggest, tutor.describe(kanji))
        many = splits.read(model.p.corpus, Store(Hardware().cache())).drop_duplicates("kanji")
        timed(f"The style of {len(many):,} stories", lambda: Tutor(model, many).style)


if __name__ == "__main__":
    main()
