"""Finding the table in the first rows of a text file or a sheet: its separator, header and width."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import polars as pl

from logit_sql.io.cells import MISSING
from logit_sql.io.needs import Needs, refuse_repeated_names

HEAD_LINES = 200
_HEADER_WITHIN = 50  # rows
_NUMBER = re.compile(r"[-+]?[$€£]?[.,]?[0-9][0-9.,]*(?:[eE][-+]?[0-9]+)?%?")


class Row(NamedTuple):
    cells: list[str]  # trimmed
    start: int  # how many lines, or rows of a sheet, come before it
    end: int
    quoted: bool = False  # whether it starts with a quote


@dataclass(frozen=True)
class Grid:
    """Where the table is in a file."""

    names: list[str]
    width: int  # of a row, whose cells after the named ones are blank
    skip: int  # lines, or rows of a sheet, before the first row of data
    separator: str
    first_rows: list[list[str]]
    has_row_labels: bool  # whether the header leaves the first column unnamed

    def head(self) -> pl.DataFrame:
        return pl.DataFrame([pl.Series(n, _column(self.first_rows, i), pl.String) for i, n in enumerate(self.names)])

    @cached_property
    def widths(self) -> set[int]:
        """Those of the first rows."""
        return set(map(len, self.first_rows))

    @cached_property
    def numeric(self) -> list[int]:
        """The columns that are mostly numbers in the first rows."""
        columns = ([cell for cell in _column(self.first_rows, i) if cell not in MISSING] for i in range(self.width))
        return [i for i, values in enumerate(columns) if sum(map(is_number, values)) > len(values) / 2]

    @property
    def has_numbers(self) -> bool:
        return _names_numbers(self.names, self.first_rows)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _column(rows: Sequence[list[str]], i: int) -> list[str]:
    return [row[i] if i < len(row) else "" for row in rows]


def _names_numbers(cells: list[str], below: Sequence[list[str]]) -> bool:
    """Whether a word stands above a column of numbers, as only a header's does."""
    words = (i for i, cell in enumerate(cells) if re.search(r"[^\W\d]", cell) and not is_number(cell))
    for i in words:
        values = [value for value in _column(below, i) if value not in MISSING]
        if cells[i] not in (*MISSING, *values) and sum(map(is_number, values)) > 0.8 * len(values):
            return True
    return False


def _recurs(cells: list[str], i: int, rows: Sequence[Row]) -> bool:
    """Whether a cell is in another row of its column, as a value may be, but not a name."""
    return any(row.cells[i : i + 1] == [cells[i]] and row.cells != cells for row in rows)


def _count_named(cells: list[str], rows: Sequence[Row], wanted: set[str]) -> int:
    at = [i for i, cell in enumerate(cells) if cell.casefold() in wanted]
    return 0 if all(_recurs(cells, i, rows) for i in at) else len({cells[i].casefold() for i in at})


def find_grid(splits: Mapping[str, Sequence[Row]], needs: Needs, path: Path) -> Grid | None:
    """`splits` are the first rows under each separator. The header is the row that names most of the model's
    columns; failing that, the first full row."""
    wanted, best = {name.strip().casefold() for name in needs.names}, None
    for separator, rows in splits.items():
        rows = [row for row in rows if any(row.cells)]
        widths = Counter(len(row.cells) for row in rows)
        for i, row in enumerate(rows[:_HEADER_WITHIN]):
            size, filled = len(row.cells), sum(map(bool, row.cells))
            usual = widths[size] + (widths[size + 1] if widths[size] == 1 else 0) >= 0.5 * len(rows)
            full = usual and filled > 1 and filled >= size / 2
            score = (_count_named(row.cells, rows, wanted), full, separator != " ", -i, size)
            if best is None or score > best[0]:
                best = score, separator, rows, i
    if best is None:
        return None
    (n_named, *_), separator, rows, i = best
    first, below = rows[i], rows[i + 1 :]
    by_position = any(re.fullmatch(r"column_\d+", name) for name in wanted)
    recurring = (_recurs(first.cells, k, below) for k, cell in enumerate(first.cells) if cell)
    is_data = by_position or any(map(is_number, first.cells)) or all(recurring)
    if n_named or not is_data or _names_numbers(first.cells, [row.cells for row in below]):
        return _with_header(first, below, separator, needs, path)
    # With no header, a first row with gaps is still data.
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    while i and len(rows[i - 1].cells) == width and any(map(is_number, rows[i - 1].cells)):
        i -= 1
    names = [f"column_{k + 1}" for k in range(width)]
    return Grid(names, width, rows[i].start, separator, [row.cells for row in rows[i:]], False)


def _starts_with_row_names(header: list[str], rows: Sequence[Row], separator: str) -> bool:
    """R's write.table gives every row a name, and the header no field for it."""
    if any(len(row.cells) != len(header) + 1 for row in rows) or not any(row.cells[-1] for row in rows):
        return False
    # An unquoted 1,200 in every row would look the same.
    return len({row.cells[0] for row in rows}) == len(rows) and (separator != "," or all(r.quoted for r in rows))


def _with_header(row: Row, below: Sequence[Row], separator: str, needs: Needs, path: Path) -> Grid:
    header, first_rows = list(row.cells), [later.cells for later in below]
    if _starts_with_row_names(header, below, separator):
        header.insert(0, "")
    while not header[-1] and not any(_column(first_rows, len(header) - 1)):
        header.pop()

    # Separators at the ends of lines are harmless only if the rows agree on them: elsewhere they hide a shift.
    widths = Counter(map(len, first_rows))
    usual = max(widths, key=widths.__getitem__, default=0)
    agreed = usual <= len(row.cells) or not widths[len(header)]
    width = max(len(header), usual if agreed else 0)

    names = [cell or f"column_{i + 1}" for i, cell in enumerate(header)]
    refuse_repeated_names(names, needs, f"The file {str(path)!r}")
    firsts = {name: i for i, name in reversed(list(enumerate(names)))}
    unique = [name if firsts[name] == i else f"{name}_{i + 1}" for i, name in enumerate(names)]
    return Grid(unique, width, row.end, separator, first_rows, not header[0])
