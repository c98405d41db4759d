"""Rows of counts that are labelled as totals, and add up other rows."""

from collections.abc import Sequence

import polars as pl

from logit_sql.errors import LogitError
from logit_sql.expr.to_polars import named
from logit_sql.io.needs import Needs, matching
from logit_sql.options import Options

# DuckDB and Polars read this pattern alike.
TOTAL_WORD = r"(?i)\b(?:(?:sub)?total[se]?|totaal|sum|all|overall|both sexes|(?:ins)?gesamt|(?:zwischen)?summe)\b"
LABELS, FITTED = "logit_sql labels", "logit_sql fitted"
SEPARATOR = "\x1f"
_MARGIN_ROWS = 1.5  # a margin adds up two or more levels, though some may lack rows
_MOST_LAYERS = 8


def count_columns(names: Sequence[str], needs: Needs, options: Options) -> list[str]:
    """Those that a fit takes for counts. Without any, a total's outcome is not one of the classes."""
    if needs.fitted or needs.carry_others:
        return []
    return matching([*filter(None, [options.trials, options.weights]), *needs.events], names)


def label_positions(names: Sequence[str], options: Options) -> list[int]:
    """A total that is a group of its own counts no row twice."""
    keys = matching(options.group_by, names)
    return [i for i, name in enumerate(names) if name not in keys]


def refuse_subtotals(rows: pl.LazyFrame, counts: Sequence[str], source: str) -> None:
    """`rows` have the counts, whether they are FITTED, and LABELS.

    Those are the cells with a TOTAL_WORD, each as "position:cell", joined by the SEPARATOR.
    """
    values = {f"v{i}": named(name).cast(pl.Float64, strict=False) for i, name in enumerate(counts)}
    rows = rows.select(labels=LABELS, fitted=pl.col(FITTED).fill_null(False), **values).with_row_index(offset=1)
    labels = _by_label(rows, list(values))
    # A column that says "All ages" in every row marks none of them.
    if (labels := labels.filter(pl.col("other size") > 0)).is_empty():
        return
    label = pl.col("labels").str.extract(f"(?:^|{SEPARATOR})(?:{'|'.join(labels['at'].unique())}):([^{SEPARATOR}]*)")
    found = pl.concat([_adding_runs(rows.with_columns(label=label), list(values)), margins(labels, list(values))])
    if found.height:
        index, name = found.sort("index", "label").row(0)
        raise LogitError(
            f"Row {index:,} of the data in {source}, {name!r}, adds up other rows. Remove such "
            "rows, leave them out with subset or, if they are not totals, label them otherwise."
        )


def _by_label(rows: pl.LazyFrame, values: list[str]) -> pl.DataFrame:
    """Each label's sums and first fitted row, and the sums of the other rows: those with no label in its column."""
    sums = [*values, "size", "fitted"]
    rows = rows.with_columns(pl.when("fitted").then("index"), size=pl.col(values[0]).is_not_null())
    totals = [pl.col(sums).sum(), pl.col("index").min()]
    alike = rows.group_by("labels").agg(totals).collect(engine="streaming")
    cells = pl.col("labels").str.extract_all(f"[0-9]+:[^{SEPARATOR}]*")
    apart = alike.with_columns(cells).filter(pl.col("labels").list.len() > 0).explode("labels")
    labels = apart.group_by("labels").agg(totals)
    labels = labels.with_columns(pl.col("labels").str.splitn(":", 2).struct.rename_fields(["at", "label"]))
    others = {f"other {name}": alike[name].sum() - pl.col(name).sum().over("at") for name in sums}
    return labels.unnest("labels").with_columns(**others)


def margins(labels: pl.DataFrame, values: list[str]) -> pl.DataFrame:
    """Labels whose rows, wherever they are, add up to the other rows; alone, or with the rest of their column's.

    ROLLUP gives one label to each layer of subtotals and to the grand total, so its rows add them up several times.
    """

    def adds_up(own: dict[str, pl.Expr]) -> pl.Expr:
        layers = (own[values[0]] / pl.col(f"other {values[0]}")).round().clip(1, _MOST_LAYERS)
        agree = [own[name].is_close(layers * pl.col(f"other {name}")) for name in values]
        are_few = pl.col("other size") > own["size"] * pl.max_horizontal(_MARGIN_ROWS / layers, 1)
        are_enough = own["size"] >= 2 * layers - 1  # only the top layer has a single row
        return pl.all_horizontal(*agree, own[values[0]] > 0, are_few, are_enough)

    alone = {name: pl.col(name) for name in [*values, "size"]}
    together = {name: column.sum().over("at") for name, column in alone.items()}
    counted_twice = (pl.col("fitted") > 0) & (pl.col("other fitted") > 0)
    return labels.filter(adds_up(alone) | adds_up(together), counted_twice).select("index", "label")


def _adding_runs(rows: pl.LazyFrame, values: list[str]) -> pl.DataFrame:
    """Labelled rows that add up the rows above or below them.

    A level may be called "Total hip", and add up by chance, so most rows with the same label must.
    """
    labelled = pl.col("label").is_not_null()
    rows = rows.with_columns(run=labelled.cum_sum())
    sums = [pl.col(name).sum().alias(f"sum {name}") for name in [*values, "fitted"]]
    summed = rows.filter(~labelled).group_by("run").agg(*sums, size=pl.len())
    totals, runs = pl.collect_all([rows.filter(labelled), summed], engine="streaming")

    def n_fitted_in(run: pl.DataFrame) -> pl.Series:
        """Null where the total does not add up the run."""
        agree = [pl.col(name).is_close(pl.col(f"sum {name}")) for name in values]
        paired = totals.join(run, "run", "left", maintain_order="left")
        return paired.select(pl.when(*agree, pl.col("size") > 1).then("sum fitted")).to_series()

    above = runs.with_columns(pl.col("run") + 1)
    all_others = totals.select("run").join(runs.drop("run").sum(), how="cross")
    found = totals.with_columns(parts=pl.coalesce(*map(n_fitted_in, [above, runs, all_others])))
    share = pl.col("parts").is_not_null().mean()
    found = found.filter("fitted", pl.col("parts") > 0, share.over("label") >= 0.5, share >= 0.25)
    return found.select("index", "label")
