"""Tables in Markdown, aligned so that they also read well in a terminal."""
from collections.abc import Sequence

Row = Sequence[str | float]


def show(caption: str, titles: Sequence[str], rows: Sequence[Row], labels: int = 2) -> None:
    """The first `labels` columns are text, and the others figures."""
    texts = [[cell if isinstance(cell, str) else f"{cell:,.0f}" for cell in row]
             for row in [titles, *rows]]
    widths = [max(map(len, column)) for column in zip(*texts)]
    rule = ["-" * (width - 1) + ("-" if i < labels else ":") for i, width in enumerate(widths)]
    print(f"{caption}\n")
    for row in [texts[0], rule, *texts[1:]]:
        cells = (cell.ljust(width) if i < labels else cell.rjust(width)
                 for i, (cell, width) in enumerate(zip(row, widths)))
        print("|", " | ".join(cells), "|")
    print(flush=True)
