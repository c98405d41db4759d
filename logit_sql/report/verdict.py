"""A model's performance on new rows, in a few plain sentences."""

from collections.abc import Iterator

from logit_sql.errors import listing, plural
from logit_sql.model.model import Model
from logit_sql.report.interpretation import FIRST, Section
from logit_sql.report.stability_panel import variable_name
from logit_sql.report.wording import Figures, Row, level_label, percent

_ENOUGH_EVENTS = 100  # the usual least number for a validation study
Sentence = tuple[bool, str]  # whether it is a warning, and its text


def _stated(model: Model, row: Row, name: str) -> str:
    value, low, high = (None if (x := row[name + end]) is None else round(x, 3) + 0.0 for end in ("", "_low", "_high"))
    ends = Figures().interval(low, high)
    return Figures().number(value) + (f" ({level_label(model)} interval {ends})" if ends else "")


def _excludes(row: Row, name: str, value: float) -> bool:
    return row[f"{name}_low"] is not None and not row[f"{name}_low"] <= value <= row[f"{name}_high"]


def _ranking(model: Model, row: Row, fitted: Row, top: Row | None) -> Iterator[Sentence]:
    before = "" if fitted.get("auc") is None else f", against {fitted['auc']:.3f} on the fitted rows"
    yield (
        False,
        f"The AUC is {_stated(model, row, 'auc')}{before}: "
        f"a row with the event outscores one without it in {row['auc']:.0%} of pairs.",
    )
    if (row["auc"] if row["auc_low"] is None else row["auc_low"]) <= 0.5:
        yield True, "The model has not been shown to rank these rows better than chance."
    if top and top["gain"] is not None and top["share"] < 1:
        yield False, f"The {top['share']:.0%} of rows with the highest scores hold {top['gain']:.0%} of the events."


def _calibration(model: Model, row: Row) -> Iterator[Sentence]:
    rates = f"{percent(row['predicted'])} against an observed rate of {percent(row['observed'])}"
    if _excludes(row, "calibration_intercept", 0):
        side = "high" if row["calibration_intercept"] < 0 else "low"
        yield True, f"The predictions are too {side} on the whole: their mean is {rates}."
    else:
        within = ", a gap that chance could explain" * (row["calibration_intercept_low"] is not None)
        yield False, f"The mean prediction is {rates}{within}."
    if row["calibration_slope"] is None:
        return
    slope = f"calibration slope is {_stated(model, row, 'calibration_slope')}"
    if not _excludes(row, "calibration_slope", 1):
        yield False, f"The {slope}, where 1 is ideal."
    elif row["calibration_slope"] < 1:
        yield True, f"The predictions are too extreme, as after overfitting or a change in the population: the {slope}."
    else:
        yield True, f"The predictions are too cautious: the {slope}."


def _of_class(model: Model, row: Row, fitted: Row, top: Row | None) -> Iterator[Sentence]:
    if row["auc"] is None:
        yield True, "These rows all have the same outcome, so they cannot show how well the model ranks."
        return
    if (rarer := min(row["n_events"], row["n"] - row["n_events"])) < _ENOUGH_EVENTS:
        yield True, f"The rarer outcome has only {plural(rarer, 'observation')}, so these figures are imprecise."
    yield from _ranking(model, row, fitted, top)
    yield from _calibration(model, row)


def _in_paragraphs(outcome: str, sentences: list[Sentence]) -> Iterator[Sentence]:
    for wanted in (True, False):
        if texts := [text for warns, text in sentences if warns == wanted]:
            yield wanted, " ".join([f"{outcome}, against the other classes.", *texts])


def _drift(shifts: list[Row]) -> Iterator[Sentence]:
    measured = [row for row in shifts if row["psi"] is not None]
    for size in ("large", "moderate"):
        if moved := [variable_name(row) for row in measured if row["shift"] == size]:
            yield size == "large", f"There is a {size} shift from the fitted rows in {listing(moved, 5)}."
    if measured and all(row["shift"] == "small" for row in measured):
        yield False, "The score and the predictors are spread much as they were in the fitted rows."


def verdict(model: Model, new: list[Row], fitted: list[Row], tenths: list[Row], shifts: list[Row]) -> list[Section]:
    sentences: list[Sentence] = []
    for row in new:
        twin, top = (
            next((own for own in rows if own.get("outcome") == row["outcome"]), {}) for rows in (fitted, tenths)
        )
        found = list(_of_class(model, row, twin, top))
        sentences += found if row["outcome"] is None else _in_paragraphs(row["outcome"], found)
    sentences += _drift(shifts)
    sections = [(FIRST, [text for warns, text in sentences if warns])]
    sections.append(("What these rows show", [text for warns, text in sentences if not warns]))
    return [(heading, items) for heading, items in sections if items]
