"""Headless Chromium, and a check of a picture's geometry as the browser really lays it out."""

import shutil
from contextlib import contextmanager

import pytest

# Gives the faults of the one picture on a page.
FAULTS = """() => {
  const svg = document.querySelector("svg"), faults = [];
  const box = (element, inset = 0) => {
    const r = element.getBoundingClientRect();
    return { l: r.left + inset, r: r.right - inset, t: r.top + inset, b: r.bottom - inset, element };
  };
  const name = (x) => x.element.closest("text, g").textContent.slice(0, 60);
  const meet = (a, b) => a.l < b.r && b.l < a.r && a.t < b.b && b.t < a.b;
  const within = (a, b) => a.l >= b.l && a.r <= b.r && a.t >= b.t && a.b <= b.b;
  const all = (selector, inset) => [...svg.querySelectorAll(selector)].map((x) => box(x, inset));
  const texts = all("text", 1), shapes = all("rect, path.shape", 0);
  texts.forEach((text, at) => {
    if (!within(text, box(svg))) faults.push(`clipped: ${name(text)}`);
    for (const other of texts.slice(at + 1))
      if (meet(text, other)) faults.push(`overlap: ${name(text)} and ${name(other)}`);
    for (const shape of shapes)
      if (meet(text, shape) && !within(text, shape)) faults.push(`across an outline: ${name(text)}`);
  });
  for (const flow of svg.querySelectorAll("g[transform]")) {
    const solid = [...flow.querySelectorAll("rect, path.shape, text")].map((x) => box(x, 1.5));
    for (const edge of flow.querySelectorAll(".edge")) {
      const matrix = edge.getScreenCTM();
      for (let along = 0; along < edge.getTotalLength(); along += 3) {
        const { x, y } = edge.getPointAtLength(along).matrixTransform(matrix);
        const hit = solid.find((s) => x > s.l && x < s.r && y > s.t && y < s.b);
        if (hit) faults.push(`an edge runs through ${name(hit)}`);
      }
    }
  }
  return [...new Set(faults)];
}"""


@contextmanager
def chromium():
    """A page in the Chromium that is on PATH."""
    api = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("there is no chromium on PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        try:
            yield browser.new_page(viewport={"width": 1400, "height": 1100})
        finally:
            browser.close()


def faults(page, svg):
    """Labels that overlap or are clipped, and edges that run through a node or a label."""
    page.set_content(svg)
    return page.evaluate(FAULTS)
