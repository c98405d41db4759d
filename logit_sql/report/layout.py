"""A table as it is to be printed. Every format writes this and adds nothing, so they cannot differ."""

from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from logit_sql.errors import printable
from logit_sql.report.publication_numbers import RAISED_DIGITS


def plain(text: str) -> str:
    """With control characters spelled out, and the two others that XML cannot hold."""
    return printable(text).translate({0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"})


class Cell(NamedTuple):
    text: str = ""
    marks: str = ""  # the letters of its footnotes


class Line(NamedTuple):
    """A section has one cell, which spans the table. A heading has the levels of its variable below it."""

    kind: Literal["section", "heading", "term", "level", "total"]
    cells: list[Cell]


class PrintedTable(NamedTuple):
    caption: str
    above: list[str]  # for each column, the name of its model, if there are several
    header: list[Cell]
    lines: list[Line]
    notes: list[Cell]

    def spanners(self) -> list[tuple[str, int]]:
        """Each name above the header, and how many columns it spans."""
        return [(name, len(list(own))) for name, own in groupby(self.above)] if any(self.above) else []

    def widths(self) -> list[int]:
        """In characters. Headers and long names may wrap."""
        words = [Cell(max(cell.text.split(), key=len, default=""), cell.marks) for cell in self.header]
        rows = [words, *(line.cells for line in self.lines if line.kind != "section")]
        first, *others = (max(len(cell.text) + len(cell.marks) for cell in column) for column in zip(*rows))
        return [min(max(first + 2, 14), 26), *others]

    def across(self) -> int:
        """In characters, with the gaps between columns."""
        return sum(self.widths()) + 2 * (len(self.header) - 1)

    def _of_models(self, names: list[str]) -> "PrintedTable":
        kept = [j for j, name in enumerate(self.above) if not name or name in names]
        lines = [Line(kind, [cells[j] for j in kept if j < len(cells)]) for kind, cells in self.lines]
        return self._replace(above=[self.above[j] for j in kept], header=[self.header[j] for j in kept], lines=lines)

    def panels(self, most_across: int) -> list["PrintedTable"]:
        """Split between models. Each panel repeats the columns that they share."""
        panels: list[list[str]] = [[]]
        for name in filter(None, dict.fromkeys(self.above)):
            if panels[-1] and self._of_models([*panels[-1], name]).across() > most_across:
                panels.append([])
            panels[-1].append(name)
        return list(map(self._of_models, panels))


class Footnotes:
    """Lettered in the order in which they are first used."""

    def __init__(self) -> None:
        self._letters: dict[str, str] = {}

    def cell(self, text: str, *notes: str) -> Cell:
        for note in filter(None, notes):
            rounds, position = divmod(len(self._letters), 26)
            self._letters.setdefault(note, chr(ord("a") + position) + str(rounds or ""))
        marks = sorted({self._letters[note] for note in notes if note}, key=lambda mark: (int(mark[1:] or 0), mark))
        is_power = bool(marks) and text.endswith(tuple(RAISED_DIGITS))  # which a mark would seem to be part of
        return Cell(text + "\N{NO-BREAK SPACE}" * is_power, ",".join(marks))

    def __iter__(self) -> Iterator[Cell]:
        return (Cell(note, letter) for note, letter in self._letters.items())
