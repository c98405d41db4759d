"""CSV, TSV and xlsx files as people save them. Polars reads the cells; this finds the table among them."""

import csv
import gzip
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import polars as pl

from logit_sql.engines import cells
from logit_sql.engines.needs import Needs, matching
from logit_sql.engines.polars_table import PolarsTable, reading
from logit_sql.engines.spool import Spool
from logit_sql.errors import LogitError, first_line, listing
from logit_sql.expr.schema import UNREAD, Schema
from logit_sql.expr.to_polars import named
from logit_sql.options import Options

_SEPARATORS = ",;\t|"
_HEAD_LINES = 200
_HEADER_WITHIN = 50  # rows
_OVERFLOW = "\0overflow"  # one more field than the header has, which must stay empty


@dataclass(frozen=True)
class Grid:
    """Where the table is in a file."""

    names: list[str]
    first_rows: list[list[str]]
    skip: int  # lines, or rows of a sheet, up to and including the header
    separator: str = ""

    def head(self) -> pl.DataFrame:
        columns = {n: [row[i] if i < len(row) else "" for row in self.first_rows] for i, n in enumerate(self.names)}
        return pl.DataFrame(columns, dict.fromkeys(self.names, pl.String)).select(map(cells.cleaned, self.names))


def _find_header(splits: dict[str, list[tuple[int, list[str]]]], needs: Needs, path: Path) -> Grid:
    """The header is the row that names most of the model's columns; failing that, the first full row."""
    wanted, best = {name.strip().casefold() for name in needs.names}, None
    for separator, rows in splits.items():
        rows = [(line, row) for line, row in rows if any(cell.strip() for cell in row)]
        widths = Counter(len(row) for _, row in rows)
        for i, (line, row) in enumerate(rows[:_HEADER_WITHIN]):
            filled = sum(bool(cell.strip()) for cell in row)
            named_here = len(wanted & {cell.strip().casefold() for cell in row})
            fits = filled > max(1, len(row) / 2) and widths[len(row)] >= 0.5 * len(rows)
            score = (named_here, fits, -i, len(row))
            if best is None or score > best[0]:
                best = score, row, [later for _, later in rows[i + 1 :]], line, separator
    if best is None:
        raise LogitError(f"The file {str(path)!r} is empty.")
    _, header, first_rows, skip, separator = best
    while not header[-1].strip() and not any(row[len(header) - 1 :] > [""] for row in first_rows):
        header = header[:-1]  # separators at the ends of lines
    names = [cell.strip() or f"column_{i + 1}" for i, cell in enumerate(header)]
    twice = [name for name, count in Counter(names).items() if count > 1]
    if needs.used(twice):
        raise LogitError(f"The file {str(path)!r} has two columns named {listing(needs.used(twice))}. Rename one.")
    unique = [f"{name}_{i + 1}" if name in names[:i] else name for i, name in enumerate(names)] if twice else names
    return Grid(unique, first_rows, skip, separator)


def _open_text(path: Path, encoding: str) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig" if _is_utf8(encoding) else encoding, newline="")


def _is_utf8(encoding: str) -> bool:
    return encoding.lower().replace("_", "-") in ("utf-8", "utf8", "utf-8-sig")


def _wrong_encoding(path: Path, encoding: str) -> LogitError:
    return LogitError(
        f"The file {str(path)!r} is not {encoding} text. Name its encoding, such as encoding='cp1252' or 'utf-16'."
    )


class _CsvFile:
    def __init__(self, path: Path, needs: Needs, options: Options, cleanup: ExitStack) -> None:
        self.path, self.source, self.encoding = path, path, options.encoding
        try:
            with _open_text(path, options.encoding) as text:
                lines = list(islice(text, _HEAD_LINES))
                if not _is_utf8(options.encoding):
                    self.source = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "utf8.csv"
                    with self.source.open("w", encoding="utf-8", newline="") as copy:
                        copy.writelines(lines)
                        shutil.copyfileobj(text, copy)
        except (UnicodeError, LookupError):
            raise _wrong_encoding(path, options.encoding) from None
        except (OSError, EOFError) as error:
            raise LogitError(f"The file {str(path)!r} could not be read: {error}") from error
        if any("\0" in line for line in lines):
            raise _wrong_encoding(path, options.encoding)
        self.line_end = "\r" if lines and lines[0].endswith("\r") else "\n"
        self.grid = _find_header({s: self._split(lines, s) for s in _SEPARATORS}, needs, path)

    @staticmethod
    def _split(lines: Sequence[str], separator: str) -> list[tuple[int, list[str]]]:
        reader, rows = csv.reader(lines, delimiter=separator), []
        try:
            for row in reader:
                rows.append((reader.line_num, row))
        except csv.Error:  # a cell too long for this look at the head; Polars has no such limit
            pass
        return rows

    def cells(self, types: dict[str, Any]) -> pl.LazyFrame:
        """Columns in `types` are parsed as they are read; the others are text."""
        return pl.scan_csv(
            self.source,
            has_header=False,
            skip_lines=self.grid.skip,
            separator=self.grid.separator,
            eol_char=self.line_end,
            schema={name: types.get(name, pl.String) for name in (*self.grid.names, _OVERFLOW)},
            null_values=cells.MISSING if types else None,
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
            raise_if_empty=False,
            glob=False,
        )


class _Sheet:
    def __init__(self, path: Path, needs: Needs, options: Options, cleanup: ExitStack) -> None:
        import fastexcel

        self.path, self.encoding = path, options.encoding
        try:
            book = fastexcel.read_excel(path)
            if options.sheet not in (None, *book.sheet_names):
                raise LogitError(f"There is no sheet {options.sheet!r}; the sheets are {listing(book.sheet_names)}.")
            as_text, as_numbers = (
                book.load_sheet(options.sheet or 0, header_row=None, dtypes=kind).to_polars()
                for kind in ("string", "float")
            )
        except fastexcel.FastExcelError as error:
            raise LogitError(f"The file {str(path)!r} could not be read: {first_line(error)}") from error
        # The reader rounds a number that it gives as text, so numbers are spelled out here.
        self._cells = pl.DataFrame(
            pl.select(pl.when(rounded.is_not_null() & (rounded != exact)).then(exact.cast(pl.String)).otherwise(text))
            .to_series()
            .alias(text.name)
            for text, exact in zip(as_text, as_numbers)
            for rounded in [text.cast(pl.Float64, strict=False)]
        )
        rows = [(i + 1, [cell or "" for cell in row]) for i, row in enumerate(self._cells.head(_HEAD_LINES).rows())]
        self.grid = _find_header({"": rows}, needs, path)

    def cells(self, types: dict[str, Any]) -> pl.LazyFrame:
        body = self._cells.lazy().slice(self.grid.skip)
        columns = [pl.nth(i).alias(name) for i, name in enumerate(self.grid.names)]
        return body.select(columns).with_columns(pl.lit(None, pl.String).alias(_OVERFLOW))


def _batches(
    file: _CsvFile | _Sheet, names: list[str], types: dict[str, Any], whole_rows: bool
) -> Iterator[pl.DataFrame]:
    """Cleaned cells, less the empty rows. Only `whole_rows` can tell those from rows with gaps."""
    header = Schema(dict.fromkeys(file.grid.names, UNREAD))
    if lacking := [name for name in names if header.find(name) is None]:
        raise LogitError(f"The file {str(file.path)!r} lacks the columns {listing(lacking)}, which others have.")
    own = {name: header.resolve(name) for name in names}
    own_types = {own[name]: kind for name, kind in types.items()}
    read = file.grid.names if whole_rows else own.values()
    blank = [named(n).is_null() if n in own_types else named(n).str.strip_chars().fill_null("") == "" for n in read]
    query = file.cells(own_types).select(
        *((named(found) if name in types else cells.cleaned(found)).alias(name) for name, found in own.items()),
        pl.all_horizontal(blank).alias("\0blank"),
        named(_OVERFLOW).str.strip_chars().fill_null(""),
    )
    rows_before = file.grid.skip
    for batch in query.collect_batches():
        if (long := (batch[_OVERFLOW] != "").arg_true()).len():
            raise LogitError(
                f"Row {rows_before + long[0] + 1:,} of {str(file.path)!r} has more fields than the header. "
                f"Put quotes around values that hold {file.grid.separator!r}."
            )
        rows_before += batch.height
        if batch["\0blank"].any():
            if not whole_rows:
                raise _NeedsCare
            batch = batch.filter(~batch["\0blank"])
        yield batch[:, :-2]


class _NeedsCare(Exception):
    """A row is blank in the columns read, and only the others can tell whether it is empty."""


def read_text(paths: Sequence[Path], needs: Needs, options: Options, is_sheet: bool) -> PolarsTable:
    with ExitStack() as cleanup:
        files = [(_Sheet if is_sheet else _CsvFile)(path, needs, options, cleanup) for path in paths]
        grid = files[0].grid
        names, used, stay_text = (needs.read(grid.names), set(needs.used(grid.names)), matching(needs.text, grid.names))
        in_head = cells.readings(grid.head(), grid.names)
        marks = {options.decimal} if options.decimal else cells.evident_mark(in_head.values())
        usual_mark = None if grid.separator == ";" or "," in marks else "."
        # Numbers are parsed as they are read if the first rows allow it; any doubt starts again from text.
        guessed = {
            name: pl.Int64 if found.integer else pl.Float64
            for name, found in in_head.items()
            if name in used and name not in stay_text and not is_sheet and not found.empty
            if found.integer or (found.point and found.marked and (usual_mark or marks == {"."}))
        }

        def spooled(types: dict[str, Any], whole_rows: bool) -> pl.DataFrame | pl.LazyFrame:
            empty = pl.DataFrame(schema={name: types.get(name, pl.String) for name in names})
            return Spool.of((b for file in files for b in _batches(file, names, types, whole_rows)), empty)

        try:
            frame = spooled(guessed, needs.carry_others)
        except (_NeedsCare, pl.exceptions.PolarsError):
            guessed = {}
            try:
                frame = spooled(guessed, True)
            except (pl.exceptions.PolarsError, OSError) as error:
                if "utf-8" in str(error).lower():
                    raise _wrong_encoding(paths[0], options.encoding) from None
                raise LogitError(
                    f"The file {str(paths[0])!r} could not be read; look for a stray quote. {first_line(error)[:200]}"
                ) from error
    with reading():
        found = cells.readings(frame, [name for name in names if name not in guessed and name not in stay_text])
        marks = marks if options.decimal else marks | cells.evident_mark(found.values())
        frame = frame.with_columns(cells.typed(n, r, marks, usual_mark, n in used).alias(n) for n, r in found.items())
    table = PolarsTable.of(frame, grid.names)
    explained = {name: replace(table.schema[name], odd_cell=facts.odd) for name, facts in found.items()}
    return replace(table, schema=Schema(table.schema.types | explained))
