"""How far the losses that anchors give may err, and checking them against the rows."""

from collections.abc import Iterable

import numpy as np

from logit_sql.aggregate.rows import Steps, together
from logit_sql.expr.nodes import Array
from logit_sql.solve.shrinkage.splits import Fits, Splits

_LOSS_ERROR = 2e-6  # in a mean held-out loss
_EXCESS_ERROR = 1e-3  # the further error that is allowed, as a share of how far a loss is above the least


def mean_loss(splits: Splits, losses: Array | None) -> Array:
    assert losses is not None
    return losses.sum(axis=0)[splits.active] / splits.weights.sum(axis=0)[splits.active]


def allowed_errors(splits: Splits, fits: dict[int, Fits]) -> dict[int, Array]:
    means = {j: mean_loss(splits, fit.losses) for j, fit in fits.items()}
    least = np.min(list(means.values()), axis=0, initial=np.inf)
    return {j: _LOSS_ERROR + _EXCESS_ERROR * (mean - least) for j, mean in means.items()}


def _holding(splits: Splits, fits: dict[int, Fits], places: Iterable[int]) -> Steps[list[bool]]:
    """Whether the rows bear out the quadratics' losses. They may not, where a fold has a rare level or a far row."""
    allowed = allowed_errors(splits, fits)

    def holds(j: int) -> Steps[bool]:
        exact = mean_loss(splits, (yield from splits.losses(fits[j].theta, splits.active)))
        return bool((np.abs(exact - mean_loss(splits, fits[j].losses)) <= allowed[j]).all())

    return together([holds(j) for j in places])


def seem_to_hold(splits: Splits, fits: dict[int, Fits]) -> Steps[bool]:
    """The folds' fits differ most where the penalty is weakest, and matter most where the loss is least."""
    best = min(fits, key=lambda j: mean_loss(splits, fits[j].losses).sum())
    return all((yield from _holding(splits, fits, sorted({best, max(fits)}))))


def verified(splits: Splits, fits: dict[int, Fits]) -> Steps[dict[int, Fits]]:
    """A fit whose losses do not hold loses them, and serves only as a start."""
    sound = (yield from _holding(splits, fits, fits)) if fits else []
    return {j: fit if held else fit._replace(losses=None) for (j, fit), held in zip(fits.items(), sound)}
