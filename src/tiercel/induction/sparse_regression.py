"""Weighted linear and logistic regression with few terms, by backward elimination."""

import numpy as np

from tiercel.array_types import Bools, Doubles, Floats, Ints
from tiercel.jit import kernel

_MAX_CANDIDATES = 24
_RIDGE = 1e-4  # Relative to the total weight.
_NEWTON_STEPS = 5


def select_candidates(inputs: Floats, residuals: Doubles, required: Ints) -> Ints:
    """Return required, and the columns of inputs that correlate most with weighted residuals."""
    if inputs.shape[1] <= _MAX_CANDIDATES:
        return np.arange(inputs.shape[1])
    correlations = np.abs((residuals - residuals.mean()).astype(np.float32) @ inputs)
    correlations[required] = np.inf
    return np.sort(np.argsort(-correlations, kind="stable")[:_MAX_CANDIDATES])


def fit_linear_path(
    inputs: Floats, targets: Doubles, sample_weights: Doubles
) -> tuple[Doubles, Doubles]:
    """Return the coefficients and the added squared error of a model with each number of terms.

    inputs, (row_count, input_count), is standardized. Row n of the coefficients has n non-zero
    entries, and omits the intercept.
    """
    centered = _center(inputs, sample_weights)
    weighted = centered.T * sample_weights
    return _compute_path(weighted @ centered, weighted @ targets, sample_weights.sum())


def fit_logistic_path(inputs: Floats, labels: Bools, sample_weights: Doubles) -> Doubles:
    """Return coefficients as `fit_linear_path` does, by iteratively reweighted least squares."""
    design = np.column_stack([_center(inputs, sample_weights), np.ones(len(inputs))])
    sample_weights = sample_weights / sample_weights.sum()
    penalty, logits = _RIDGE * np.eye(design.shape[1]), np.zeros(len(design))
    for _ in range(_NEWTON_STEPS):
        probabilities = 0.5 + 0.5 * np.tanh(logits / 2)
        curvatures = sample_weights * probabilities * (1 - probabilities)
        hessian = (design.T * curvatures) @ design + penalty
        moments = (curvatures * logits + sample_weights * (labels - probabilities)) @ design
        logits = design @ np.linalg.solve(hessian, moments)
    # Eliminate the intercept first.
    ratios = hessian[:-1, -1] / hessian[-1, -1]
    hessian = hessian[:-1, :-1] - np.outer(ratios, hessian[-1, :-1])
    return _compute_path(hessian, moments[:-1] - ratios * moments[-1], 0.0)[0]


def _center(inputs: Floats, sample_weights: Doubles) -> Doubles:
    centered: Doubles = inputs - sample_weights @ inputs / sample_weights.sum()
    return centered


def _compute_path(gram: Doubles, moments: Doubles, total_weight: float) -> tuple[Doubles, Doubles]:
    size = len(gram)
    inverse = np.linalg.inv(gram + _RIDGE * total_weight * np.eye(size))
    coefficients, added_errors = np.zeros((size + 1, size)), np.zeros(size + 1)
    coefficients[size] = inverse @ moments
    _eliminate_terms(np.ascontiguousarray(inverse), np.ones(size, bool), coefficients, added_errors)
    return coefficients, added_errors


@kernel
def _eliminate_terms(
    inverse: Doubles, is_kept: Bools, coefficients: Doubles, added_errors: Doubles
) -> None:
    """Fill each row of coefficients from the next, without the term that adds the least error."""
    size = is_kept.size
    for count in range(size, 0, -1):
        current, removed, min_error = coefficients[count], -1, np.inf
        for term in range(size):
            if is_kept[term]:
                error = current[term] ** 2 / inverse[term, term]
                if removed < 0 or error < min_error:
                    removed, min_error = term, error
        is_kept[removed], added_errors[count - 1] = False, added_errors[count] + min_error
        for term in range(size):
            if is_kept[term]:
                ratio = inverse[term, removed] / inverse[removed, removed]
                coefficients[count - 1, term] = current[term] - ratio * current[removed]
                for other in range(size):
                    inverse[term, other] -= ratio * inverse[removed, other]
