"""A notebook's place in a run: its parameters and fitted models coming in, and its tables and figures going out.

Each notebook that finishes leaves a record in the run's `.parts` folder. `run.json` and the report are made
from those records alone.
"""

import base64
import html
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from IPython.display import HTML, Image, display

from kmem import saving
from kmem.backends.machine import Machine
from kmem.evaluation.scoreboard import with_note
from kmem.model import Model
from kmem.output import render, report
from kmem.params import Params
from kmem.run import cells, models, settings
from kmem.run.folder import of_run
from kmem.run.results import Folder
from kmem.support import files
from kmem.support.errors import KmemError

if TYPE_CHECKING:
    from kmem.output.figures import Plot

SAMPLE_MARK = "From the model-written sample, not from real learners"
MODEL_FILES = [saving.RECORD, *saving.NAMES.values()]
RESERVED = ["report.html", "run.json"]
RESERVED += [f"{folder}/{name}" for folder in models.FOLDERS.values() for name in MODEL_FILES]


def record_of(notebook: str) -> str:
    return f".parts/{notebook}.json"


def marked(table: pd.DataFrame, p: Params) -> pd.DataFrame:
    """The table, with a note if it comes from the sample."""
    return with_note(table, SAMPLE_MARK) if p.corpus == "sample" else table


@dataclass
class Run:
    p: Params
    machine: Machine
    folder: Folder
    notebook: str
    items: dict[str, dict[str, Any]] = field(default_factory=dict)  # by title, so a cell can be run again
    tables: dict[str, dict[str, pd.DataFrame]] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    models_used: dict[str, str] = field(default_factory=dict)  # the checksum of each one's `model.json`

    def write(self, name: str, content: str | bytes) -> None:
        self.folder.write(name, content)
        self.written.add(name)

    def _records(self) -> dict[str, dict]:
        """By notebook. One whose record is damaged is left to be run again."""
        paths = sorted(self.folder.parts.glob("*.json"))
        return {path.stem: json.loads(path.read_bytes()) for path in paths if self.folder.intact(record_of(path.stem))}

    def _model_file(self, name: str) -> Path:
        return self.folder.path / models.FOLDERS[name] / saving.RECORD

    def _made_from(self, name: str) -> set[str]:
        """The files that finished notebooks made from a model, less those that this one has written anew."""
        made = set()
        for notebook, record in self._records().items():
            if name in record["models_used"]:
                made |= {*record["written"], record_of(notebook), f"notebooks/{notebook}.ipynb"}
        return made - self.written

    def keep(self, model: Model) -> None:
        """Save a model for the other notebooks. A different one is set aside, with what was made from it."""
        contents = saving.contents(model)
        new = {f"{models.FOLDERS[model.name]}/{name}": content for name, content in contents.items()}
        file = self._model_file(model.name)
        with self.folder.held():
            if not file.is_file() or file.read_bytes() != contents[saving.RECORD]:
                outdated = self._made_from(model.name)
                if outdated or file.is_file():
                    what = f"Another {model.name} model, with what was made from it,"
                    self.folder.set_aside([*new, *outdated, "report.html", "run.json"], what)
            for name, content in new.items():
                self.folder.write(name, content)
            self.models_used[model.name] = files.checksum(file)

    def model(self, name: str) -> Model:
        """The run's `EM` or `EM+`, as a notebook kept it. If there is no intact one, it is fitted now."""
        file = self._model_file(name)
        if not all(self.folder.intact(f"{models.FOLDERS[name]}/{part}") for part in MODEL_FILES):
            self.keep(models.fitted(name, self.p, self.machine))
        with self.folder.held():
            self.models_used[name] = files.checksum(file)
            return saving.load(file.parent, self.machine, models.KINDS)

    def show(self, table: pd.DataFrame, title: str = "", ours: bool = True) -> str:
        """Display a table without saving it. If it is `ours`, made from the run's corpus, that is credited."""
        body = render.html(table, ours and self.p.corpus == "koohii")
        mark = f'<p class="note">{SAMPLE_MARK}.</p>' if ours and self.p.corpus == "sample" else ""
        heading = f"<h4>{render.inert(title)}</h4>" if title else ""
        display(HTML(report.in_notebook(heading + body + mark)))
        return body + mark

    def table(
        self, name: str, table: pd.DataFrame, title: str, caption: str = "", fold: bool = False, ours: bool = True
    ) -> None:
        """Display a table, and save it for `tables/` and the report. Tables of one name share a file."""
        self.items[title] = {"title": title, "caption": caption, "html": self.show(table, title, ours), "fold": fold}
        parts = self.tables.setdefault(name, {})
        parts[title] = table
        credit = ours and self.p.corpus == "koohii"
        whole = pd.concat(parts.values())
        self.write(f"tables/{name}.csv", render.csv(marked(whole, self.p) if ours else whole, credit))
        mark = " (model-written sample)" if ours and self.p.corpus == "sample" else ""
        labels = [name, *(f"{name}_{n}" for n in range(2, len(parts) + 1))]
        floats = [render.tex(parts[heading], heading + mark, label, credit) for heading, label in zip(parts, labels)]
        self.write(f"tables/{name}.tex", "\n".join(floats))

    def data(self, name: str, table: pd.DataFrame) -> None:
        """Save a table that is too long to show, as a CSV file alone."""
        self.write(f"tables/{name}.csv", render.csv(marked(table, self.p), self.p.corpus == "koohii"))

    def figure(self, name: str, plot: "Plot", title: str, caption: str = "") -> None:
        """Display a figure, and save it for `figures/` and the report, with the numbers that it plots."""
        from kmem.output import figures

        if self.p.corpus == "sample":
            plot.figure.supxlabel(SAMPLE_MARK, fontsize=9, color="#a33")
        png = figures.png(plot)
        self.write(f"figures/{name}.png", png)
        self.write(f"figures/{name}.pdf", figures.pdf(plot))
        if plot.numbers is not None:
            self.write(f"figures/{name}.csv", render.csv(marked(plot.numbers, self.p), credit=False))
        source = base64.b64encode(png).decode()
        width = round(plot.figure.get_figwidth() * 85)
        image = f'<img alt="{html.escape(title)}" width="{width}" src="data:image/png;base64,{source}">'
        self.items[title] = {"title": title, "caption": caption, "html": image, "fold": False}
        display(Image(png, width=width, alt=title))

    def finish(self, **facts: Any) -> None:
        """Record that this notebook reached its end, then write `run.json` and the report anew."""
        store = self.machine.store
        record = {
            "items": list(self.items.values()),
            "facts": facts,
            "written": sorted(self.written),
            "models_used": sorted(self.models_used),
            "stages": store.seconds,
            "revisions": self.machine.revisions,
            "served": sorted(self.machine.served),
            "spent": self.machine.spent,
        }
        with self.folder.held():
            for name, checksum in self.models_used.items():
                if not self._model_file(name).is_file() or files.checksum(self._model_file(name)) != checksum:
                    raise KmemError(f"The run's {name} model has changed. Run this notebook again from its start.")
            self.folder.finish(self.written, f"Another result of {self.notebook}")
            self.folder.write(record_of(self.notebook), json.dumps(record))
            records = self._records()
            summary = report.summary(self.p, self.machine, records)
            self.folder.write("run.json", json.dumps(summary, indent=1, ensure_ascii=False))
            self.folder.write("report.html", report.page(summary, records))
        stages = f"computed {len(store.computed)} stages, and used {len(store.seconds)} in all"
        print(f"{self.notebook}: {stages}. Its results are in {os.path.relpath(self.folder.path)}.")


def start(notebook: str, namespace: dict[str, Any]) -> Run:
    """Begin a notebook: check its parameters and all that they need, and open the run's folder."""
    p = settings.with_corpus(settings.resolve(cells.parameters(namespace)))
    run = Run(p, Machine.from_params(p), of_run(p), notebook)
    if os.environ.get("KMEM_CHECKED") != run.folder.fingerprint:  # `kmem run` checks once for all its notebooks
        from kmem.run import preflight

        preflight.check(p, Machine.from_params(p))
    run.folder.claim(RESERVED)
    earlier = [record for name, record in run._records().items() if name < notebook]
    if earlier:  # max_calls and max_tokens cap the whole run
        run.machine.spent.update(earlier[-1]["spent"])
    return run
