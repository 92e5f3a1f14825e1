import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tiercel import Falcon


class ReferenceNetwork:
    """Equations (3) to (6) of Feng and Tan 2016 in NumPy. The last node is uncommitted."""

    def __init__(self, sizes, alpha, beta, gamma, rho):
        self.sizes, self.alpha, self.beta, self.gamma, self.rho = sizes, alpha, beta, gamma, rho
        self.nodes = [[np.ones(size) for size in sizes]]
        self.has_near_tie = False

    def learn(self, *x):
        overlaps = np.array(
            [[np.minimum(*pair).sum() for pair in zip(x, node, strict=True)] for node in self.nodes]
        )
        norms = np.array([[w.sum() for w in node] for node in self.nodes])
        choices = (self.gamma * overlaps / (self.alpha + norms)).sum(axis=1)
        matches = overlaps / [channel.sum() for channel in x]
        vigilance, ranking = np.array(self.rho), np.argsort(-choices, kind="stable")
        for rank, winner in enumerate(ranking):
            # Float32 rounding can break a near tie either way.
            self.has_near_tie |= bool(
                (choices[winner] - choices[ranking[rank + 1 : rank + 2]] < 1e-5).any()
            )
            margins = vigilance - matches[winner]
            self.has_near_tie |= bool(
                ((margins > 0) & (margins < 5e-6)).any()
                or (vigilance[0] > self.rho[0] and 0 < -margins[0] < 5e-6)
            )
            if (matches[winner] >= vigilance).all():
                break
            if matches[winner, 0] >= vigilance[0]:
                vigilance[0] = min(matches[winner, 0] + 1e-5, 1)
        beta = self.beta
        if winner == len(self.nodes) - 1:
            self.nodes.append([np.ones(size) for size in self.sizes])
            beta = np.ones(len(x))
        self.nodes[winner] = [
            (1 - rate) * w + rate * np.minimum(channel, w)
            for rate, channel, w in zip(beta, x, self.nodes[winner], strict=True)
        ]
        return winner


def complement_code(rows):
    return np.hstack([rows, 1 - rows]).astype(np.float32)


@st.composite
def draw_configuration(draw):
    sizes = draw(st.lists(st.integers(1, 9), min_size=1, max_size=4))

    def draw_per_channel(*values):
        return np.array([draw(st.sampled_from(values)) for _ in sizes], float)

    parameters = {
        "alpha": draw_per_channel(0.01, 0.1, 1),
        "beta": draw_per_channel(0.3, 0.5, 1),
        "gamma": draw_per_channel(0.1, 0.3, 0.6),
        "rho": draw_per_channel(0, 0.5, 0.7, 0.9, 1),
    }
    return sizes, parameters


@given(draw_configuration(), st.integers(0, 2**32))
def test_kernels_match_reference_implementation(configuration, seed):
    sizes, parameters = configuration
    generator = np.random.default_rng(seed)
    channels = [generator.random((40, size), np.float32).astype(float) for size in sizes]
    net, reference = Falcon(sizes, **parameters), ReferenceNetwork(sizes, **parameters)
    for row in zip(*channels, strict=True):
        for channel in range(len(sizes)):
            expected = np.reshape(
                [node[channel] for node in reference.nodes[:-1]], (-1, sizes[channel])
            )
            np.testing.assert_allclose(net.weights(channel), expected, atol=1e-5)
        winner = reference.learn(*row)
        if reference.has_near_tie:
            break
        assert net.learn(*row) == winner


@pytest.mark.parametrize("rho", [0.6, 0.75, 0.9])
@pytest.mark.parametrize("beta", [1.0, 0.5])
def test_one_channel_matches_artlib(rho, beta):
    rows = complement_code(np.random.default_rng(0).random((300, 4)))
    reference = (
        pytest.importorskip("artlib")
        .FuzzyART(rho=rho, alpha=0.01, beta=beta)
        .fit(rows.astype(float))
    )
    net = Falcon([8], alpha=0.01, beta=beta, rho=rho)
    assert net.fit(rows).tolist() == reference.labels_.tolist()
    np.testing.assert_allclose(net.weights(0), reference.W, atol=1e-5)


def test_fit_equals_repeated_learn_across_capacity_growth():
    generator = np.random.default_rng(0)
    states, actions = (
        complement_code(generator.random((700, 5))),
        np.eye(3)[generator.integers(3, size=700)],
    )
    batched, sequential = Falcon([10, 3], rho=[0.9, 1]), Falcon([10, 3], rho=[0.9, 1])
    assert batched.fit(states, actions).tolist() == list(
        map(sequential.learn, states, actions, strict=True)
    )
    assert len(batched) > 320
    np.testing.assert_array_equal(batched.weights(0), sequential.weights(0))


@given(arrays(np.float32, (12, 7), elements=st.floats(0, 1, width=32)), st.sampled_from([0.3, 1]))
def test_repeated_input_creates_no_code_at_vigilance_one(rows, beta):
    net = Falcon([14], rho=1, beta=beta)
    net.fit(complement_code(rows))
    code_count = len(net)
    net.fit(np.tile(complement_code(rows), (10, 1)))
    assert len(net) == code_count <= 12


def test_conflicting_inputs_keep_separate_codes_and_higher_support_wins():
    net = Falcon([2, 2], gamma=[1, 0], rho=1)
    net.fit([[1, 0]] * 30, [[1, 0], [0, 1], [0, 1]] * 10)
    assert len(net) == 2
    assert net.weights(1)[net.access([1, 0], None)].tolist() == [0, 1]
    assert net.access([0, 1], None) is None


def test_uncommitted_node_competes_at_vigilance_zero():
    assert Falcon([2], rho=0).fit([[1, 0], [0, 1]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("channels", "message"),
    [
        (([[0, 1], [np.nan, 0]], [[1], [1]]), "Channel 0 contains nan in row 1"),
        (([[0, 1]], [[2]]), "Channel 1 contains 2.0"),
        (([[0, 1, 1]], [[1]]), r"Channel 0 has shape \(1, 3\)"),
        (([[0, 1]], [[1], [1]]), "equal rows"),
        (([[0, 1]],), "Expected 2 channels"),
    ],
)
def test_invalid_input_is_rejected_before_learning(channels, message):
    net = Falcon([2, 1])
    with pytest.raises(ValueError, match=message):
        net.fit(*channels)
    assert len(net) == 0


@pytest.mark.parametrize(
    "parameters", [{"alpha": 0}, {"rho": 1.1}, {"beta": [1, 1, 1]}, {"gamma": np.nan}]
)
def test_invalid_parameter_is_named_in_error(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        Falcon([2, 2], **parameters)
