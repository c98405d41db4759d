"""What to write instead of a function from R, patsy or SQL."""

from collections.abc import Sequence

from logit_sql.errors import listing, suggestion

_ADVICE = {
    "bs rcs s cr cs cc te lspline pspline spline nsk splines.ns": "For a spline, write ns(x, 4).",
    "pol polym fp": "For a polynomial, write poly(x, 3).",
    "strata": "Use the option matched for matched sets, or strata for a survey's strata.",
    "cluster": "Use the option cluster.",
    "weights": "Use the option weights, or sampling_weights.",
    "factor as.factor as_factor ordered as.character c categorical": "For a level for each value, write C(x).",
    "relevel treatment": "Choose the reference level with the option reference.",
    "ln": "The natural logarithm is log(x).",
    "ifelse if_else iif if where when case_when": "A condition is 0 or 1, as in I(x > 0) or I((x > 0) * z).",
    "pmax pmin max min maximum minimum greatest least": "Use a condition, as in I((x > 50) * (x - 50)).",
    "is.na isna isnull isnan is.null is_null notna": "Write I(x is null) or I(x is not null).",
    "ifnull nvl fillna fill_null replace_na nan_to_num": "Write coalesce(x, 0).",
    "cbind": "Put the events before the ~, and name the column of totals with the option trials.",
    "ntile cut2 quantile cut_number": "For bins of equal counts, write qcut(x, 4).",
    "bin bins findinterval width_bucket digitize": "For bins, write cut(x, [20, 25]) or qcut(x, 4).",
    "standardize standardise center centre zscore std normalize": "Write scale(x).",
    "as.numeric as.integer as.double float int": "I(x) is a column as a number.",
    "pow power square": "Write I(x^2).",
    "interaction": "Write a:b.",
    "q": "Put a column name with spaces or symbols in backticks.",
    "tolower upper toupper": "To ignore case, write lower(x).",
    "wday dow dayofweek isodow weekdays": "Write weekday(d), in which Monday is 1.",
    "datediff date_diff difftime": "Write days(from, to).",
    "as.date date to_date": "Write a date as '2024-01-31'.",
}
_INSTEAD = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def unknown_function(name: str, functions: Sequence[str]) -> str:
    plain = name.lower().removeprefix("np.").removeprefix("numpy.").removeprefix("pd.").removeprefix("math.")
    advice = _INSTEAD.get(plain) or (f"Write {plain}()." if plain in functions else suggestion(name, functions).strip())
    return f"There is no function {name[:40]!r}. {advice or f'The functions are {listing(functions, 30)}.'}"
