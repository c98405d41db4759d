"""Tests of a model against smaller ones."""

from dataclasses import replace

import numpy as np
import polars as pl

from logit_sql.design.design import term_label
from logit_sql.errors import LogitError
from logit_sql.expr.nodes import ONE, ZERO, Array
from logit_sql.families.binary import Binary
from logit_sql.formula.terms import Term
from logit_sql.inference.analysis import Analysis
from logit_sql.inference.collinearity import covariance
from logit_sql.inference.distributions import chi_square, quadratic_test, stacked
from logit_sql.inference.tables import penalised_ratio
from logit_sql.results.model import Model
from logit_sql.results.schemas import grid_frame, group_frame
from logit_sql.solve.likelihood import maximum_likelihood
from logit_sql.solve.linalg import Factored
from logit_sql.solve.refit import refit
from logit_sql.sums.aggregates import Cross, Gram
from logit_sql.sums.rows import Steps, ask, together


def wald_test(model: Model, at: Array, matrix: Array) -> dict[str, Array]:
    """That the parameters `at` are all zero. A separated one leaves the test without a value."""
    used = model.sound[:, at] & ~model.separated[:, at].any(axis=1, keepdims=True)
    return quadratic_test(model.theta[:, at], matrix[:, at[:, None], at], used)


def whole_model_wald(model: Model) -> dict[str, Array]:
    return wald_test(model, np.flatnonzero(~model.family.constants), covariance(model))


def term_tests(analysis: Analysis, test: str | None = None) -> pl.DataFrame:
    model, terms = analysis.model, list(analysis.model.of_term)
    test = test or ("wald" if model.options.cluster else "likelihood_ratio")
    if test == "wald":
        matrix = covariance(model)
        results = [wald_test(model, at, matrix) for at in model.of_term.values()]
    else:
        analysis.refuse_sampling_weights("A likelihood-ratio test", "Use test='wald'.")
        # Type II: a term is tested in the model without the interactions that contain it.
        above = [frozenset(other for other in terms if set(term) < set(other)) for term in terms]
        pairs = [(larger, larger | {term}) for term, larger in zip(terms, above)]
        wanted = list(dict.fromkeys(dropped for pair in pairs for dropped in pair))
        refits = together([_without(analysis, dropped) for dropped in wanted], analysis.evidence.at_once)
        found = dict(zip(wanted, analysis.run(refits)))
        results = [
            chi_square(2 * (found[a][0] - found[b][0]), (found[a][1] - found[b][1]) * model.fitted) for a, b in pairs
        ]
    columns = stacked(results) | {"variable": list(map(term_label, terms)), "test": test}
    return grid_frame("term_tests", model.groups, np.ones((len(model.groups), len(terms)), bool), columns)


def _without(analysis: Analysis, terms: frozenset[Term]) -> Steps[tuple[Array, Array]]:
    """The objective without some terms, and the number of parameters left."""
    model, estimate = analysis.model, analysis.evidence.estimate
    dropped = np.zeros(model.theta.shape[1], bool)
    for term in terms:
        dropped[model.of_term[term]] = True
    left = (estimate.problem.free & ~dropped).sum(axis=1)
    if not dropped.any():
        return estimate.summit.value, left
    if model.options.firth:
        statistic = yield from penalised_ratio(model, estimate, np.flatnonzero(dropped))
        return estimate.summit.value - statistic / 2, left
    return (yield from refit(analysis.evidence.problem, estimate, dropped, analysis.rows))


def _score_test(analysis: Analysis) -> Steps[dict[str, Array]]:
    basis, family = analysis.evidence.estimate.basis, analysis.model.family
    problem = basis.problem
    theta = family.start(np.zeros(len(problem.free))) * problem.free
    if problem.offset != ZERO:
        constants = replace(problem, free=problem.free & family.constants)
        theta = (yield from maximum_likelihood(constants, analysis.rows, basis=replace(basis, problem=constants))).theta
    logits = problem.logits(theta)
    if isinstance(family, Binary):
        # With the expected information, the test is Pearson's for probit too.
        low, high = (replace(family, outcome=y).row(logits).scores[0] for y in (ZERO, ONE))
        cross, gram = yield from ask(
            [Cross(family.row(logits).scores[0], problem.layout), Gram(-low * high, problem.layout)]
        )
        gradient, information = problem.gather_vector([cross]), problem.gather_matrix({(0, 0): gram})
    else:
        point = yield from problem.evaluate(logits)
        gradient, information = point.gradient, point.hessian
    statistic = (gradient * Factored(information, problem.free).solve(gradient)).sum(axis=1)
    return chi_square(statistic, (problem.free & ~family.constants).sum(axis=1))


def omnibus_tests(analysis: Analysis) -> pl.DataFrame:
    model, statistics = analysis.model, analysis.model.tables["statistics"]
    tests = {"wald": whole_model_wald(model)}
    if not model.options.sampling_weights:
        likelihood_ratio = {name: statistics[f"lr_{name}"].to_numpy() for name in ("statistic", "df", "p_value")}
        tests = {"likelihood_ratio": likelihood_ratio, **tests, "score": analysis.run(_score_test(analysis))}
    shown = np.ones((len(model.groups), len(tests)), bool)
    return grid_frame("omnibus_tests", model.groups, shown, stacked(list(tests.values())) | {"test": list(tests)})


def same_rows(a: Model, b: Model) -> bool:
    """Whether the counts agree, and the sums of every column that both models have."""
    if a.signature is None or b.signature is None or a.groups.values != b.groups.values:
        return False
    if a.outcome.names != b.outcome.names or not np.allclose(a.class_weights, b.class_weights, 1e-10, 0):
        return False
    in_b = {column.name: j for j, column in enumerate(b.design.columns)}
    shared = [(i, in_b[column.name]) for i, column in enumerate(a.design.columns) if column.name in in_b]
    return all(np.allclose(a.signature[:, i], b.signature[:, j], 1e-10, 0) for i, j in shared)


def _refuse_unless_nested(small: Model, large: Model) -> None:
    for model in (small, large):
        if model.options.sampling_weights or model.options.firth or model.root is None:
            raise LogitError(
                "compare needs two plain likelihoods, which sampling_weights, firth and published coefficients "
                "do not give. Use term_tests() on the larger model."
            )
    facts: dict[str, list[object]] = {
        "model": [m.options.model for m in (small, large)],
        "outcome": [(m.outcome.key.label, m.outcome.names) for m in (small, large)],
        "offset": [sorted(offset.source for offset in m.spec.formula.offsets) for m in (small, large)],
        "group_by": [m.options.group_by for m in (small, large)],
    }
    for name, (a, b) in facts.items():
        if a != b:
            raise LogitError(f"The models are not nested: they differ in {name} ({a} and {b}).")
    available = {frozenset(term) for term in large.design.terms}
    as_factors = {term[0].expr for term in large.design.terms if len(term) == 1 and term[0].role == "categorical"}
    for term in small.design.terms:
        if frozenset(term) not in available and not (len(term) == 1 and term[0].expr in as_factors):
            raise LogitError(
                f"The models are not nested: the first has {term_label(term)!r} and the second does not. "
                "Give the smaller model first."
            )
    if not same_rows(small, large):
        sizes = [f"{model.class_weights.sum():,.0f}" for model in (small, large)]
        raise LogitError(
            f"The models were fitted to different rows ({' and '.join(sizes)} of them), so their likelihoods "
            "cannot be compared. Fit both with a subset that leaves out the larger model's incomplete rows."
        )


def compare_models(small: Model, large: Model) -> pl.DataFrame:
    _refuse_unless_nested(small, large)

    def both(name: str) -> Array:
        return np.array([model.tables["statistics"][name].to_numpy() for model in (small, large)], float)

    columns = chi_square(2 * np.diff(both("log_likelihood"), axis=0)[0], np.diff(both("n_parameters"), axis=0)[0])
    columns |= {
        f"{name}_{size}": values for name in ("aic", "bic") for size, values in zip(("small", "large"), both(name))
    }
    return group_frame("compare", large.groups, columns)


def compare_with(analysis: Analysis, smaller: str | None = None) -> pl.DataFrame:
    if smaller is None:
        raise LogitError("compare needs the formula of the smaller model, as the argument smaller.")
    return compare_models(analysis.other_model(smaller), analysis.model)
