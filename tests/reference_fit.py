"""Plain Newton on a dense design matrix. It shares no code with the package."""

import numpy as np
from scipy.special import erfcx, expit, log_expit, log_ndtr, logsumexp


def logit(design, y, theta):
    sign = 2 * y - 1
    z = sign * (design @ theta)
    return log_expit(z).sum(), design.T @ (sign * expit(-z)), (design.T * (expit(z) * expit(-z))) @ design


def probit(design, y, theta):
    sign = 2 * y - 1
    z = sign * (design @ theta).astype(float)
    mills = np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2))
    return log_ndtr(z).sum(), design.T @ (sign * mills), (design.T * np.clip(mills * (mills + z), 0, 1)) @ design


def cloglog(design, y, theta):
    eta = (design @ theta).astype(np.longdouble)
    hazard = np.exp(np.clip(eta, -5000, 300))
    p = -np.expm1(-hazard)
    slope = hazard * np.exp(-hazard) / p
    value = np.where(y, np.log(p) + np.minimum(eta + 5000, 0), -hazard)
    score, curvature = np.where(y, slope, -hazard), np.where(y, slope * np.maximum(hazard / p - 1, 0), hazard)
    return value.sum(), design.T @ score.astype(design.dtype), (design.T * curvature.astype(design.dtype)) @ design


def multinomial(design, y, theta):
    eta = np.column_stack([np.zeros(len(y)), design @ theta.reshape(-1, design.shape[1]).T])
    log_p = eta - logsumexp(eta, axis=1, keepdims=True)
    p, classes = np.exp(log_p), range(1, eta.shape[1])
    others = {a: np.delete(p, a, axis=1).sum(axis=1) for a in classes}  # 1 - p, without cancelling
    gradient = np.concatenate([design.T @ np.where(y == a, others[a], -p[:, a]) for a in classes])
    blocks = [[(design.T * (p[:, a] * (others[a] if a == b else -p[:, b]))) @ design for b in classes] for a in classes]
    return log_p[np.arange(len(y)), y].sum(), gradient, np.block(blocks)


def ordinal(design, y, theta):
    """Thresholds come first, and the design's constant is left out."""
    n_cuts = y.max()
    cuts, eta = np.concatenate([[-np.inf], theta[:n_cuts], [np.inf]]), design[:, 1:] @ theta[n_cuts:]
    upper, lower, gap = cuts[y + 1] - eta, cuts[y] - eta, np.diff(cuts)[y]
    if (gap <= 0).any():
        return -np.inf, None, None
    unit = np.eye(n_cuts + 2)[:, 1:-1]
    above, below = (np.column_stack([unit[side], -design[:, 1:]]) for side in (y + 1, y))
    between, pull = above - below, 1 / np.expm1(gap)
    value = (log_expit(upper) + log_expit(-lower) + np.log(-np.expm1(-gap))).sum()
    gradient = above.T @ expit(-upper) - below.T @ expit(lower) + between.T @ pull
    weights = expit(upper) * expit(-upper), expit(lower) * expit(-lower), pull * (1 + pull)
    return value, gradient, sum((rows.T * w) @ rows for rows, w in zip((above, below, between), weights))


def inverse(matrix):
    """Gauss-Jordan, since LAPACK has no long doubles."""
    table = np.hstack([matrix, np.eye(len(matrix))])
    for j in range(len(matrix)):
        pivot_row = table[j] / table[j, j]
        table -= np.outer(table[:, j], pivot_row)
        table[j] = pivot_row
    return table[:, len(matrix) :]


LIKELIHOODS = {function.__name__: function for function in (logit, probit, cloglog, multinomial, ordinal)}


def inflation(information):
    return np.abs(np.diag(inverse(information)) * np.diag(information)).max()


def with_more_digits(model, design, y, theta):
    """In long doubles; and in orthogonal columns, if far rows that two columns share leave even those too short."""
    upper = np.linalg.qr(design[:, 1:], "r")
    change, lift = np.eye(design.shape[1]), np.eye(len(theta))
    change[1:, 1:] = np.linalg.inv(upper / np.diag(upper)[:, None])
    for end in range(len(theta), 0, -len(change)) if model == "multinomial" else [len(theta)]:
        lift[end - len(upper) : end, end - len(upper) : end] = change[1:, 1:]
    design, theta, lift = (array.astype(np.longdouble) for array in (design, theta, lift))
    ways = [(design, y, theta, None), (design @ change, y, inverse(lift) @ theta, lift)]
    return newton(model, *min(ways, key=lambda way: inflation(LIKELIHOODS[model](*way[:3])[2])))


def newton(model, design, y, theta, lift=None):
    """The maximum and its standard errors. The objective is concave, so the start decides only the time."""
    derivatives, lift = LIKELIHOODS[model], np.eye(len(theta)) if lift is None else lift
    value, gradient, information = derivatives(design, y, theta)
    last_errors = 0
    for _ in range(60):
        if not inflation(information) < 1e6 and design.dtype == float:  # far rows make the sums lose digits
            return with_more_digits(model, design, y, theta)
        covariance = inverse(information)
        step, errors = covariance @ gradient, np.sqrt(np.diag(covariance))
        if (np.abs(step) < 1e-7 * errors).all() and (np.abs(errors - last_errors) < 1e-7 * errors).all():
            return (lift @ (theta + step)).astype(float), np.sqrt(np.diag(lift @ covariance @ lift.T)).astype(float)
        while not (reached := derivatives(design, y, theta + step))[0] >= value - 1e-12 * abs(value):
            step /= 2
        theta, (value, gradient, information), last_errors = theta + step, reached, errors
    raise AssertionError("the reference fit did not converge")
