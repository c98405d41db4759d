"""The exact likelihood of which rows are a set's events, given how many it has.

With one event it is a softmax. Otherwise, add to the set's logits the constant at which it expects as many events
as it has. The likelihood is then that of independent rows, divided by the chance of that total. The chance is a
discrete Fourier coefficient of the total's characteristic function, and at most 33 of its terms exceed rounding
error. So a set costs time in proportion to its rows, however many events and repeats they have.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logit_sql.expr.nodes import Array

_NEGLIGIBLE = 45.0  # a term below exp(-45) is lost in rounding
_CACHED_CELLS = 16_000
_MOST_SHIFTS = 1_100  # enough to bisect any range of doubles


@dataclass(frozen=True, eq=False)
class SetBatch:
    """Sets with the same number of rows, in order of their groups. Arrays over rows are (rows in a set, sets).

    Where events are the majority, outcomes and signs are reversed, which leaves the likelihood as it is.
    """

    x: Array  # (columns, rows in a set, sets), less the set's first row
    event: Array
    count: Array | None  # how often each row occurs; None for once
    offset: Array | None
    group: Array  # (sets,)
    single: bool  # whether each set has one event, which is then its first row

    @cached_property
    def _runs(self) -> Array:
        return np.flatnonzero(np.diff(self.group, prepend=-1))

    @cached_property
    def groups(self) -> Array:
        return self.group[self._runs]

    def by_group(self, values: Array, operation: np.ufunc = np.add) -> Array:
        """From (..., sets) to (groups in this batch, ...)."""
        return np.moveaxis(operation.reduceat(values, self._runs, axis=-1), -1, 0)

    def gram(self, left: Array, right: Array) -> Array:
        """The sum over each group of left right', which must be symmetric. Both are (columns, rows, sets)."""
        size = len(left)
        if len(self._runs) == 1:
            return (left.reshape(size, -1) @ right.reshape(size, -1).T)[None]
        gram = np.empty((len(self._runs), size, size))
        for a in range(size):
            gram[:, a, : a + 1] = gram[:, : a + 1, a] = self.by_group(np.einsum("is,jis->js", left[a], right[: a + 1]))
        return gram

    def linear(self, theta: Array) -> Array:
        if len(self._runs) == 1:
            return np.tensordot(theta[self.group[0]], self.x, 1)
        return np.einsum("jis,js->is", self.x, theta.T[:, self.group])

    def margins(self, moves: Array) -> Array:
        """How far some moves put each row on its own side of the set's rows with the other outcome."""
        present = True if self.count is None else self.count > 0
        lowest_event = moves.min(axis=0, where=self.event & present, initial=np.inf)
        highest_other = moves.max(axis=0, where=~self.event & present, initial=-np.inf)
        return np.where(present, np.where(self.event, moves - highest_other, lowest_event - moves), 0)

    def at_limit(self, direction: Array) -> "SetBatch":
        """Without the rows whose outcome a separating direction makes certain."""
        stays = self.margins(self.linear(direction)) < 0.5
        count = stays * (1.0 if self.count is None else self.count)
        # Measured from a row that stays, a column that no longer varies is exactly zero, and not rounding.
        origin = np.take_along_axis(self.x, (count > 0).argmax(axis=0)[None, None], axis=1)
        return replace(self, x=self.x - origin, count=count)


class SetTerms(NamedTuple):
    log_likelihood: Array  # (sets,)
    scores: Array  # (columns, sets)
    information: Array  # (groups in the batch, columns, columns)


def set_terms(batch: SetBatch, theta: Array) -> SetTerms:
    with np.errstate(all="ignore"):  # a step that overflows is rejected, not reported
        logits = batch.linear(theta)
        if batch.offset is not None:
            logits += batch.offset
        return (_one_event if batch.single else _any_events)(batch, logits)


def _one_event(batch: SetBatch, logits: Array) -> SetTerms:
    x, logits = batch.x[:, 1:], logits[1:]  # the event's own are zero
    if batch.count is not None:
        logits += np.log(batch.count[1:])
    top = logits.max(axis=0, initial=0)
    chance = np.exp(logits - top)
    total = np.exp(-top) + chance.sum(axis=0)
    chance /= total
    weighted = x * chance
    mean = weighted.sum(axis=1)
    information = batch.gram(weighted, x) - batch.gram(mean[:, None], mean[:, None])
    return SetTerms(-top - np.log(total), -mean, information)


def _chances(logits: Array) -> tuple[Array, Array]:
    """Of an event and of none, each to full relative precision."""
    odds = np.exp(logits.clip(-700, 700))
    miss = 1 / (1 + odds)
    return odds * miss, miss


def _shift(logits: Array, count: Array, n_events: Array) -> Array:
    """The constant at which each set expects about its number of events. No result depends on how near it comes."""
    n_rows, present = count.sum(axis=0), count > 0
    even = np.log(n_events / (n_rows - n_events))
    low = even - logits.max(axis=0, where=present, initial=-np.inf)
    high = even - logits.min(axis=0, where=present, initial=np.inf)
    shift = np.where(n_rows > 0, even - (count * logits).sum(axis=0) / n_rows, 0)
    at, last_excess = np.arange(len(shift)), np.full(len(shift), np.inf)
    for _ in range(_MOST_SHIFTS):
        hit, miss = _chances(logits + shift[at])
        hit *= count
        excess, variance = hit.sum(axis=0) - n_events[at], (hit * miss).sum(axis=0)
        if not (far := np.abs(excess) > 0.1 + 0.1 * np.sqrt(variance)).any():
            break
        at, excess, variance, logits, count = at[far], excess[far], variance[far], logits[:, far], count[:, far]
        low[at], high[at] = np.where(excess < 0, shift[at], low[at]), np.where(excess > 0, shift[at], high[at])
        newton = shift[at] - excess / variance
        trusted = (low[at] < newton) & (newton < high[at]) & (np.abs(excess) < 0.7 * last_excess[at])
        shift[at], last_excess[at] = np.where(trusted, newton, (low[at] + high[at]) / 2), np.abs(excess)
    else:
        shift[at] = np.nan
    return shift


def _frequencies(n_others: Array, variance: Array) -> tuple[Array, Array]:
    """(terms, sets): the angles from 0 to pi at which the characteristic function matters, and their weights."""
    # Totals that differ by the period are confused. Bernstein's inequality says when those have no chance.
    reach = _NEGLIGIBLE / 3 + np.sqrt(_NEGLIGIBLE**2 / 9 + 2 * _NEGLIGIBLE * variance) + 1 + 0.1 * np.sqrt(variance)
    period = 2 * np.ceil(np.minimum(n_others, reach) / 2) + 1  # odd, since the function can be zero at pi
    # Its size is at most exp(-variance * (1 - cos(angle))).
    widest = 2 * np.arcsin(np.sqrt(np.minimum(_NEGLIGIBLE / (2 * variance), 1)))
    last = np.floor(widest * period / (2 * np.pi))
    steps = np.arange(1, np.nanmax(last, initial=0) + 1)[:, None]
    return 2 * np.pi * steps / period * (steps <= last), np.vstack([np.ones(len(period)), 2 * (steps <= last)]) / period


def _any_events(batch: SetBatch, logits: Array) -> SetTerms:
    count = np.ones(logits.shape) if batch.count is None else batch.count
    n_events, n_rows = (count * batch.event).sum(axis=0), count.sum(axis=0)
    logits += _shift(logits, count, n_events)
    hit, miss = _chances(logits)
    spread = count * hit * miss
    variance = spread.sum(axis=0)
    # About this centre, the sums below do not cancel even if the first row is far from the others.
    x = batch.x - (np.einsum("jis,is->js", batch.x, spread) / np.maximum(variance, 1e-300))[:, None]

    angles, weights = _frequencies(np.maximum(n_events, n_rows - n_events), variance)
    chance, curvature = weights[0].copy(), weights[0] * spread
    terms = weights[1:].astype(complex)
    moves = np.empty((len(x), *angles.shape), complex)  # of the expected sum of x, from its value at angle zero
    at_once = _CACHED_CELLS // logits.size + 1
    for at in (slice(low, low + at_once) for low in range(0, len(angles), at_once)):
        turn = np.expm1(1j * angles[at, None])
        factors = 1 + hit * turn  # (angles, rows, sets): each row's characteristic function
        if batch.count is None:
            terms[at] *= factors.prod(axis=1) * np.exp(-1j * angles[at] * n_events)
        else:
            log_size = 0.5 * (count * np.log1p(2 * hit * miss * turn.real)).sum(axis=1)
            terms[at] *= np.exp(log_size + 1j * ((count * np.angle(factors)).sum(axis=1) - angles[at] * n_events))
        inverse = 1 / factors
        change = spread * inverse
        curvature += (change * inverse * (terms[at, None] * (1 + turn))).real.sum(axis=0)
        real, imaginary = (np.einsum("jis,ais->jas", x, part.copy()) for part in (change.real, change.imag))
        moves[:, at] = turn[:, 0] * (real + 1j * imaginary)
    chance += terms.real.sum(axis=0)
    weighted = moves * (terms / chance)
    mean = weighted.real.sum(axis=1)

    against = np.where(batch.event, -logits, logits)
    independent = -(count * (np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against))))).sum(axis=0)
    scores = np.einsum("jis,is->js", x, count * np.where(batch.event, miss, -hit)) - mean
    information = batch.gram(x * (curvature / chance), x) - batch.gram(mean[:, None], mean[:, None])
    information += batch.gram(np.hstack([weighted.real, -weighted.imag]), np.hstack([moves.real, moves.imag]))
    return SetTerms(independent - np.log(chance), scores, information)
