import numpy as np
from scipy.optimize import approx_fprime
from scipy.special import log_softmax

from tiercel.nn import mlp
from tiercel.nn.adam import Adam
from tiercel.nn.classifier import Classifier, compute_gradients


def test_classifier_gradients_match_finite_differences():
    generator = np.random.default_rng(0)
    inputs, labels = generator.normal(size=(7, 4)), generator.integers(3, size=7)
    weights = generator.normal(0, 0.5, 4 * 5 + 5 * 3)

    def split_layers(flat_weights):
        return flat_weights[:20].reshape(4, 5), flat_weights[20:].reshape(5, 3)

    def compute_loss(flat_weights):
        hidden_weights, output_weights = split_layers(flat_weights)
        logits = np.maximum(inputs @ hidden_weights, 0) @ output_weights
        return -log_softmax(logits, axis=1)[np.arange(len(labels)), labels].sum()

    gradients = compute_gradients(split_layers(weights), inputs, labels)
    expected = approx_fprime(weights, compute_loss)
    np.testing.assert_allclose(np.concatenate(gradients, axis=None), expected, atol=1e-5)


def test_adam_minimizes_ill_conditioned_quadratic():
    parameter, curvatures = np.ones(2, np.float32), np.float32([1, 1e4])
    optimizer = Adam([parameter.shape])
    for _ in range(300):
        optimizer.apply_gradients([parameter], [curvatures * parameter], 0.03)
    np.testing.assert_allclose(parameter, 0, atol=1e-3)


def test_classifier_fits_xor_with_unscaled_and_constant_inputs():
    points = np.random.default_rng(0).uniform(-1, 1, (2000, 3))
    labels = (points[:, 0] * points[:, 1] > 0).astype(np.int64)
    inputs = (points * [1e4, 1e-3, 0]).astype(np.float32)
    classifier = Classifier(inputs, 2, np.random.default_rng(0))
    classifier.fit_labels(inputs, labels, np.ones(len(labels)), epoch_count=15)
    assert np.mean(classifier.predict_labels(inputs) == labels) > 0.97


def test_mlp_outputs_and_gradients_match_numpy_reference():
    generator, layer_sizes = np.random.default_rng(0), np.array([5, 7, 6, 3])
    parameters = generator.normal(0, 0.5, mlp.count_parameters(layer_sizes)).astype(np.float32)
    inputs = (generator.normal(size=(8, 5)) * (generator.random((8, 5)) < 0.6)).astype(np.float32)
    output_gradients = generator.normal(size=(8, 3)).astype(np.float32)

    def compute_reference(flat_parameters):
        values, offset = inputs.astype(np.float64), 0
        for layer, size in enumerate(layer_sizes[1:]):
            weight_count = values.shape[1] * size
            weights = flat_parameters[offset : offset + weight_count].reshape(-1, size)
            offset += weight_count + size
            values = values @ weights + flat_parameters[offset - size : offset]
            if layer < 2:
                std = np.sqrt(values.var(axis=1, keepdims=True) + mlp.LAYER_NORM_EPSILON)
                values = np.maximum((values - values.mean(axis=1, keepdims=True)) / std, 0)
        return values

    sparse_inputs = mlp.SparseInputs.create(*inputs.shape)
    for row, values in enumerate(inputs):
        indices = np.flatnonzero(values)
        sparse_inputs.counts[row] = len(indices)
        sparse_inputs.indices[row, : len(indices)] = indices
        sparse_inputs.values[row, : len(indices)] = values[indices]
    batch = mlp.BatchPass(parameters, layer_sizes, len(inputs))
    for _ in range(2):  # The second pass must not accumulate onto the first.
        batch.forward(sparse_inputs)
        batch.backward(sparse_inputs, output_gradients)
    np.testing.assert_allclose(batch.outputs, compute_reference(parameters), atol=1e-5)
    expected = approx_fprime(
        parameters.astype(np.float64),
        lambda flat_parameters: (compute_reference(flat_parameters) * output_gradients).sum(),
    )
    np.testing.assert_allclose(batch.gradients, expected, atol=1e-4)

    activations = np.zeros(layer_sizes.sum())
    activations[:5] = inputs[0]
    mlp.compute_outputs(parameters, layer_sizes, activations)
    np.testing.assert_allclose(activations[-3:], compute_reference(parameters)[0], atol=1e-9)
