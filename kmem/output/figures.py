"""Every picture, with the numbers that it draws."""

import io
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib as mpl
import matplotlib_fontja  # noqa: F401  (registers a font that has kanji)
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from kmem.corpus import glyphs
from kmem.evaluation.clustering import Clusters
from kmem.output.names import printed
from kmem.traits import Traits

BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"
GREY = "#8a8a8a"

sns.set_theme("notebook", "ticks", "colorblind", rc={"axes.spines.top": False, "axes.spines.right": False})
# The bundled font has the kanji. For simplified hanzi and hangul, the system's own fonts are tried too.
_OTHER_SCRIPTS = {"Noto Sans CJK JP", "Noto Sans CJK SC", "PingFang SC", "Microsoft YaHei", "Arial Unicode MS"}
_FONTS = ["DejaVu Sans", "IPAexGothic", *sorted(_OTHER_SCRIPTS.intersection(get_font_names()))]
mpl.rcParams.update({"font.family": _FONTS, "text.parse_math": False, "pdf.fonttype": 42})


@dataclass(frozen=True)
class Plot:
    figure: Figure
    numbers: pd.DataFrame | None  # what is drawn, as a tidy table; None for a drawing


def _new(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def png(plot: Plot) -> bytes:
    file = io.BytesIO()
    plot.figure.savefig(file, format="png", dpi=130)
    return file.getvalue()


def pdf(plot: Plot) -> bytes:
    file = io.BytesIO()
    plot.figure.savefig(file, format="pdf", metadata={"CreationDate": None})
    return file.getvalue()


def _labels(rules: Sequence[str]) -> list[str]:
    return [f"{k + 1}. {textwrap.shorten(rule, 60, placeholder='…')}" for k, rule in enumerate(rules)]


def kanji(character: str, meaning: str, keywords: Sequence[str]) -> Plot:
    """Figure 1."""
    figure = _new(5, 4)
    ax = figure.subplots()
    glyphs.draw(character, ax, keywords)
    ax.set_title(f"{character} means “{meaning}”", wrap=True)
    return Plot(figure, None)


def activity(stories: pd.DataFrame) -> Plot:
    """How many learners, and how many kanji, have each number of stories."""
    figure = _new(9, 3)
    parts = []
    for ax, column, plural in zip(figure.subplots(1, 2), ("learner", "kanji"), ("learners", "kanji")):
        counts = stories[column].value_counts()
        step = counts.max() // 40 + 1
        heights, edges = np.histogram(counts, np.arange(1, counts.max() + step + 1, step))
        ax.bar(edges[:-1] - 0.5, heights, step, align="edge", color=BLUE)
        ax.set(xlabel=f"training stories per {column}", ylabel=plural)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True))
        bars = {"per": column, "stories_from": edges[:-1], "stories_to": edges[1:] - 1, "count": heights}
        parts.append(pd.DataFrame(bars))
    return Plot(figure, pd.concat(parts, ignore_index=True))


def by_rule(values: np.ndarray, rules: Sequence[str], label: str, marked: int = 0) -> Plot:
    """A dot for each rule, highest first, with the top `marked` in colour."""
    numbers = pd.DataFrame({"rule": range(1, len(rules) + 1), "text": list(rules), "value": np.asarray(values)})
    numbers["marked"] = numbers.value.rank(method="first", ascending=False) <= marked
    drawn = numbers.assign(label=_labels(rules)).sort_values("value", ascending=False, kind="stable")[::-1]
    figure = _new(8, 1 + 0.32 * len(rules))
    ax = figure.subplots()
    ax.scatter(drawn.value, drawn.label, c=np.where(drawn.marked, ORANGE, BLUE), s=60, zorder=2)
    ax.set(xlabel=label)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.grid(axis="y", color="#e5e5e5")
    return Plot(figure, numbers)


def losses(curves: dict[str, Sequence[float]]) -> Plot:
    figure = _new(6.5, 3.5)
    ax = figure.subplots()
    for name, curve in curves.items():
        ax.plot(curve, marker="o", label=name)
    ax.set(xlabel="pass (0 is the first fine-tune)", ylabel="validation loss (nats a token)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    rows = [(name, n, loss) for name, curve in curves.items() for n, loss in enumerate(curve)]
    return Plot(figure, pd.DataFrame(rows, columns=["method", "pass", "loss"]))


def heatmaps(traits: Traits, held_out: pd.DataFrame, threshold: float) -> Plot:
    """Figure 2. Rows are sorted by their strongest rule, and at most 30 are named."""
    unseen = sorted(set(held_out.kanji))
    on = pd.DataFrame(np.asarray(traits.cold_start(unseen)) > threshold, unseen).astype(float)
    reach = max(traits.g.abs().max().max(), traits.h.abs().max().max())
    shared = {"cmap": "vlag", "vmin": -reach, "vmax": reach, "cbar_kws": {"location": "bottom", "label": "log-odds"}}
    switch = {"cmap": ["#eeeeee", BLUE], "vmin": -0.5, "vmax": 1.5}
    switch["cbar_kws"] = {"location": "bottom", "ticks": [0, 1], "label": "rule is off (0) or on (1)"}
    panels = [
        ("g", "(a) g, training kanji", traits.g, shared),
        ("h", "(b) h, training learners", traits.h, shared),
        ("on", "(c) rules on for a new learner", on, switch),
    ]
    figure = _new(12, 8.5)
    drawn = {}
    for ax, (panel, title, values, style) in zip(figure.subplots(1, 3), panels):
        values = values.iloc[np.argsort(values.to_numpy().argmax(1), kind="stable")]
        values = values.set_axis(range(1, values.shape[1] + 1), axis="columns")
        drawn[panel] = values.stack()
        shortened = values.rename(index=lambda name: name[:16])
        sns.heatmap(shortened, ax=ax, yticklabels=math.ceil(len(values) / 30), rasterized=True, **style)
        ax.set(title=title, xlabel="rule", ylabel="")
        ax.tick_params(rotation=0, labelsize=10)
    return Plot(figure, pd.concat(drawn).rename_axis(["panel", "member", "rule"]).reset_index(name="value"))


def bic(by_name: dict[str, Clusters]) -> Plot:
    figure = _new(9, 3.2)
    for ax, (name, clusters) in zip(figure.subplots(1, len(by_name), squeeze=False)[0], by_name.items()):
        ax.plot(clusters.bic, marker="o", color=BLUE)
        ax.scatter(clusters.bic.idxmin(), clusters.bic.min(), s=160, facecolor="none", edgecolor=ORANGE, lw=2)
        ax.set(title=name, xlabel="clusters", ylabel="BIC (lower is better)", xticks=clusters.bic.index)
    curves = pd.concat({name: clusters.bic for name, clusters in by_name.items()})
    return Plot(figure, curves.rename_axis(["members", "clusters"]).reset_index(name="bic"))


def pca(clusters: Clusters) -> Plot:
    """Figures 3 and 4, with each cluster's representative named."""
    from sklearn.decomposition import PCA

    points = clusters.points
    xy = np.zeros((len(points), 2))
    shares = np.zeros(2)
    components = min(2, len(points.drop_duplicates()) - 1, points.shape[1])  # the rest stay at zero
    if components:
        analysis = PCA(components, svd_solver="full")
        xy[:, :components] = analysis.fit_transform(points.to_numpy())
        shares[:components] = analysis.explained_variance_ratio_
    numbers = pd.DataFrame({"member": points.index, "cluster": clusters.labels.to_numpy()})
    numbers["representative"] = numbers.member.isin(clusters.representatives())
    numbers[["x", "y"]] = xy
    numbers[["x_share_of_variance", "y_share_of_variance"]] = shares

    figure = _new(7.5, 5)
    ax = figure.subplots()
    for (n, own), marker in zip(numbers.groupby("cluster"), cycle("osD^vPX*")):
        ax.scatter(own.x, own.y, s=34, alpha=0.75, marker=marker, label=f"cluster {n} ({len(own)})")
    box = {"boxstyle": "round,pad=0.2", "fc": "white", "ec": GREY, "alpha": 0.9}
    line = {"arrowstyle": "-", "color": "k"}
    for point in numbers[numbers.representative].itertuples():
        ax.annotate(point.member, (point.x, point.y), (12, 12), textcoords="offset points", bbox=box, arrowprops=line)
    ax.set(xlabel=f"first component ({shares[0]:.0%} of variance)", ylabel=f"second component ({shares[1]:.0%})")
    figure.legend(loc="outside right upper", frameon=False)
    return Plot(figure, numbers)


def _panels(figure: Figure, rows: Sequence[str], metrics: Sequence[str], scores: pd.DataFrame) -> list[Axes]:
    """A panel for each metric, with `rows` down the side. One that has no score says so."""
    panels = list(figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0])
    for ax, metric in zip(panels, metrics):
        ax.set(xlabel=printed(metric), yticks=range(len(rows)), yticklabels=rows, ylim=(max(len(rows), 1) - 0.5, -0.5))
        ax.xaxis.set_major_locator(MaxNLocator(4))
        if scores.value[scores.metric == metric].isna().all():
            ax.text(0.5, 0.5, "not measured", transform=ax.transAxes, ha="center", color=GREY, backgroundcolor="white")
            ax.set(xticks=[])
    return panels


def _dots(ax: Axes, scores: pd.DataFrame, heights: np.ndarray, colour: Any) -> None:
    """Each score as a dot on its interval. One that has no interval is hollow."""
    hollow = scores.low.isna().to_numpy()
    ax.hlines(heights[~hollow], scores.low[~hollow], scores.high[~hollow], color=colour, lw=2)
    ax.plot(scores.value[~hollow], heights[~hollow], "o", color=colour)
    ax.plot(scores.value[hollow], heights[hollow], "o", color=colour, markerfacecolor="white")


def gains(differences: pd.DataFrame, metrics: Sequence[str]) -> Plot:
    """Paired differences, in blue where the interval excludes zero. A cross is the paper's difference."""
    rows = pd.Index(differences.row.unique())
    numbers = differences.loc[differences.metric.isin(metrics), ["row", "metric", "value", "low", "high", "published"]]
    figure = _new(3 + 2.6 * len(metrics), 1.2 + 0.36 * len(rows))
    for ax, metric in zip(_panels(figure, list(rows), metrics, numbers), metrics):
        own = numbers[numbers.metric == metric]
        heights = rows.get_indexer(own.row)
        clear = ((own.low > 0) | (own.high < 0)).to_numpy()
        ax.axvline(0, color="k", lw=0.8)
        _dots(ax, own[clear], heights[clear], BLUE)
        _dots(ax, own[~clear], heights[~clear], GREY)
        ax.plot(own.published, heights, "x", color=ORANGE, markeredgewidth=1.5)
    return Plot(figure, numbers.reset_index(drop=True))


def comparison(scores: pd.DataFrame, metrics: Sequence[str]) -> Plot:
    """Several runs' scores, with a colour for each `run`."""
    drawn = scores.metric.isin(metrics) & scores.value.notna()
    numbers = scores.loc[drawn, ["run", "row", "metric", "value", "low", "high"]]
    rows = pd.Index(numbers.row.unique())
    runs = scores.run.unique()
    colours = sns.color_palette("colorblind" if len(runs) <= 10 else "husl", len(runs))
    offsets = np.linspace(-0.5, 0.5, len(runs) + 4)[2:-2]
    figure = _new(3 + 2.6 * len(metrics), 1.2 + 0.25 * len(runs) + (0.2 + 0.16 * len(runs)) * len(rows))
    for ax, metric in zip(_panels(figure, list(rows), metrics, numbers), metrics):
        for run, colour, offset in zip(runs, colours, offsets):
            own = numbers[(numbers.metric == metric) & (numbers.run == run)]
            _dots(ax, own, rows.get_indexer(own.row) + offset, colour)
    keys = [Line2D([], [], color=colour, marker="o") for colour in colours]
    figure.legend(keys, runs, loc="outside upper right", frameon=False)
    return Plot(figure, numbers.reset_index(drop=True))


def share(scores: pd.DataFrame) -> Plot:
    """What a learner's stories save, against how many are known, with the rules' share of it beside each point."""
    numbers = scores.assign(known=scores.row.str.removeprefix("knowing ").astype(int))
    numbers = numbers[["known", "metric", "value", "low", "high"]].reset_index(drop=True)
    by_metric = numbers.set_index(["metric", "known"])
    figure = _new(7.5, 4.4)
    ax = figure.subplots()
    curves = [
        ("by_stories", BLUE, "the stories themselves, and their rules", 0),
        ("by_labels", GREEN, "their rules alone, for a perfect writer", 7),
        ("by_rules", ORANGE, "their rules alone, for LM1", -13),
    ]
    for way, colour, label, above in curves:
        saved = by_metric.loc[f"saved_{way}"].reindex([0, *numbers.known.unique()], fill_value=0)
        ax.plot(saved.index, saved.value, marker="o", color=colour, label=label)
        ax.fill_between(saved.index, saved.low, saved.high, color=colour, alpha=0.15, lw=0)
        for point in numbers[numbers.metric == f"share_{way}"].itertuples():
            at = (point.known, saved.value[point.known])
            ax.annotate(f"{point.value:.0%}", at, (0, above), textcoords="offset points", ha="center", color=colour)
    ax.set(xlabel="the learner's stories that are known", ylabel="nats saved on their next story", xticks=saved.index)
    ax.margins(y=0.1)
    ax.legend(loc="upper left", frameon=False)
    return Plot(figure, numbers)


def leanings(style: pd.DataFrame) -> Plot:
    """A learner's chance of using each rule, with its interval, beside the population's."""
    numbers = style[["rule", "you", "low", "high", "population"]].reset_index(drop=True)
    drawn = numbers.assign(label=_labels(numbers.rule.tolist())).iloc[np.argsort(numbers.you - numbers.population)]
    figure = _new(8.5, 1.4 + 0.36 * len(drawn))
    ax = figure.subplots()
    ax.hlines(drawn.label, drawn.low, drawn.high, color=BLUE, lw=2)
    ax.scatter(drawn.you, drawn.label, color=BLUE, s=60, label="you, with a 95% interval", zorder=3)
    ax.scatter(drawn.population, drawn.label, color=ORANGE, marker="|", s=220, lw=2.5, label="the typical learner")
    ax.set(xlabel="chance that a story follows the rule", xlim=(0, 1))
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return Plot(figure, numbers)
