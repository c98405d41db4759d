"""From a table to a model with a random intercept."""

from logit_sql.design.observations import Observations
from logit_sql.design.table import Table
from logit_sql.errors import LogitError
from logit_sql.estimation.record import Estimation
from logit_sql.model.model import Model


def random_fit(table: Table, observations: Observations) -> tuple[Model, Estimation]:
    raise LogitError("A model with a random intercept cannot be fitted yet.")
