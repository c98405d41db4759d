"""Held-out loss on real tables with no preparation, beside a tuned scikit-learn pipeline."""

import time
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.harness import Line, seconds, table_row

N_SPLITS = 3
HEADER = (
    "| table | rows × predictors | log loss | scikit-learn | difference (worst split) | AUC | scikit-learn "
    "| null or infinite: `predict`, `to_sql` | fit | scikit-learn |\n" + "|---" * 10 + "|"
)


def _compared(name: str) -> str:
    """Means over the splits. With several classes, the AUC is the mean of each against the rest."""
    from sklearn.metrics import log_loss, roc_auc_score

    from tests import raw_tables

    warnings.simplefilter("ignore")
    frame, unusable = raw_tables.read(name), np.zeros(2, int)
    losses, areas, times = np.zeros((3, N_SPLITS, 2))  # the last axis is ours, then scikit-learn's
    for seed in range(N_SPLITS):
        train, test = raw_tables.split(frame, seed)
        models = []
        for who, fit in enumerate([raw_tables.ridge, raw_tables.tuned_pipeline]):
            start = time.perf_counter()
            models.append(fit(train))
            times[seed, who] = time.perf_counter() - start
        predicted, in_sql = raw_tables.scores(models[0], test)
        unusable += [raw_tables.n_unusable(predicted), raw_tables.n_unusable(in_sql)]
        np.testing.assert_allclose(in_sql, predicted, rtol=1e-9)
        theirs = models[1].predict_proba(test.drop(columns="y"))
        for who, p in enumerate([predicted, theirs[:, 1] if predicted.ndim == 1 else theirs]):
            if np.isfinite(p).all():
                losses[seed, who] = log_loss(test["y"], p)
                areas[seed, who] = roc_auc_score(test["y"], p, multi_class="ovr")
            else:
                losses[seed, who] = areas[seed, who] = np.nan
    loss = losses.mean(axis=0)
    return table_row(
        f"{raw_tables.TABLES[name].package} `{name}`",
        f"{len(frame):,} × {frame.shape[1] - 1}",
        *(f"{value:.4f}" for value in loss),
        f"{loss[0] / loss[1] - 1:+.2%} ({np.max(losses[:, 0] / losses[:, 1]) - 1:+.2%})",
        *(f"{value:.3f}" for value in areas.mean(axis=0)),
        ", ".join(map(str, unusable)),
        *map(seconds, np.median(times, axis=0)),
    )


def accuracy() -> Iterator[Line | str]:
    from tests import raw_tables  # here, so that other suites' processes do not load scikit-learn and count its memory

    yield HEADER
    for name in raw_tables.TABLES:
        yield Line(name, partial(_compared, name))
