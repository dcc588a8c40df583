"""Every picture, as a Matplotlib figure."""

import io
import textwrap
from collections.abc import Sequence

import matplotlib as mpl
import matplotlib_fontja  # noqa: F401  (registers a font that has kanji)
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.ticker import MaxNLocator

from kmem.corpus import glyphs
from kmem.evaluation.clustering import Clusters
from kmem.traits import Traits

BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#8a8a8a"

sns.set_theme("notebook", "ticks", "colorblind", rc={"axes.spines.top": False, "axes.spines.right": False})
# The bundled font has the kanji. For simplified hanzi and hangul, the system's own fonts are tried too.
_OTHER_SCRIPTS = {"Noto Sans CJK JP", "Noto Sans CJK SC", "PingFang SC", "Microsoft YaHei", "Arial Unicode MS"}
_FONTS = ["DejaVu Sans", "IPAexGothic", *sorted(_OTHER_SCRIPTS.intersection(get_font_names()))]
mpl.rcParams.update({"font.family": _FONTS, "text.parse_math": False, "pdf.fonttype": 42})


def _new(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", dpi=130)
    return file.getvalue()


def pdf(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return file.getvalue()


def _labels(rules: Sequence[str]) -> list[str]:
    return [f"{k + 1}. {textwrap.shorten(rule, 60, placeholder='…')}" for k, rule in enumerate(rules)]


def kanji(character: str, meaning: str, keywords: Sequence[str]) -> Figure:
    """Figure 1."""
    figure = _new(5, 4)
    ax = figure.subplots()
    glyphs.draw(character, ax, keywords)
    ax.set_title(f"{character} means “{meaning}”", wrap=True)
    return figure


def activity(stories: pd.DataFrame) -> Figure:
    figure = _new(9, 3)
    for ax, column in zip(figure.subplots(1, 2), ("learner", "kanji")):
        counts = stories[column].value_counts()
        sns.histplot(counts, ax=ax, color=BLUE, discrete=counts.max() < 40)
        ax.set(xlabel=f"training stories per {column}", ylabel="learners" if column == "learner" else "kanji")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True))
    return figure


def by_rule(values: np.ndarray, rules: Sequence[str], label: str, marked: int = 0) -> Figure:
    """A dot for each rule, highest first, with the top `marked` in colour."""
    figure, order = _new(8, 1 + 0.32 * len(rules)), np.argsort(values, kind="stable")
    ax = figure.subplots()
    colours = [ORANGE if len(rules) - n <= marked else BLUE for n in range(len(rules))]
    ax.scatter(values[order], np.array(_labels(rules))[order], c=colours, s=60, zorder=2)
    ax.set(xlabel=label)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.grid(axis="y", color="#e5e5e5")
    return figure


def losses(curves: dict[str, Sequence[float]]) -> Figure:
    figure = _new(6.5, 3.5)
    ax = figure.subplots()
    for name, curve in curves.items():
        ax.plot(curve, marker="o", label=name)
    ax.set(xlabel="pass (0 is the first fine-tune)", ylabel="validation loss (nats a token)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return figure


def heatmaps(traits: Traits, held_out: pd.DataFrame, threshold: float) -> Figure:
    """Figure 2. Rows are sorted by their strongest rule, and at most 30 are named."""
    unseen = sorted(set(held_out.kanji))
    on = pd.DataFrame(traits.cold_start(unseen) > threshold, unseen).astype(float)
    reach = max(traits.g.abs().max().max(), traits.h.abs().max().max())
    shared = {"cmap": "vlag", "vmin": -reach, "vmax": reach, "cbar_kws": {"location": "bottom", "label": "log-odds"}}
    switch = {"cmap": ["#eeeeee", BLUE], "vmin": -0.5, "vmax": 1.5}
    switch["cbar_kws"] = {"location": "bottom", "ticks": [0, 1], "label": "rule is off (0) or on (1)"}
    panels = [
        ("(a) g, training kanji", traits.g, shared),
        ("(b) h, training learners", traits.h, shared),
        ("(c) rules on for a new learner", on, switch),
    ]
    figure = _new(12, 8.5)
    for ax, (title, values, style) in zip(figure.subplots(1, 3), panels):
        values = values.iloc[np.argsort(values.to_numpy().argmax(1), kind="stable")].rename(columns=lambda k: k + 1)
        values = values.rename(index=lambda name: name[:16])
        sns.heatmap(values, ax=ax, yticklabels=-(-len(values) // 30), rasterized=True, **style)
        ax.set(title=title, xlabel="rule", ylabel="")
        ax.tick_params(rotation=0, labelsize=10)
    return figure


def bic(by_name: dict[str, Clusters]) -> Figure:
    figure = _new(9, 3.2)
    for ax, (name, clusters) in zip(figure.subplots(1, len(by_name)), by_name.items()):
        ax.plot(clusters.bic, marker="o", color=BLUE)
        ax.scatter(clusters.bic.idxmin(), clusters.bic.min(), s=160, facecolor="none", edgecolor=ORANGE, lw=2)
        ax.set(title=name, xlabel="clusters", ylabel="BIC (lower is better)", xticks=clusters.bic.index)
    return figure


def pca(clusters: Clusters) -> Figure:
    """Figures 3 and 4, with each cluster's representative named."""
    u, s, _ = np.linalg.svd(clusters.points - clusters.points.mean(), full_matrices=False)
    xy = pd.DataFrame(np.pad(u * s, ((0, 0), (0, 1)))[:, :2], clusters.points.index)
    share = np.append(s**2 / max((s**2).sum(), 1e-12), 0)
    figure = _new(7.5, 5)
    ax = figure.subplots()
    for (n, own), marker in zip(xy.groupby(clusters.labels), "osD^vPX*"):
        ax.scatter(own[0], own[1], s=34, alpha=0.75, marker=marker, label=f"cluster {n} ({len(own)})")
    for member in clusters.representatives():
        box = {"boxstyle": "round,pad=0.2", "fc": "white", "ec": GREY, "alpha": 0.9}
        ax.annotate(
            member,
            xy.loc[member],
            (12, 12),
            textcoords="offset points",
            bbox=box,
            arrowprops={"arrowstyle": "-", "color": "k"},
        )
    ax.set(xlabel=f"first component ({share[0]:.0%} of variance)", ylabel=f"second component ({share[1]:.0%})")
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def gains(differences: pd.DataFrame, metrics: Sequence[str]) -> Figure:
    """Paired differences with their intervals. A cross is the paper's difference."""
    rows = list(differences.row.unique())[::-1]
    figure = _new(3 + 2.6 * len(metrics), 1.2 + 0.36 * len(rows))
    for ax, metric in zip(figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0], metrics):
        own = differences[differences.metric == metric].set_index("row").reindex(rows)
        colours = np.where((own.low > 0) | (own.high < 0), BLUE, GREY)
        ax.axvline(0, color="k", lw=0.8)
        ax.hlines(range(len(rows)), own.low, own.high, colors=colours, lw=2)
        ax.scatter(own.value, range(len(rows)), c=colours, zorder=3)
        ax.scatter(own.published, range(len(rows)), marker="x", color=ORANGE, zorder=4)
        ax.set(xlabel=metric, yticks=range(len(rows)), yticklabels=rows)
        ax.xaxis.set_major_locator(MaxNLocator(4))
    return figure


def personalisation(scores: pd.DataFrame, rows: dict[int, str], beside: Sequence[str]) -> Figure:
    figure, value = _new(11, 3.8), scores.set_index(["metric", "row"]).value
    for ax, metric in zip(figure.subplots(1, 2), ("loss", "style_similarity")):
        ax.plot(list(rows), value[metric][list(rows.values())], marker="o", color=BLUE, label="EM+")
        if metric == "loss":
            mixed = value["mixture_loss"][list(rows.values())]
            ax.plot(list(rows), mixed, marker="s", color=GREEN, label="EM+, mixture of rules")
        for row, colour in zip(beside, (GREY, ORANGE)):
            ax.axhline(value[metric][row], color=colour, ls="--", label=row.partition(",")[0])
        ax.set(xlabel="the learner's stories that are known", ylabel=metric, xticks=list(rows))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def leanings(style: pd.DataFrame) -> Figure:
    """A learner's chance of using each rule, with its interval, beside the population's."""
    style = style.assign(label=_labels(style.rule.tolist())).iloc[np.argsort(style.you - style.population)]
    figure = _new(8.5, 1.4 + 0.36 * len(style))
    ax = figure.subplots()
    ax.hlines(style.label, style.low, style.high, color=BLUE, lw=2)
    ax.scatter(style.you, style.label, color=BLUE, s=60, label="you, with a 95% interval", zorder=3)
    ax.scatter(style.population, style.label, color=ORANGE, marker="|", s=220, lw=2.5, label="the typical learner")
    ax.set(xlabel="chance that a story follows the rule", xlim=(0, 1))
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure
