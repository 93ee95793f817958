"""Plain tables, for commands that must start at once."""

from collections.abc import Container, Sequence

from wheelfarm_common.text import one_line


def columns(rows: Sequence[Sequence[str]], *, right: Container[int] = ()) -> str:
    """The rows with their cells lined up. The columns numbered in `right` are aligned to the right."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if number in right else cell.ljust(width)
            for number, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )
