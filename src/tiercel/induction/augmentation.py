"""Data augmentation for demonstrations with oblique or curved decision boundaries.

A feedback controller stays close to its own decision boundary, so its demonstrations barely
constrain rules on either side. A small classifier extrapolates the boundary and labels synthetic
states. It is discarded after rule induction.
"""

import numpy as np

from tiercel.array_types import Bools, Floats
from tiercel.induction.dataset import Dataset, create_class_dataset, find_integer_features
from tiercel.nn.classifier import Classifier

_SYNTHETIC_RATIO = 2  # Synthetic samples for each real sample.
_MAX_SYNTHETIC_SAMPLES = 16_000
_JITTER_SCALE = 0.6
_PROBE_EPOCHS, _FINAL_EPOCHS = 32, 64
_MAX_PROBE_SAMPLES = 8000  # The probe of a larger data set has fewer epochs.


def augment_dataset(
    dataset: Dataset, feature_mask: Bools, is_held_out: Bools, max_loss: float
) -> Dataset | None:
    """Return dataset followed by synthetic samples that are jittered in feature_mask.

    Return None unless the classifier's errors on held-out samples weigh less than max_loss.
    """
    generator, states, weights = np.random.default_rng(0), dataset.states, dataset.sample_weights
    labels, is_training = dataset.gains.argmax(axis=1), ~is_held_out
    epoch_count = min(_PROBE_EPOCHS * _MAX_PROBE_SAMPLES // len(states), _PROBE_EPOCHS)
    classifier = Classifier(states, dataset.gains.shape[1], generator)
    classifier.fit_labels(
        states[is_training], labels[is_training], weights[is_training], epoch_count
    )
    if weights @ (is_held_out & (classifier.predict_labels(states) != labels)) >= max_loss:
        return None
    classifier.fit_labels(states, labels, weights, _FINAL_EPOCHS)
    # The classifier must not outvote real samples that it has failed to learn.
    sources = np.flatnonzero(classifier.predict_labels(states) == labels)
    rows = generator.choice(sources, min(_SYNTHETIC_RATIO * len(states), _MAX_SYNTHETIC_SAMPLES))
    synthetic_states = jitter_states(states[rows], feature_mask, _JITTER_SCALE, generator)
    return create_class_dataset(
        np.vstack([states, synthetic_states]),
        np.append(labels, classifier.predict_labels(synthetic_states)),
        np.append(weights, weights[rows]),
    )


def jitter_states(
    states: Floats, feature_mask: Bools, scale: float, generator: np.random.Generator
) -> Floats:
    """Return a copy of states with noise on the features in feature_mask, within their range.

    The noise is up to scale times the difference from a random other state, and mostly much less.
    A feature whose values are all integers is rounded to integers.
    """
    jittered, values = states.copy(), states[:, feature_mask].astype(np.float64)
    factors = generator.uniform(-scale, scale, values.shape)
    factors *= generator.random((len(values), 1)) ** 2
    noise = factors * (generator.permutation(values) - values)
    jittered[:, feature_mask] = (values + noise).clip(values.min(axis=0), values.max(axis=0))
    is_integer = find_integer_features(states)
    jittered[:, is_integer] = np.rint(jittered[:, is_integer])
    return jittered
