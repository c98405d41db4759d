"""Stata, SPSS and SAS files, with their value labels."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from logit_sql.design.factors import spelled
from logit_sql.engines.polars_table import PolarsTable
from logit_sql.errors import LogitError, first_line
from logit_sql.expr.levels import PADDING
from logit_sql.expr.schema import ColumnType
from logit_sql.expr.to_polars import named
from logit_sql.io.cells import missing_marks, without_marks
from logit_sql.io.needs import Needs, matching, same_columns
from logit_sql.io.spool import Spool
from logit_sql.options import Options

READERS = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".por": "por", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
_CHUNK = 4_000_000  # cells, which the library holds as Python objects
_STORED_AS = {"string": pl.String, "int8": pl.Int64, "int16": pl.Int64, "int32": pl.Int64}

Labels = Mapping[Any, str]


def _read(path: Path, reader: str, options: Options, **arguments: Any) -> tuple[dict[str, list[Any]], Any]:
    """The library gives null for user-missing values and for .a to .z."""
    import pyreadstat

    if options.encoding != Options().encoding and reader != "por":  # otherwise the file's own word is taken
        arguments["encoding"] = options.encoding
    try:
        return getattr(pyreadstat, f"read_{reader}")(path, output_format="dict", **arguments)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError, UnicodeError) as error:
        is_text = isinstance(error, UnicodeError) or "encoding" in str(error)
        remedy = "Name its encoding, such as encoding='cp1252'." if is_text else "Export it again."
        raise LogitError(f"The file {str(path)!r} could not be read: {first_line(error)}. {remedy}") from error


class _File:
    def __init__(self, path: Path, options: Options) -> None:
        self.path, self._options, self._reader = path, options, READERS[path.suffix.lower()]
        self._meta = _read(path, self._reader, options, metadataonly=True)[1]
        self.names: list[str] = self._meta.column_names
        self._label_sets = self._meta.value_labels
        # SAS keeps labels in a file of their own.
        catalogs = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")]
        if self._reader == "sas7bdat" and (catalog := next(filter(Path.is_file, catalogs), None)):
            self._label_sets = _read(catalog, "sas7bcat", options)[1].value_labels

    def labels(self, name: str) -> Labels:
        is_text = self._meta.readstat_variable_types[name] == "string"
        found = self._label_sets.get(self._meta.variable_to_label.get(name), {})
        labels = {code: label.strip(PADDING) for code, label in found.items() if isinstance(code, str) == is_text}
        return {code: label for code, label in labels.items() if label}

    def batches(self, names: Sequence[str]) -> Iterator[list[pl.Series]]:
        size, offset = max(1, _CHUNK // len(names)), 0
        while True:
            part = {"usecols": list(names), "row_offset": offset, "row_limit": size}
            values = _read(self.path, self._reader, self._options, **part)[0]
            yield [self._series(name, values[name]) for name in names]
            offset += len(values[names[0]])
            if len(values[names[0]]) < size or offset == self._meta.number_rows:
                break
        if self._meta.number_rows not in (None, offset):
            raise LogitError(
                f"The file {str(self.path)!r} should have {self._meta.number_rows:,} rows, but ends after {offset:,}. "
                "Copy or export it again."
            )

    def _series(self, name: str, values: list[Any]) -> pl.Series:
        series = pl.Series(values, strict=False)
        if series.dtype.is_temporal() or series.dtype == pl.Null:
            return series
        return series.cast(_STORED_AS.get(self._meta.readstat_variable_types[name], pl.Float64))


def read_stat_files(paths: Sequence[Path], needs: Needs, options: Options) -> PolarsTable:
    files = [_File(path, options) for path in paths]
    all_names = needs.shown(files[0].names)
    names = needs.read(all_names)
    marks = {name: missing_marks(options.null_values, (), needs.levels(name)) for name in names}
    labels: dict[str, dict[Any, str]] = {name: {} for name in names}
    batches = []
    for file in files:
        own = same_columns(names, file.names, file.path)
        for name, own_name in zip(names, own):
            _add_labels(labels[name], file.labels(own_name), name, file.path)
        batches.append(file.batches(own))
    for name in names:  # a missing value may be named by its label
        marks[name] += [spelled(code) for code, label in labels[name].items() if label in marks[name]]

    cleaned = (
        pl.DataFrame({name: without_marks(values, marks[name]) for name, values in zip(names, columns)})
        for file_batches in batches
        for columns in file_batches
    )
    frame = Spool.of(cleaned, pl.DataFrame(schema=dict.fromkeys(names, pl.Null)))
    types = {}
    for name in (name for name in names if labels[name]):
        seen = frame.lazy().select(named(name).drop_nulls().unique()).collect(engine="streaming").to_series()
        if not seen.dtype.is_temporal() and _is_categorical(name, seen, labels[name], needs):
            levels = _levels(seen.sort().to_list(), labels[name])
            codes = pl.Series(list(levels), dtype=seen.dtype, strict=False)
            as_text = named(name).replace_strict(codes, list(levels.values()), default=None, return_dtype=pl.String)
            frame = frame.with_columns(as_text)
            types[name] = ColumnType("text", "labelled", tuple(levels.values()), codes=tuple(map(spelled, levels)))
    return PolarsTable.of(frame, all_names).describing(types).trimmed()


def _add_labels(known: dict[Any, str], more: Labels, name: str, path: Path) -> None:
    for code, label in more.items():
        if known.setdefault(code, label) != label:
            raise LogitError(
                f"In the column {name!r}, {spelled(code)} means {label!r} in {str(path)!r}, but {known[code]!r} in "
                "another file. Give the files the same labels."
            )


def _levels(seen: Sequence[Any], labels: Labels) -> dict[Any, str]:
    """A name for each code, in code order. Codes that share a label stay apart."""
    names = {code: labels.get(code, spelled(code)) for code in seen}
    uses = Counter([*labels.values(), *(name for code, name in names.items() if code not in labels)])
    return {code: name if uses[name] == 1 else f"{name} ({spelled(code)})" for code, name in names.items()}


def _is_categorical(name: str, seen: pl.Series, labels: Labels, needs: Needs) -> bool:
    if fitted := needs.as_fitted(name):
        return fitted.kind == "text"
    if seen.dtype == pl.String:
        return True
    if matching(needs.numbers, [name]) or seen.is_empty():
        return False
    is_labelled = seen.cast(pl.Float64).is_in([float(code) for code in labels])
    if is_labelled.all() or (is_labelled.any() and matching(needs.codes, [name])):
        return True
    if needs.used([name]) and not matching(needs.attended, [name]):
        _refuse_answer_codes(name, seen.filter(is_labelled).sort().to_list(), seen.filter(~is_labelled), labels)
    return False


def _refuse_answer_codes(name: str, labelled: Sequence[float], others: pl.Series, labels: Labels) -> None:
    """Surveys code "refused" as -9 or 99, which must not be fitted as an amount."""
    low, high = others.to_numpy().min(), others.to_numpy().max()
    for code in labelled:
        if code < 0 <= low or (code > high + 1 and re.fullmatch("9+[6-9]|8{2,}|7{2,}", spelled(code))):
            raise LogitError(
                f"{name!r} holds amounts, but also {spelled(code)}, labelled {labels[code]!r}. If that means missing, "
                f"list it in null_values; otherwise write I({name}) for a number or C({name}) for levels."
            )
