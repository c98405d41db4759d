"""Every elementwise operation: what it means, and how NumPy, the compiled kernel, Polars and SQL compute it.

Unless an entry says otherwise, a null operand gives null, and NaN and infinity behave as in IEEE 754: nothing raises
an error. The kernels never see a null. tests/expr holds every engine to each entry, throughout its domain.
"""

import math
import operator
from dataclasses import replace

import numpy as np
import polars as pl

from logit_sql.expr.calendar import CALENDAR
from logit_sql.expr.erfcx import erfcx_sql
from logit_sql.expr.levels import PADDING
from logit_sql.expr.nodes import ONE, Expr, indicator, log
from logit_sql.expr.operation import Kind, Operation


def _known(x: pl.Expr) -> pl.Expr:
    return x.fill_nan(None)


def _overflows(result: float, *operands: float) -> bool:
    return math.isinf(result) and all(map(math.isfinite, operands))


_TWO_NUMBERS: tuple[Kind, ...] = ("number", "number")

_ARITHMETIC = {
    "add": Operation(
        meaning="a + b. PostgreSQL refuses a sum that overflows, and a guard would slow every term.",
        takes=_TWO_NUMBERS,
        domain=lambda a, b: not _overflows(a + b, a, b),
        numpy=np.add,
        instruction="ADD",
        polars=operator.add,
        sql="({0} + {1})",
        partials=lambda result, a, b: [ONE, ONE],
    ),
    "sub": Operation(
        meaning="a - b, with the domain of add.",
        takes=_TWO_NUMBERS,
        domain=lambda a, b: not _overflows(a - b, a, b),
        numpy=np.subtract,
        instruction="SUB",
        polars=operator.sub,
        sql="({0} - {1})",
        partials=lambda result, a, b: [ONE, -ONE],
    ),
    "mul": Operation(
        meaning="a times b. Zero times infinity is NaN.",
        takes=_TWO_NUMBERS,
        numpy=np.multiply,
        instruction="MUL",
        polars=operator.mul,
        sql="({0} * {1})",
        partials=lambda result, a, b: [b, a],
    ),
    "div": Operation(
        meaning="a / b, where b is not zero. At zero it is infinite, NaN or null, so `finite` makes engines agree.",
        takes=_TWO_NUMBERS,
        domain=lambda a, b: b != 0,
        numpy=np.divide,
        instruction="DIV",
        polars=operator.truediv,
        sql="({0} / nullif({1}, 0))",
        partials=lambda result, a, b: [1 / b, -result / b],
    ),
    "quotient": Operation(
        meaning="a / b for any b, as in a formula: 1/0 is infinity and 0/0 is NaN. In SQL it is longer than div.",
        takes=_TWO_NUMBERS,
        numpy=np.divide,
        instruction="DIV",
        polars=operator.truediv,
        # atan2 tells the two zeros apart.
        sql="(CASE WHEN {1} = 0 THEN {0} * {infinity} * atan2({1}, -1) ELSE {0} / nullif({1}, 0) END)",
        partials=lambda result, a, b: [1 / b, -result / b],
    ),
    "pow": Operation(
        meaning="a to the power b. A fractional power of a negative number is NaN, and a negative one of 0 infinite.",
        takes=_TWO_NUMBERS,
        numpy=np.power,
        polars=operator.pow,
        sql="power({0}, {1})",
        partials=lambda result, a, b: [b * Expr("pow", a, b - 1), result * log(a)],
    ),
    "neg": Operation(
        meaning="-x.",
        numpy=np.negative,
        instruction="NEG",
        polars=operator.neg,
        sql="(- {0})",
        partials=lambda result, x: [-ONE],
    ),
    "floor": Operation(
        meaning="The greatest whole number that is at most x, as a double. NaN and infinity stay as they are.",
        numpy=np.floor,
        polars=pl.Expr.floor,
        sql="floor({0})",
    ),
    "least": Operation(
        meaning="The smaller. Null and NaN are passed over, unless there is nothing else; NaN comes before null.",
        takes=_TWO_NUMBERS,
        numpy=np.fmin,
        instruction="LEAST",
        polars=pl.min_horizontal,
        sql="(CASE WHEN {1} < {0} OR {0} IS NULL THEN {1} ELSE {0} END)",
    ),
    "greatest": Operation(
        meaning="The larger. Null and NaN are passed over, as by least.",
        takes=_TWO_NUMBERS,
        numpy=np.fmax,
        instruction="GREATEST",
        polars=pl.max_horizontal,
        # Databases sort NaN above every number, so only a minimum passes over it.
        sql=lambda dialect, a, b: f"(- {dialect.spell('least', f'(- {a})', f'(- {b})')})",
    ),
}

_ARITHMETIC["exact_quotient"] = replace(
    _ARITHMETIC["quotient"],
    meaning="quotient, to the last bit. Polars by itself multiplies with a constant's reciprocal, so 3/10 exceeds 0.3.",
    polars=None,
    sql=lambda dialect, a, b: dialect.spell("quotient", a, b),
)

_FUNCTIONS = {
    "log": Operation(
        meaning="The natural logarithm: minus infinity at 0, and NaN below.",
        numpy=np.log,
        polars=pl.Expr.log,
        sql="(CASE WHEN {0} > 0 THEN ln({0}) WHEN {0} = 0 THEN - {infinity} ELSE {0} * {nan} END)",
        partials=lambda result, x: [1 / x],
        in_formulas=True,
    ),
    "log1p": Operation(
        meaning="log(1 + x), exact near 0: minus infinity at -1, and NaN below.",
        numpy=np.log1p,
        polars=pl.Expr.log1p,
        # The ratio undoes the rounding of 1 + x.
        sql="(CASE WHEN 1 + {0} IN (1, {infinity}) THEN {0} "
        "WHEN {0} > -1 THEN ln(1 + {0}) * ({0} / ((1 + {0}) - 1)) "
        "WHEN {0} = -1 THEN - {infinity} ELSE {0} * {nan} END)",
        partials=lambda result, x: [1 / (1 + x)],
        in_formulas=True,
    ),
    "exp": Operation(
        meaning="e to the power x: 0 where it underflows, and infinity where it overflows.",
        numpy=np.exp,
        polars=pl.Expr.exp,
        sql="exp({0})",
        partials=lambda result, x: [result],
        in_formulas=True,
    ),
    "sqrt": Operation(
        meaning="The square root: NaN below 0.",
        numpy=np.sqrt,
        polars=pl.Expr.sqrt,
        sql="(CASE WHEN {0} >= 0 THEN sqrt({0}) ELSE {0} * {nan} END)",
        partials=lambda result, x: [0.5 / result],
        in_formulas=True,
    ),
    "abs": Operation(
        meaning="|x|.",
        numpy=np.abs,
        instruction="ABS",
        polars=pl.Expr.abs,
        sql="abs({0})",
        partials=lambda result, x: [indicator(x > 0) - indicator(x < 0)],
        in_formulas=True,
    ),
    "clamped_exp": Operation(
        meaning="exp in a probability, where a tiny result is as good as zero and a huge one as infinity. Not of NaN.",
        domain=lambda x: not math.isnan(x),
        negligible=1e-304,
        huge=8e307,
        numpy=np.exp,
        polars=pl.Expr.exp,
        sql="exp({0})",
    ),
    "exp_nonpositive": Operation(
        meaning="exp of a number up to 0, or of NaN, in a sum, where a tiny result is as good as zero.",
        domain=lambda x: not x > 0,
        negligible=1e-65,
        numpy=np.exp,
        polars=pl.Expr.exp,
        sql="exp({0})",
    ),
    "erfcx": Operation(
        meaning="exp(x^2) erfc(x) of a number from 0 up, or of NaN. It is 0 at infinity.",
        domain=lambda x: not x < 0,
        numpy="scipy.special:erfcx",
        sql=erfcx_sql,
    ),
}

# In the compiled kernel, truth values are 0 and 1.
_CONDITIONS = {
    "less": Operation(
        meaning="a < b. NaN is less than nothing. b must not be NaN, which engines sort last and kernels do not sort.",
        takes=_TWO_NUMBERS,
        domain=lambda a, b: not math.isnan(b),
        numpy=np.less,
        instruction="LESS",
        polars=operator.lt,
        sql="({0} < {1})",
    ),
    "equal": Operation(
        meaning="a = b. They must not both be NaN, which equals itself in engines and not in kernels.",
        takes=_TWO_NUMBERS,
        domain=lambda a, b: not (math.isnan(a) and math.isnan(b)),
        numpy=np.equal,
        instruction="EQUAL",
        polars=operator.eq,
        sql="({0} = {1})",
    ),
    "and": Operation(
        meaning="Both. False and null is false.",
        takes=("truth", "truth"),
        numpy=np.logical_and,
        instruction="MUL",
        polars=operator.and_,
        sql="({0} AND {1})",
    ),
    "or": Operation(
        meaning="Either. True or null is true.",
        takes=("truth", "truth"),
        numpy=np.logical_or,
        instruction="GREATEST",
        polars=operator.or_,
        sql="({0} OR {1})",
    ),
    "not": Operation(
        meaning="The opposite.",
        takes=("truth",),
        numpy=np.logical_not,
        instruction="NOT",
        polars=operator.inv,
        sql="(NOT {0})",
    ),
    "where": Operation(
        meaning="a where the condition is true, and b where it is false or null. The other one does not matter.",
        takes=("truth", "number", "number"),
        numpy=np.where,
        instruction="WHERE",
        polars=lambda condition, a, b: pl.when(condition).then(a).otherwise(b),
        sql="(CASE WHEN {0} THEN {1} ELSE {2} END)",
    ),
}

_CASTS = {
    "indicator": Operation(
        meaning="1 for true and 0 for false.",
        takes=("truth",),
        numpy=lambda x: np.asarray(x, float),
        instruction="COPY",
        polars=lambda x: x.cast(pl.Float64),
        sql="CAST(CAST({0} AS INTEGER) AS {double})",
        opaque=True,
    ),
    "integer": Operation(
        meaning="A whole number as a code. Of anything else, some engines round, some truncate and some fail.",
        domain=lambda x: x.is_integer() and abs(x) <= 2**53,
        numpy=lambda x: np.asarray(x).astype(np.int64),
        instruction="COPY",  # codes are whole doubles until they are used as codes
        polars=lambda x: x.cast(pl.Int64),
        sql="CAST({0} AS BIGINT)",
    ),
    "number": Operation(
        meaning="A numeric or Boolean column as a double.",
        polars=lambda x: x.cast(pl.Float64),
        sql="CAST({0} AS {double})",
    ),
}

_MISSING_VALUES = {
    "null": Operation(
        meaning="A double that is null.",
        takes=(),
        polars=lambda: pl.lit(None, pl.Float64),
        sql="CAST(NULL AS {double})",
    ),
    "coalesce": Operation(
        meaning="a, or b where a is null. NaN is not null.",
        takes=_TWO_NUMBERS,
        polars=pl.coalesce,
        sql="coalesce({0}, {1})",
    ),
    "filled": Operation(
        meaning="a, or b where a is null or NaN.",
        takes=_TWO_NUMBERS,
        polars=lambda a, b: pl.coalesce(_known(a), b),
        sql="coalesce(nullif({0}, {nan}), {1})",
        opaque=True,
    ),
    "known": Operation(
        meaning="The number, or null where it is NaN. The kernels, which have no null, leave it as it is.",
        numpy=np.positive,
        instruction="COPY",
        polars=_known,
        sql="nullif({0}, {nan})",
    ),
    "is_null": Operation(
        meaning="Whether a value is null, which NaN is not. Never null.",
        polars=pl.Expr.is_null,
        sql="({0} IS NULL)",
    ),
    "is_missing": Operation(
        meaning="Whether a number is null or NaN. Never null.",
        polars=lambda x: x.is_nan().fill_null(True),
        sql="(NOT coalesce({0} <= {infinity}, false))",
    ),
    "is_finite": Operation(
        meaning="Whether a number is neither null, NaN nor infinite. Never null.",
        polars=lambda x: x.is_finite().fill_null(False),
        sql="coalesce(abs({0}) < {infinity}, false)",
    ),
    "finite": Operation(
        meaning="The number, or null where it is NaN or infinite.",
        polars=lambda x: pl.when(x.is_finite()).then(x),
        sql="(CASE WHEN abs({0}) < {infinity} THEN {0} END)",
    ),
}

_KEYS = {
    "verbatim": Operation(
        meaning="A value as text that compares byte by byte, whatever its column's collation.",
        takes=("text",),
        polars=lambda x: x.cast(pl.String),
        sql="CAST({0} AS VARCHAR)",
    ),
    "is_text": Operation(
        meaning="Whether a column's type is text, for SQL that is written before its table is known. Never null.",
        takes=("text",),
        polars=lambda x: x.pipe_with_dtype(lambda x, dtype: pl.repeat(dtype == pl.String, x.len())),
        sql=None,
    ),
    "trim": Operation(
        meaning="Text without spaces, tabs, line ends and no-break spaces around it.",
        takes=("text",),
        polars=lambda x: x.cast(pl.String).str.strip_chars(PADDING),
        sql=None,
    ),
    "lower": Operation(
        meaning="Text in lower case, as `levels.lower_case` has it.",
        takes=("text",),
        polars=lambda x: x.cast(pl.String).str.to_lowercase().str.replace_many(["i\u0307", "ς"], ["i", "σ"]),
        sql="replace(replace(lower({0}), 'i\u0307', 'i'), 'ς', 'σ')",
    ),
    "filled_text": Operation(
        meaning="A text, or another where it is null.",
        takes=("text", "text"),
        polars=lambda a, b: pl.coalesce(a.cast(pl.String), b.cast(pl.String)),
        sql="coalesce({0}, {1})",
    ),
    "text_less": Operation(
        meaning="Whether one text comes before another, byte by byte.",
        takes=("text", "text"),
        polars=lambda a, b: a.cast(pl.String) < b.cast(pl.String),
        sql=lambda dialect, a, b: f"({dialect.spell('verbatim', a)} < {dialect.spell('verbatim', b)})",
    ),
    "text_equal": Operation(
        meaning="Whether two texts are the same, byte by byte.",
        takes=("text", "text"),
        polars=lambda a, b: a.cast(pl.String) == b.cast(pl.String),
        sql=lambda dialect, a, b: f"({dialect.spell('verbatim', a)} = {dialect.spell('verbatim', b)})",
    ),
    "has_code": Operation(
        meaning="From a text and its code, whether it is one of the code's levels. Null only where the text is.",
        takes=("text", "number"),
        polars=lambda text, code: pl.when(text.is_not_null()).then(code.is_not_null()),
        sql="(CASE WHEN {0} IS NOT NULL THEN {1} IS NOT NULL END)",
    ),
    "uniform": Operation(
        meaning="A number in [0, 1) that looks random, and is the same for equal keys. Each engine has its own hash.",
        takes=("text",),
        same_in_all_engines=False,
        polars=lambda x: (x.cast(pl.String).hash(seed=1) // 2**11).cast(pl.Float64) / 2**53,
        sql=None,
    ),
}

OPERATIONS = _ARITHMETIC | _FUNCTIONS | _CONDITIONS | _CASTS | _MISSING_VALUES | _KEYS | CALENDAR
