"""What every drawing shares: measured and escaped text, the palette, and the frame of an SVG document."""

from __future__ import annotations

import html
import os
import re
import unicodedata
from pathlib import Path

# All text is monospaced, so that it can be measured without a font.
CELL, LINE = 7.25, 16
FONT = '"DejaVu Sans Mono",Menlo,Consolas,"Liberation Mono",monospace'

# For each class, the fill, outline and text colours on a light page and then on a dark one.
PALETTE = {
    "page": "ffffff d8dde4 1c2330  14171c 343b46 e2e6ec",
    "block": "ffffff dfe3e9 1c2330  191d24 333a45 e2e6ec",
    "map": "eef4fe 9dbcec 1a54ad  17243a 3a5c92 8ab8ff",
    "for": "f4f5f7 b9c0cb 46536a  21262e 4c5665 b7c2d3",
    "if": "fdf8e9 dcc581 7d5c00  2a2516 75632c e6c665",
    "gpu_grid": "e9f7ec 6fbb82 17692f  14291b 3b8050 7fdc9a",
    "gpu_role": "eef0fb 9aa3dc 39449c  1b1e36 4d56a0 aab3f5",
    "gpu_block": "e2f6f5 5fb8b3 0b6762  112a2a 31807c 6fdad3",
    "gpu_warp": "f1f7dc a3b94f 526600  232a10 6b7d26 c3dc62",
    "host": "e8edf4 6d7c93 1c2330  303947 8694aa e2e6ec",
    "register": "fde9f1 c9568a 8f1d51  391c29 c96a96 ffb0d3",
    "gpu_global": "d9f2df 3a9654 115526  173a21 52b06e a5efba",
    "gpu_shared": "ffe9cf d07d1c 7a4100  3d2810 d9913d ffcf94",
    "tasklet": "ffffff 47546a 1c2330  14171c b3bed0 e2e6ec",
    "library": "f4effd 8a63d2 5a2fae  292040 9a7ae0 cdb6ff",
    "added": "d3f5dc 1a8a3c 0f5c27  14401f 45c46a a5efba",
    "removed": "ffe0de d1342f 99201c  4a1b1a f2635d ffb8b4",
    "changed": "ffefc2 c98300 6f4800  44330b e5a823 ffdc8a",
    "heat": "f4511e d8431a 9c2a08  ff6a3c ff7f57 ffb59c",
    "soft": "eceff3 78859a 5b677a  2a303a 8793a6 9ba7b9",
}


def colour(name: str, part: str) -> str:
    """The CSS value of a class's "fill", "line" or "text" colour, which follows the colour scheme."""
    light, dark = PALETTE[name].split()[("fill", "line", "text").index(part) :: 3]
    return f"light-dark(#{light},#{dark})"


def _paint(attribute: str, name: str, part: str) -> str:
    # The plain colour serves renderers that know no light-dark().
    both = colour(name, part)
    return f"{attribute}:{both[11:18]};{attribute}:{both};"


def _style(used: set[str]) -> str:
    rules = [
        f".sdfg{{font:12px {FONT};color-scheme:light}}",
        "@media(prefers-color-scheme:dark){.sdfg{color-scheme:dark}}",
        "[data-jp-theme-light=true] .sdfg,.vscode-light .sdfg{color-scheme:light}",
        "[data-jp-theme-light=false] .sdfg,.vscode-dark .sdfg{color-scheme:dark}",
        f".sdfg text{{white-space:pre;{_paint('fill', 'page', 'text')}}}",
        f".sdfg .edge{{fill:none;stroke-width:1.2;stroke-linejoin:round;{_paint('stroke', 'soft', 'line')}}}",
        ".sdfg .bold{font-weight:700}.sdfg .title{font-size:15px}.sdfg .thick{stroke-width:2}",
        ".sdfg .dashed{stroke-dasharray:4 3}.sdfg .middle{text-anchor:middle}.sdfg .end{text-anchor:end}",
    ]
    for name in PALETTE:
        if name in used:
            rules.append(f".sdfg .{name}{{{_paint('fill', name, 'fill')}{_paint('stroke', name, 'line')}}}")
        if f"on-{name}" in used:
            rules.append(f".sdfg .on-{name}{{{_paint('fill', name, 'text')}}}")
    return "".join(rules) + ".sdfg .hollow{fill:none}"


def printable(text: str) -> str:
    """The text with control characters, which XML cannot hold, spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def escape(text: str) -> str:
    """Lines of text as the content of an HTML or SVG element or attribute."""
    return html.escape("\n".join(map(printable, text.split("\n"))))


def width(text: str) -> float:
    """An upper bound on the width of one line. Characters outside ASCII may come from a wider font."""
    text = printable(text)
    if text.isascii():
        return CELL * len(text)
    wide = (2 if unicodedata.east_asian_width(c) in "WF" else 1.5 if c > "\u00ff" else 1 for c in text)
    return CELL * sum(wide)


def wrap(text: str, columns: int = 64, most: int = 4) -> list[str]:
    """The text in lines, broken at spaces where it can be, and ending in "..." if there would be too many."""
    lines: list[str] = []
    while len(text) > columns and len(lines) < most - 1:
        cut = text.rfind(" ", columns // 2, columns + 1)
        cut = columns if cut < 0 else cut
        lines.append(text[:cut])
        text = "  " + text[cut:].lstrip()
    return [*lines, text if len(text) <= columns else text[: columns - 3] + "..."]


def _classes(names: str) -> str:
    return f' class="{names.strip()}"' if names.strip() else ""


def text(x: float, y: float, content: str, classes: str = "") -> str:
    """One line of text, whose top is at `y`."""
    return f'<text x="{x:.0f}" y="{y + 12:.0f}"{_classes(classes)}>{html.escape(printable(content))}</text>'


def rect(x: float, y: float, w: float, h: float, classes: str, radius: float = 6, extra: str = "") -> str:
    """A rectangle with round corners."""
    place = f'x="{x:.0f}" y="{y:.0f}" width="{w:.0f}" height="{h:.0f}" rx="{radius:.0f}"'
    return f"<rect {place}{_classes(classes)}{extra}/>"


def path(outline: str, classes: str) -> str:
    """A line or an outline."""
    return f'<path d="{outline}"{_classes(classes)}/>'


class Picture:
    """A self-contained SVG document, which shows itself in a notebook."""

    def __init__(self, title: str, w: float, h: float, body: str) -> None:
        self.title, self.width, self.height = title, round(w), round(h)
        body = rect(0, 0, w, h, "page", 8) + body
        used = {name for names in set(re.findall(r' class="([^"]*)"', body)) for name in names.split()}
        self.svg = (
            f'<svg xmlns="http://www.w3.org/2000/svg" class="sdfg" role="img" aria-label="{escape(title)}" '
            f'width="{self.width + 2}" height="{self.height + 2}" '
            f'viewBox="-1 -1 {self.width + 2} {self.height + 2}"><style>{_style(used)}</style>{body}</svg>'
        )

    def __repr__(self) -> str:
        return f"<picture of {printable(self.title)}>"

    def _repr_svg_(self) -> str:
        return self.svg

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture as a .svg file, or as a .html page."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".svg", ".html", ".htm"):
            raise ValueError(f"cannot save a picture as {os.fspath(path)}: end the name in .svg or .html")
        head = '<meta charset="utf-8"><meta name="color-scheme" content="light dark">'
        page = f"<!DOCTYPE html>\n<html>{head}<title>{escape(self.title)}</title>\n{self.svg}\n</html>"
        Path(path).write_text((self.svg if suffix == ".svg" else page) + "\n", encoding="utf-8")


def quantity(value: float, unit: str = "") -> str:
    """A number to three digits, with an SI prefix."""
    value = float(f"{value:.3g}")
    for prefix, scale in zip([*"PTGMk", "", *"mµn"], range(15, -10, -3), strict=True):
        if abs(value) >= float(f"1e{scale}") and (scale >= 0 or unit == "s"):
            return f"{value / 10.0**scale:.4g} {prefix}{unit}".rstrip()
    return f"{value:g} {unit}".rstrip()
