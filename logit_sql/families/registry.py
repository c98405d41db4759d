"""The models on offer, and what each can do. Other code asks for a capability, never for a model's name."""

from dataclasses import dataclass
from typing import Literal

from logit_sql.errors import LogitError
from logit_sql.families.base import Family
from logit_sql.families.binary import Binary
from logit_sql.families.links.base import Link
from logit_sql.families.links.cloglog import Cloglog
from logit_sql.families.links.logit import Logit
from logit_sql.families.links.probit import Probit
from logit_sql.families.multinomial import Multinomial
from logit_sql.families.ordinal import Ordinal

Capability = Literal["binary", "ordered", "equation_per_class", "odds_ratios", "log_odds", "penalisable"]


@dataclass(frozen=True)
class ModelKind:
    title: str
    response: type[Family]
    link: Link

    @property
    def binary(self) -> bool:
        """It has one event: so trials, thresholds, residuals and intervals for a row."""
        return self.response.binary

    @property
    def ordered(self) -> bool:
        """Its classes run from low to high, with thresholds for an intercept."""
        return self.response.ordered

    @property
    def equation_per_class(self) -> bool:
        """Each class but a baseline has coefficients of its own, which no offset can enter."""
        return self.response.equation_per_class

    @property
    def odds_ratios(self) -> bool:
        """A coefficient's exponential is one."""
        return self.link.log_odds

    @property
    def log_odds(self) -> bool:
        """A row has a single log-odds, as Firth's penalty needs."""
        return self.binary and self.link.log_odds

    @property
    def penalisable(self) -> bool:
        """Ridge, lasso and elastic net are written for it."""
        return self.binary or self.equation_per_class


ModelName = Literal["logit", "probit", "cloglog", "multinomial", "ordinal"]
MODELS: dict[ModelName, ModelKind] = {
    "logit": ModelKind("Logistic regression", Binary, Logit()),
    "probit": ModelKind("Probit regression", Binary, Probit()),
    "cloglog": ModelKind("Complementary log-log regression", Binary, Cloglog()),
    "multinomial": ModelKind("Multinomial logistic regression", Multinomial, Logit()),
    "ordinal": ModelKind("Ordinal logistic regression", Ordinal, Logit()),
}


def models_with(capability: Capability) -> list[ModelName]:
    return [name for name, kind in MODELS.items() if getattr(kind, capability)]


def require(capability: Capability, model: ModelName, what: str, remedy: str = "") -> None:
    """Refuse `what` by name unless the model has the capability."""
    if model not in (able := models_with(capability)):
        listed = " and ".join(filter(None, [", ".join(able[:-1]), able[-1]]))
        raise LogitError(f"{what} does not apply to model={model!r}, only to {listed}. {remedy}".strip())
