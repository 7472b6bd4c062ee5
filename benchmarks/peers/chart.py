"""A sitting's results as SVG: a panel of bars for each measure, in colours that suit a light or a dark page."""

from dataclasses import asdict
from html import escape
from statistics import median

from peers.figures import number

_INK, _OURS, _THEIRS = "#757d87", "#2f81f7", "#8c959f"
_PANEL, _LABELS, _BARS, _ROW = 470, 140, 215, 22


def svg(table, measures, entries, sizes):
    height = 62 + _ROW * len(entries)
    panels = [
        f'<g transform="translate({10 + index % 2 * _PANEL} {index // 2 * height})">\n'
        + "\n".join(_panel(table[measure.name], measure, entries, sizes))
        + "\n</g>"
        for index, measure in enumerate(measures)
    ]
    whole = f"{10 + _PANEL * min(len(measures), 2)} {height * ((len(measures) + 1) // 2)}"
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {whole}" role="img" fill="{_INK}" font-size="13" '
        'font-family="system-ui, Helvetica, Arial, sans-serif">\n'
        "<title>hardwon and its peers. Bars are medians, and lines are ranges.</title>\n"
        + "\n".join(panels)
        + "\n</svg>\n"
    )


def _panel(cells, measure, entries, sizes):
    yield f'<text y="20" font-size="14" font-weight="600">{escape(measure.title.format(**asdict(sizes)))}</text>'
    yield f'<text y="37" font-size="12">{"More" if measure.more_is_better else "Less"} is better</text>'
    scale = _BARS / max((sample for cell in cells.values() for sample in cell.samples), default=1)
    for row, entry in enumerate(entries):
        top, cell, ours = 47 + row * _ROW, cells.get(entry.name), entry.name == "hardwon"
        style = f'y="{top + 12}"' + (f' font-weight="600" fill="{_OURS}"' if ours else "")
        yield f'<text x="{_LABELS - 8}" {style} text-anchor="end">{escape(entry.title)}</text>'
        if cell is None or cell.failure:
            words = escape(cell.failure) if cell else "not durable"
            yield f'<text x="{_LABELS}" {style} font-style="italic">{words}</text>'
            continue
        middle = median(cell.samples)
        low, high = (_LABELS + scale * end(cell.samples) for end in (min, max))
        paint = f'fill="{_OURS}"' if ours else f'fill="{_THEIRS}" fill-opacity="0.55"'
        yield f'<rect x="{_LABELS}" y="{top}" width="{max(scale * middle, 1):.1f}" height="15" {paint}/>'
        if high - low >= 2:
            yield f'<path d="M{low:.1f} {top + 7.5}H{high:.1f}" stroke="{_INK}" stroke-width="1.5"/>'
        yield f'<text x="{high + 7:.1f}" {style}>{number(middle)} {measure.unit}</text>'
