"""A bar chart of each case's medians, as SVG that follows the reader's light or dark theme."""

from html import escape

COLUMNS, PANEL, LABEL, BAR, ROW, MARGIN = 2, 450, 200, 180, 19, 16
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 14px; font-weight: 600 }
.page { fill: #fff } .ours { fill: #0b62d6 } .peer { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .page { fill: #0d1117 } .ours { fill: #58a6ff } .peer { fill: #6e7681 }
}
"""
CAPTION = "Jobs a second, by one process. Longer is better; each panel has its own scale."


def _panel(title, rates):
    yield f'<text class="title" y="14">{escape(title)}</text>'
    for row, system in enumerate(sorted(rates, key=rates.get, reverse=True)):
        y, length = 26 + row * ROW, BAR * rates[system] / max(rates.values())
        kind = "ours" if system.is_cuebook else "peer"
        yield f'<text x="{LABEL - 8}" y="{y + 11}" text-anchor="end">{escape(system.title)}</text>'
        yield f'<rect class="{kind}" x="{LABEL}" y="{y}" width="{length:.1f}" height="14"/>'
        yield f'<text x="{LABEL + length + 6:.1f}" y="{y + 11}">{rates[system]:,.0f}</text>'


def draw(results, path):
    panels = {
        f"{section.title()}: {case}": results.medians(section, case)
        for section in ("drain", "send")
        for case in results.cases(section)
    }
    if not panels:
        return
    step = 44 + ROW * max(map(len, panels.values()))
    width, height = MARGIN + COLUMNS * PANEL, 44 + step * -(-len(panels) // COLUMNS)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img">',
        f"<title>{CAPTION}</title><style>{STYLE}</style>",
        f'<rect class="page" width="{width}" height="{height}"/>',
        f'<text x="{MARGIN}" y="24">{CAPTION}</text>',
    ]
    for place, (title, rates) in enumerate(panels.items()):
        row, column = divmod(place, COLUMNS)
        at = f"translate({MARGIN + column * PANEL} {44 + row * step})"
        lines += [f'<g transform="{at}">', *_panel(title, rates), "</g>"]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([*lines, "</svg>\n"]))
