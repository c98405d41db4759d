"""What is said of a fit's penalty, the same in the summary, the plain language and the report."""

import numpy as np

from logit_sql.errors import plural
from logit_sql.model.model import Model
from logit_sql.report import wording
from logit_sql.report.largest import non_zero
from logit_sql.report.wording import Row

NO_INFERENCE = (
    "There are no standard errors, intervals or p-values: a penalty pulls the estimates towards zero on purpose, "
    "so the usual ones would be wrong. For tests, fit without a penalty."
)
NO_REFERENCE = (
    "Every level has its own figure, against a level with no effect, such as one that the fit did not see. "
    "There is no reference level, so compare a factor's levels with each other."
)


def path_of(model: Model, group: int) -> list[Row]:
    """The strengths that were cross-validated. There are none if the strength was given."""
    rows = [] if model.penalty_path is None else wording.rows_of(model, model.penalty_path, group)
    return [row for row in rows if row["log_loss"] is not None]


def penalty_lines(model: Model, group: int, statistics: Row) -> list[str]:
    options, path = model.options, path_of(model, group)
    name = f"The {wording.penalty_name(model)} penalty"
    name += f" ({wording.percent(options.lasso_share)} lasso)" * (options.penalty == "elastic_net")
    start = f"{name} has strength {statistics['strength']:.3g}"
    if chosen := next((row for row in path if row["chosen"]), None):
        whole = f", with each {options.cluster} kept in one fold" * bool(options.cluster)
        error = f" (standard error {e:.2g})" if (e := chosen["log_loss_std_error"]) is not None else ""
        lines = [
            f"{start}, chosen from {len(path)} by cross-validation{whole}.",
            f"The held-out log loss at that strength is {chosen['log_loss']:.4f}{error}.",
        ]
    else:
        lines = [f"{start}, as given. Leave strength out to choose it by cross-validation, and see its held-out loss."]
    n_kept = int(np.count_nonzero(non_zero(model, group)))
    n_all = int(np.count_nonzero(model.shown[group] & ~model.family.constants))
    verb = "is" if n_kept == 1 else "are"
    return [*lines, f"{n_kept:,} of {plural(n_all, 'penalised coefficient')} {verb} not zero.", NO_INFERENCE]
