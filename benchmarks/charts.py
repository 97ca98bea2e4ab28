"""Draws stored results as SVG files."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from report import Result
from sweep import SWEEPS

HEADLINE_ROWS = [
    "swiglu 1x14336",
    "swiglu 8192x14336",
    "rope_qk 1x(32+8)x128",
    "rope_qk 16384x(32+8)x128",
    "causal_softmax 32x1x4096",
    "causal_softmax 2048x128x128",
    "causal_softmax 32x2048x2048",
    "causal_softmax 8x128x131072",
    "rms_norm 1x4096",
    "rms_norm 16384x4096",
    "rms_norm 16384x4096 backward",
    "rope_and_cache_ 64x(32+8)x128 norm",
]
COLOURS = {"ours": "#d1495b", "torch.compile": "#00798c", "Liger": "#edae49", "eager": "#a8b0b8"}
CURVE_COLOURS = [*(f"C{index}" for index in range(10)), "navy", "black"]
LONGEST_BAR = 5
AXIS = "time / floor (lower is better)"


def hardware_of(result: Result) -> str:
    return result["title"].partition(": ")[2]


def peers_chart(result: Result) -> Figure:
    rows = {name: result["rows"][name] for name in HEADLINE_ROWS if name in result["rows"]} or result["rows"]
    figure = Figure(figsize=(8, 1 + 0.55 * len(rows)), layout="constrained")
    axes, thickness = figure.subplots(), 1 / (len(COLOURS) + 1)
    for place, (peer, colour) in enumerate(COLOURS.items()):
        ratios = {y: row[peer] / row["floor"] for y, row in enumerate(rows.values()) if peer in row}
        if not ratios:
            continue
        heights = [y + (place - (len(COLOURS) - 1) / 2) * thickness for y in ratios]
        lengths = [min(ratio, LONGEST_BAR) for ratio in ratios.values()]
        label = "infini_ops" if peer == "ours" else peer
        bars = axes.barh(heights, lengths, thickness, color=colour, label=label)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.6, zorder=0)
    axes.set_yticks(range(len(rows)), list(rows), fontsize=9)
    axes.set(xlim=(0, LONGEST_BAR + 0.5), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel(f"{AXIS}; bars end at {LONGEST_BAR}")
    axes.set_title(hardware_of(result), fontsize=10)
    figure.legend(loc="outside upper right", ncols=len(COLOURS), frameon=False)
    return figure


def sweep_chart(result: Result) -> Figure:
    figure = Figure(figsize=(8, 3 * len(SWEEPS)), layout="constrained")
    operators = list(dict.fromkeys(operator for curves in SWEEPS.values() for operator in curves))
    for axes, (swept, curves) in zip(figure.subplots(len(SWEEPS)), SWEEPS.items(), strict=True):
        for operator, curve in curves.items():
            rows = {size: result["rows"].get(workload.name) for size, workload in curve.items()}
            ratios = {size: row["ours"] / row["floor"] for size, row in rows.items() if row}
            colour = CURVE_COLOURS[operators.index(operator)]
            axes.plot(list(ratios), list(ratios.values()), ".-", color=colour, label=operator)
        axes.axhline(1, color="black", linewidth=0.6)
        sizes = [size for curve in curves.values() for size in curve]
        axes.set_xlim(min(sizes) / 1.2, max(sizes) * 1.2)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:.0f}")
        axes.set(xlabel=swept, ylabel=AXIS)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, frameon=False)
    figure.suptitle(hardware_of(result), fontsize=10)
    return figure


def draw(results: dict[str, Result], directory: Path) -> None:
    for table, name, chart in [("gpu", "peers", peers_chart), ("sweep", "sweep", sweep_chart)]:
        if (result := results.get(f"{table} bfloat16")) and result["rows"]:
            # The same data then gives the same file.
            with matplotlib.rc_context({"svg.hashsalt": name, "svg.fonttype": "none"}):
                chart(result).savefig(directory / f"{name}.svg", metadata={"Date": None, "Creator": None})
