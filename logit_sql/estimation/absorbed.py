"""From a table to a model with absorbed effects."""

from logit_sql.design.observations import Observations
from logit_sql.design.table import Table
from logit_sql.errors import LogitError
from logit_sql.estimation.record import Estimation
from logit_sql.model.model import Model


def absorbed_fit(table: Table, observations: Observations) -> tuple[Model, Estimation]:
    raise LogitError("A model with absorbed effects cannot be fitted yet.")
