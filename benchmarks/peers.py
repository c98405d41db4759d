"""The other tools. Each gets the data in the form that suits it best, prepared outside the timing."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from benchmarks.harness import Answer

Make = Callable[[], pl.DataFrame]
Work = Callable[[], Any]


def _factors(frame: pl.DataFrame) -> list[str]:
    return [name for name, dtype in frame.schema.items() if not dtype.is_numeric()]


def _dummies(frame: pl.DataFrame) -> pl.DataFrame:
    columns = [frame.drop("y", *_factors(frame))]
    for name in _factors(frame):
        coded = frame[name].cast(pl.String).to_dummies()
        columns.append(coded[sorted(coded.columns)[1:]])
    return pl.concat(columns, how="horizontal")


def _arrays(make: Make, constant: bool) -> tuple[np.ndarray, np.ndarray]:
    frame = make().drop_nulls()
    x = _dummies(frame).cast(pl.Float64)
    return (x.select(pl.lit(1.0), pl.all()) if constant else x).to_numpy(), frame["y"].to_numpy()


def glum_fit(x: Any, y: np.ndarray, **errors: Any) -> Answer:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="binomial", alpha=0, drop_first=True).fit(x, y)
    model.std_errors(x, y, **({"robust": False} | errors))
    return Answer(model.coef_)


def glum(make: Make, **errors: Any) -> Work:
    frame = make().drop_nulls()
    if "clusters" in errors:
        frame, errors = frame.drop("g"), {"clusters": frame["g"].to_numpy()}
    x = frame.drop("y").cast(dict.fromkeys(_factors(frame), pl.String))
    x = x.to_pandas().astype(dict.fromkeys(_factors(frame), "category")) if _factors(frame) else x.to_numpy()
    return lambda: glum_fit(x, frame["y"].to_numpy(), **errors)


def scikit_learn(make: Make, tol: float = 1e-8) -> Work:
    """It gives no standard errors. The tolerance makes its estimates about as close as glum's."""
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression

    frame = make().drop_nulls()
    x, y = frame.drop("y", *_factors(frame)).to_numpy(), frame["y"].to_numpy()
    if _factors(frame):
        codes = [frame[name].cast(pl.String).rank("dense").to_numpy().astype(int) - 1 for name in _factors(frame)]
        parts = [sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), c)))[:, 1:] for c in codes]
        x = sparse.hstack([sparse.csr_array(x), *parts], format="csr")

    def work() -> Answer:
        coefficients = LogisticRegression(C=np.inf, tol=tol, max_iter=1000).fit(x, y).coef_
        return Answer(coefficients if len(coefficients) == 1 else coefficients[1:] - coefficients[0])

    return work


def polars_ds(make: Make) -> Work:
    """It gives no standard errors."""
    import polars_ds as pds

    frame = make().drop_nulls()
    if "g" in frame.columns:
        model = pds.logistic_reg(*map(pl.col, frame.drop("y", "g").columns), target="y", add_bias=True).alias("b")
        return lambda: Answer(
            frame.group_by("g")
            .agg(model.first())
            .sort("g")["b"]
            .explode()
            .to_numpy()
            .reshape(-1, frame.width - 1)[:, :-1]
        )
    coded = _dummies(frame).with_columns(frame["y"])
    model = pds.logistic_reg(*map(pl.col, coded.columns[:-1]), target="y", add_bias=True)
    return lambda: Answer(coded.select(model).item().to_numpy()[:-1])


def statsmodels(make: Make, model: str = "logit") -> Work:
    import statsmodels.api as sm
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    x, y = _arrays(make, constant=model != "ordinal")

    def work() -> Answer:
        if model == "ordinal":
            return Answer(OrderedModel(y, x, distr="logit").fit(method="bfgs", disp=0).params[: x.shape[1]])
        fitted = {"logit": sm.Logit, "probit": sm.Probit, "multinomial": sm.MNLogit}[model](y, x).fit(disp=0)
        return Answer(fitted.params[1:].T if fitted.bse is not None else None)

    return work


def statsmodels_formula(make: Make, formula: str) -> Work:
    import statsmodels.formula.api as smf

    frame = make().to_pandas()
    return lambda: smf.logit(formula, frame).fit(disp=0).bse


def firthmodels(make: Make) -> Work:
    from firthmodels import FirthLogisticRegression

    x, y = _arrays(make, constant=False)

    def work() -> Answer:
        model = FirthLogisticRegression().fit(x, y)
        model.lrt()
        model.conf_int(method="pl")
        return Answer(model.coef_)

    return work
