"""What the solver and the scorer need to know about a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import ClassVar, NamedTuple

import numpy as np

from logit_sql.expr.nodes import (
    ZERO,
    Array,
    Expr,
    Layout,
    const,
    fold,
    indicator,
    where,
)
from logit_sql.families.links.base import Link

Separating = Sequence[Sequence[Expr]]  # for each separating direction, how it moves each linear predictor
FAR = 1e9  # stands for an infinite logit
TIE = 1e-9  # probabilities within this relative distance differ only by rounding


class RowTerms(NamedTuple):
    """One row's log-likelihood and its derivatives in the linear predictors."""

    log_likelihood: Expr
    scores: list[Expr]
    curvatures: dict[tuple[int, int], Expr]  # minus the second derivatives, for a <= b


class Placement(NamedTuple):
    """Which parameter multiplies which layout column in one linear predictor."""

    parameters: Array
    slots: Array  # (groups or 1, parameters)
    signs: Array


def pushed(logit: Expr, separating: Sequence[Expr]) -> Expr:
    """The logit at the limit: infinite in rows that a separating direction moves. Earlier ones rule."""
    for direction in reversed(separating):
        logit = where(direction > 0.5, FAR, where(direction < -0.5, -FAR, logit))
    return logit


def most_likely(scores: Sequence[Expr]) -> Expr:
    """The number of the highest score; the first of equals."""
    if len(scores) == 2:
        return indicator(scores[1] > scores[0])
    top, choice = fold("greatest", scores), const(len(scores) - 1)
    for k in reversed(range(len(scores) - 1)):
        choice = where(scores[k] < top, choice, k)
    return choice


def predicted_class(probabilities: Sequence[Expr], threshold: float | None = None) -> Expr:
    """The event where its probability is above the threshold, else the most likely class. Near ties are ties."""
    if threshold is not None:
        return indicator(probabilities[1] > threshold * (1 + TIE / 2))
    return most_likely([p * (1 - k * TIE) for k, p in enumerate(probabilities)])


@dataclass(frozen=True, eq=False)
class Family(ABC):
    outcome: Expr  # the class, coded from 0
    group: Expr | None
    counts: Array  # the weight of each class in each group
    baseline: int
    n_columns: int
    intercept: bool  # whether design column 0 is the constant
    link: Link

    # What kind of response this is; `ModelKind` says what follows from each.
    binary: ClassVar[bool] = False
    ordered: ClassVar[bool] = False
    equation_per_class: ClassVar[bool] = False
    predictor_sign: ClassVar[int] = 1  # with which x'b and the offset enter the linear predictors of scores

    @property
    def n_classes(self) -> int:
        return self.counts.shape[1]

    @cached_property
    def present(self) -> Array:
        return self.counts > 0

    @cached_property
    def columns(self) -> Array:
        """The design column of each parameter."""
        return np.arange(self.n_columns)

    @cached_property
    def constants(self) -> Array:
        """Which parameters the null model keeps."""
        return (self.columns == 0) & self.intercept

    @cached_property
    def thresholds(self) -> Array:
        """Which parameters are cuts between ordered classes."""
        return self.constants & self.ordered

    @cached_property
    def equations(self) -> list[int]:
        """The class that each set of coefficients is for. A single set is that of class 1."""
        return [1]

    @cached_property
    def classes(self) -> Array:
        """The class of each parameter's equation."""
        return np.repeat(self.equations, len(self.columns) // len(self.equations))

    @cached_property
    def baselines(self) -> Array:
        """Each group's baseline class: its first, where it lacks the chosen one."""
        return np.where(self.present[:, self.baseline], self.baseline, self.present.argmax(axis=1))

    @classmethod
    def n_equations(cls, n_classes: int) -> int:
        return n_classes - 1 if cls.equation_per_class else 1

    def parameter_names(self, columns: Sequence[str], classes: Sequence[str]) -> Array:
        """(groups or 1, parameters), from the names of the design's columns and of the classes."""
        return np.array([[columns[j] for j in self.columns]], object)

    def predictors_in_force(self) -> Array:
        """(groups, predictors): those of `score_coefficients` that bear on a group's probabilities."""
        return np.ones((len(self.counts), self.n_classes - 1), bool)

    def has_finite_effect(self, has_class: Array, present: Array) -> Array:
        """Whether rows with these classes (the last axis) could have a coefficient of their own."""
        return np.asarray((has_class | ~present).all(axis=-1))

    def limiting_count(self, counts: Array) -> Array:
        """For each group, the count of rows that limits the estimates' precision."""
        return np.where(self.present, counts, np.inf).min(axis=1)

    def estimable(self) -> Array:
        """The parameters that each group's classes call for."""
        return np.ones((len(self.counts), len(self.columns)), bool)

    def column_sharing(self) -> Array:
        """How a change of design columns carries over to pairs of parameters."""
        return np.ones((len(self.columns),) * 2)

    def placements(self, layout: Layout, slots: Array) -> tuple[Layout, list[Placement]]:
        return layout, [Placement(np.arange(len(slots)), slots[None], np.ones(len(slots)))]

    def score_coefficients(self, theta: Array) -> Array:
        """(groups, predictors, design columns): the linear predictors that `probabilities` takes."""
        return theta.reshape(len(theta), -1, self.n_columns)

    def score_gradient(self, gradient: Array) -> Array:
        """The transpose of `score_coefficients`: from a gradient in its result to one in the parameters."""
        return gradient.reshape(len(gradient), -1)

    def null_log_likelihood(self) -> Array:
        """Without an offset. Without an intercept, all linear predictors are zero."""
        n = self.counts.sum(axis=1)
        if not self.intercept:
            return -n * np.log(np.maximum(self.present.sum(axis=1), 1))
        shares = np.divide(self.counts, n[:, None], out=np.ones_like(self.counts), where=self.present)
        return (self.counts * np.log(shares)).sum(axis=1)

    def class_scores(self, logits: Sequence[Expr]) -> list[Expr] | None:
        """Numbers that rank the classes as their probabilities do, if the logits give them."""
        return None

    @abstractmethod
    def start(self, mean_offset: Array) -> Array:
        """The null model's parameters."""

    @abstractmethod
    def logits(self, etas: Sequence[Expr], separating: Separating, offset: Expr) -> list[Expr]:
        """What `row` and `separation_gains` take, from the linear predictors and any separating directions."""

    @abstractmethod
    def row(self, logits: Sequence[Expr]) -> RowTerms: ...

    @abstractmethod
    def separation_gains(self, logits: Sequence[Expr]) -> list[Expr]:
        """Linear functions of the logits whose growth never lowers the row's likelihood."""

    @abstractmethod
    def probabilities(self, etas: Sequence[Expr], separating: Separating, offset: Expr) -> list[Expr]:
        """Each class's probability, from the predictors of `score_coefficients`."""

    @abstractmethod
    def probability_derivatives(
        self, etas: Sequence[Expr], separating: Separating, offset: Expr, *directions: Sequence[Expr]
    ) -> list[Expr]:
        """The derivative of each class's probability along one change in the predictors, or along two."""


def along(derivatives: tuple[Expr, Expr], changes: Sequence[Expr]) -> Expr:
    """The first or second derivative of a function of one predictor, times the changes in it."""
    return ZERO if ZERO in changes else reduce(lambda a, b: a * b, changes, derivatives[len(changes) - 1])
