"""A survey's design, as far as its standard errors need it: how many units were drawn in each stratum."""

from dataclasses import dataclass

from logit_sql.expr.nodes import Array, Expr


@dataclass(frozen=True, eq=False)
class Strata:
    """Of the whole source, whichever of its rows are fitted."""

    code: Expr | None  # a row's stratum; None where the sample is not stratified
    n_units: Array  # (strata,)

    @property
    def df(self) -> float:
        return float(self.n_units.sum()) - len(self.n_units)
