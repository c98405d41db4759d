"""Each model's per-row mathematics, as expressions, so that NumPy and SQL run the same definition."""

from logit_sql.families.base import Family
from logit_sql.families.binary import Logit, Probit
from logit_sql.families.multinomial import Multinomial
from logit_sql.families.ordinal import Ordinal

__all__ = ["FAMILIES", "Family", "Multinomial", "Ordinal"]

FAMILIES: dict[str, type[Family]] = {"logit": Logit, "probit": Probit, "multinomial": Multinomial, "ordinal": Ordinal}
