"""Cross-validation: each fold is scored by a fit to the others."""

from dataclasses import replace

import numpy as np
import polars as pl

from logit_sql.aggregate.aggregates import Cross, Total
from logit_sql.aggregate.rows import Steps, ask, together
from logit_sql.errors import LogitError, plural, warn_caller
from logit_sql.estimation.fitting import estimate
from logit_sql.expr.nodes import ONE, Array, Expr, Layout, indicator, where
from logit_sql.families.base import predicted_class
from logit_sql.model.model import Model
from logit_sql.model.schemas import group_frame
from logit_sql.postestimation.folds import deal
from logit_sql.postestimation.model_data import ModelData
from logit_sql.postestimation.performance import losses_of, mean_loss

_MEASURES = ("log_loss", "brier", "accuracy")


def _measures(model: Model) -> list[Expr]:
    return [*losses_of(model).values(), indicator(predicted_class(model.probabilities()).equals(model.outcome.code))]


def _unlearnt(model: Model, training_sizes: Array) -> Expr | None:
    """Whether a row has a level, or a value in a column, that the training rows lack."""
    if training_sizes.all():
        return None
    sizes = Layout(tuple(s._replace(value=abs(s.value)) for s in model.design.layout.term_blocks))
    return model.linear(sizes, (training_sizes == 0).astype(float)) > 0


def _one_fold(analysis: ModelData, held_out: Expr) -> Steps[Array]:
    """The fold's observations; then the count, the weight and each measure's sum over those that get a score."""
    model, problem = analysis.model, replace(analysis.estimation.problem, share=1 - held_out)
    wanted = [Total(held_out * analysis.per_weight), Cross(problem.share, model.design.layout, magnitudes=True)]
    size, training_sizes = yield from ask(wanted)
    found = yield from estimate(problem, analysis.rows, model.options)
    to_model = found.basis.to_model
    trained = replace(
        model,
        theta=to_model(found.theta),
        separating_directions=[to_model(direction) for direction in found.separating_directions],
    )
    for unscored in (trained.at_limit, _unlearnt(model, training_sizes)):
        held_out = held_out if unscored is None else where(unscored, 0, held_out)
    sums = yield from ask([Total(value * held_out) for value in (analysis.per_weight, ONE, *_measures(trained))])
    return np.array([size, *np.where(found.converged, sums, 0)])


def cross_validation(analysis: ModelData, folds: int = 5) -> pl.DataFrame:
    model, estimation = analysis.model, analysis.estimation
    draw, n = analysis.with_draws(), estimation.class_counts.sum(axis=1)
    divisible = estimation.n_units is None and model.spec.count(counted=False) != ONE
    count = analysis.rows.coding.weight * analysis.per_weight if divisible else ONE
    n_units = n if estimation.n_units is None else estimation.n_units
    dealt = analysis.run(deal(draw, model.groups.code, count, n_units, folds))
    procedures = [
        ask(list(map(Total, _measures(model)))),
        *(_one_fold(analysis, dealt.held_out(k)) for k in range(folds)),
    ]
    train, *tests = analysis.run(together(procedures, estimation.refits_at_once))
    usable = model.fitted & np.all([size > 0 for size, *_ in tests], axis=0)
    if not model.groups.keys and model.fitted[0] and not usable[0]:
        units = plural(n_units[0], "cluster" if model.options.cluster else "row")
        raise LogitError(f"The fit has {units}, too few to fill {folds} folds. Ask for fewer with folds=.")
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
        raise LogitError("penalty_path describes a fit with a penalty. Give one, such as penalty='ridge'.")
    return analysis.model.penalty_path
