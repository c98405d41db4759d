"""Cross-validation: each fold is scored by a fit to the others."""

from dataclasses import replace

import numpy as np
import polars as pl

from logit_sql.aggregate.aggregates import Cross, Total
from logit_sql.aggregate.rows import Steps, ask, together
from logit_sql.design.folds import deal
from logit_sql.design.units import Units
from logit_sql.errors import LogitError, plural, warn_caller
from logit_sql.estimation.fitting import estimate
from logit_sql.estimation.penalised import penalised_estimate
from logit_sql.expr.nodes import ONE, Array, Expr, Layout, indicator, where
from logit_sql.families.base import predicted_class
from logit_sql.model.model import Model
from logit_sql.model.schemas import group_frame
from logit_sql.postestimation.model_data import ModelData
from logit_sql.postestimation.performance import losses_of, mean_loss
from logit_sql.solve.problem import Problem

_MEASURES = ("log_loss", "brier", "accuracy")


def _measures(model: Model) -> list[Expr]:
    return [*losses_of(model).values(), indicator(predicted_class(model.probabilities()).equals(model.outcome.code))]


def _unlearnt(model: Model, training_sizes: Array) -> Expr | None:
    """Whether a row has a level, or a value in a column, that the training rows lack."""
    if training_sizes.all():
        return None
    sizes = Layout(tuple(s._replace(value=abs(s.value)) for s in model.design.layout.term_blocks))
    return model.linear(sizes, (training_sizes == 0).astype(float)) > 0


def _trained(analysis: ModelData, problem: Problem, units: Units) -> Steps[tuple[Model, Array]]:
    """The model fitted to a share of the rows, from which alone any strength is chosen; and whether it converged."""
    model = analysis.model
    if model.options.penalty:
        shrunken = yield from penalised_estimate(problem, analysis.rows, model.options, units)
        return replace(model, theta=shrunken.theta), shrunken.converged
    found = yield from estimate(problem, analysis.rows, model.options)
    directions = [found.basis.to_model(direction) for direction in found.separating_directions]
    return replace(model, theta=found.basis.to_model(found.theta), separating_directions=directions), found.converged


def _one_fold(analysis: ModelData, units: Units, held_out: Expr) -> Steps[Array]:
    """The fold's observations; then the count, the weight and each measure's sum over those that get a score."""
    model, problem = analysis.model, replace(analysis.estimation.problem, share=1 - held_out)
    wanted = [Total(held_out * analysis.per_weight), Cross(problem.share, model.design.layout, magnitudes=True)]
    size, training_sizes = yield from ask(wanted)
    trained, converged = yield from _trained(analysis, problem, units)
    # Under a penalty, what the training rows lack has no effect, and the row is scored all the same.
    for unscored in (trained.at_limit, None if model.options.penalty else _unlearnt(model, training_sizes)):
        held_out = held_out if unscored is None else where(unscored, 0, held_out)
    sums = yield from ask([Total(value * held_out) for value in (analysis.per_weight, ONE, *_measures(trained))])
    return np.array([size, *np.where(converged, sums, 0)])


def cross_validation(analysis: ModelData, folds: int = 5) -> pl.DataFrame:
    model, estimation = analysis.model, analysis.estimation
    units, n = analysis.units(), estimation.class_counts.sum(axis=1)
    dealt = analysis.run(deal(units, model.groups.code, folds))
    procedures = [
        ask(list(map(Total, _measures(model)))),
        *(_one_fold(analysis, units, dealt.held_out(k)) for k in range(folds)),
    ]
    train, *tests = analysis.run(together(procedures, estimation.refits_at_once))
    usable = model.fitted & np.all([size > 0 for size, *_ in tests], axis=0)
    if not model.groups.keys and model.fitted[0] and not usable[0]:
        size = plural(
            (units.n_units if estimation.n_units is None else estimation.n_units)[0],
            "cluster" if model.options.cluster else "row",
        )
        raise LogitError(f"The fit has {size}, too few to fill {folds} folds. Ask for fewer with folds=.")
    _, n_scored, weight_scored, *test = np.sum(tests, axis=0) * usable
    unscored = np.rint(n - n_scored)
    if n_lost := unscored[model.fitted].sum():
        message = (
            f"cross_validation left out {plural(n_lost, 'row')} that the other folds cannot score: they lack "
            "the row's level, predict it perfectly (separation), or are too few to fit."
        )
        warn_caller(message)
    weight = np.where(model.fitted, model.class_weights.sum(axis=1), np.nan)
    columns = {
        f"{part}_{name}": mean_loss(values, total)
        for part, sums, total in (("train", train, weight), ("test", test, weight_scored))
        for name, values in zip(_MEASURES, sums)
    }
    known = {name: model.tables["statistics"][name] for name in ("n", "baseline_accuracy")}
    return group_frame("cross_validation", model.groups, columns | known | {"folds": folds, "n_unscored": unscored})


def penalty_path(analysis: ModelData) -> pl.DataFrame:
    if analysis.model.penalty_path is None:
        raise LogitError("penalty_path does not apply to a fit without a penalty. Give one, such as penalty='ridge'.")
    return analysis.model.penalty_path
