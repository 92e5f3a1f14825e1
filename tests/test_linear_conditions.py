import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import tiercel

DECLARATIONS = "SENSE x NUMBER\nSENSE y NUMBER\nSENSE z NUMBER\nACTIONS 2\n"
POINTS = np.random.default_rng(0).normal(size=(3000, 3)).astype(np.float32)
X, Y, Z = POINTS.T


def fit_agent(observations, labels, action_space=None, **options):
    observation_space = Box(-np.inf, np.inf, observations.shape[1:])
    agent = tiercel.Agent(observation_space, action_space or Discrete(2), **options)
    agent.imitate(observations, labels)
    return agent


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("x + 2 * y > 1", X + 2 * Y > 1),
        ("x-2*y+.5*z<=-1e-1", X - 2 * Y + 0.5 * Z <= -0.1),
        ("-x - y >= 0 AND z < 0", (X + Y <= 0) & (Z < 0)),
        ("-1 < -2 * y + x <= 1", abs(X - 2 * Y) < 1),
        ("0.5 * z > 0.2 AND x - -1 * y > 0 AND y + x < 1", (Z > 0.4) & (abs(X + Y - 0.5) < 0.5)),
    ],
)
@pytest.mark.parametrize("prefix", ["", "PIN "])
def test_linear_condition_matches_numpy_after_save_and_compile(
    condition, expected, prefix, tmp_path
):
    agent = tiercel.compile_rules(f"{DECLARATIONS}{prefix}IF {condition} THEN 1\nOTHERWISE 0")
    agent.save(tmp_path / "npc")
    for candidate in (
        agent,
        tiercel.load(tmp_path / "npc"),
        tiercel.compile_rules(agent.rules_text()),
    ):
        assert candidate.act_batch(POINTS).tolist() == expected.tolist()
        assert list(map(candidate.act, POINTS[:50])) == expected[:50].tolist()
        assert [bool(candidate.explain(point)[0].conditions) for point in POINTS[:50]] == expected[
            :50
        ].tolist()


@given(st.lists(st.floats(2.0**-100, 2.0**100, width=32), min_size=2, max_size=2), st.booleans())
def test_weights_round_trip_through_rule_text(weights, is_negative):
    sign = "-" if is_negative else "+"
    condition = f"{weights[0]} * x {sign} {weights[1]} * z > 0"
    agent = tiercel.compile_rules(f"{DECLARATIONS}IF {condition} THEN 1\nOTHERWISE 0")
    candidate = tiercel.compile_rules(agent.rules_text())
    assert np.array_equal(
        candidate.get_rule_list().table.linear_weights, agent.get_rule_list().table.linear_weights
    )
    assert np.abs(candidate.get_rule_list().table.linear_weights).tolist() == [
        [weights[0], 0, weights[1]]
    ]


def test_linear_boundary_is_recovered_in_feature_units_among_noise_features():
    noise = np.random.default_rng(1).normal(size=(len(POINTS), 50))
    observations = np.hstack([noise, POINTS * [1e4, 1, 1e-3]])
    agent = fit_agent(observations, X - 0.5 * Z > 0.3)
    (weights,) = agent.get_rule_list().table.linear_weights
    assert np.flatnonzero(weights).tolist() == [50, 52]
    assert weights[52] / weights[50] == pytest.approx(-5e6, rel=0.02)
    assert len(agent) <= 6


def test_noisy_boundary_matches_logistic_regression():
    labels = X + Y + np.random.default_rng(1).logistic(0, 0.15, len(X)) > 0
    reference_labels = LogisticRegression().fit(POINTS, labels).predict(POINTS)
    assert np.mean(fit_agent(POINTS, labels).act_batch(POINTS) == reference_labels) > 0.98


def test_continuous_action_is_fitted_with_linear_conditions():
    steering = np.tanh(POINTS @ [[1], [-1], [0.5]])
    agent = fit_agent(POINTS[:2000], steering[:2000], Box(-1, 1))
    assert np.abs(agent.act_batch(POINTS[2000:]) - steering[2000:]).mean() < 0.03


@pytest.mark.parametrize(
    ("labels", "options"),
    [((X > 0) & (Y > 0), {}), ((X > 0.5) | (Y < 0) & (Z > 0), {}), (X > Y, {"max_terms": 1})],
)
def test_no_linear_conditions_if_boundary_is_axis_aligned_or_max_terms_is_one(labels, options):
    assert not fit_agent(POINTS, labels, **options).get_rule_list().table.linear_weights.size


def test_extreme_feature_values_do_not_overflow_weighted_sum():
    agent = tiercel.compile_rules(f"{DECLARATIONS}IF 9 * x - 2 * y > 0 THEN 1\nOTHERWISE 0")
    assert agent.act_batch([[3e38, 3e38, 0], [-3e38, 3e38, 0]]).tolist() == [1, 0]


@pytest.mark.parametrize("noise", [0, 0.1])
def test_piecewise_linear_boundary_is_fitted_with_few_rules(noise):
    generator = np.random.default_rng(0)
    states = generator.uniform(-1, 1, (8000, 4))
    is_positive = abs(states[:, 0] + 0.5 * states[:, 1]) > states[:, 2] + 0.3 * states[:, 3] + 0.5
    expected = is_positive.astype(int)
    noisy_labels = np.where(
        generator.random(8000) < noise, generator.integers(2, size=8000), expected
    )
    agent = tiercel.Agent(Box(-1, 1, (4,)), Discrete(2))
    agent.imitate(states[:4000], noisy_labels[:4000])
    assert np.mean(agent.act_batch(states[4000:]) == expected[4000:]) > 0.965
    assert len(agent) < 40


def test_action_pairs_with_same_boundary_share_one_weighted_sum():
    states = np.random.default_rng(0).random((10_000, 6)).round(3)
    actions = np.where(states[:, 0] > states[:, 1], 2, 0) + np.where(states[:, 2] > 0.5, 1, 0)
    agent = tiercel.Agent(Box(0, 1, (6,)), Discrete(4))
    agent.imitate(states, actions)
    assert len(agent) <= 12
