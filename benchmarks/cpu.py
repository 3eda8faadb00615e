"""Products on the CPU and the compiler's own speed, each beside its peers: `python -m benchmarks.cpu`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from benchmarks import compiler, harness, products


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    """Save a bar for each case's ratio, on a logarithmic axis."""
    import matplotlib

    matplotlib.use("agg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sdfg", "font.size": 8})
    from matplotlib import pyplot

    rows = [row for row in rows if not math.isnan(row["ratio"])]
    figure, axes = pyplot.subplots(figsize=(8, 0.8 + 0.17 * len(rows)), layout="constrained")
    ratios = [row["ratio"] for row in rows]
    colours = ["#2a7fb8" if ratio >= 1 else "#d1602f" for ratio in ratios]
    bars = axes.barh([row["case"] for row in rows], [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.3g}" for ratio in ratios], padding=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="the best peer's time over sdfg's", title=harness.machine())
    axes.set(xlim=(min(0.5, *ratios) / 1.5, max(ratios) * 1.8), ylim=(len(rows), -1))
    axes.xaxis.set_major_formatter("{x:g}")
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = harness.options(__doc__)
    parser.add_argument("--plot", type=Path, help="draw the ratios into this .svg or .png file")
    options = parser.parse_args()
    table = harness.Table(options.json)
    # First, since the peers that the products load leave threads and many objects behind.
    compiler.run(table, options)
    products.run(table, options)
    if options.plot:
        draw(table.rows, options.plot)


if __name__ == "__main__":
    main()
