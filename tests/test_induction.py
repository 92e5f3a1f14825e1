import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from hypothesis import given
from hypothesis import seed as set_seed
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier

from tiercel import Agent, compile_rules, read_recording
from tiercel.induction import decision_tree
from tiercel.induction.augmentation import jitter_states


def fit_agent(observation_space, action_space, observations, labels, **options):
    agent = Agent(observation_space, action_space, **options)
    agent.imitate(observations, labels)
    return agent


@given(st.integers(0, 2**32))
def test_purity_gain_matches_scikit_learn(seed):
    generator = np.random.default_rng(seed)
    states = generator.integers(9, size=(60, 4)).astype(np.float32)
    labels, weights = generator.integers(3, size=60), generator.random(60)
    targets = decision_tree.Targets(labels, np.zeros(60), weights)
    root = decision_tree.grow_tree(states, np.full(4, decision_tree.CONTINUOUS), targets, 2, 0.0)[0]
    reference = DecisionTreeClassifier(max_depth=1).fit(states, labels, weights).tree_
    impurity = reference.impurity * reference.weighted_n_node_samples
    assert root["purity_gain"] == pytest.approx(impurity[0] - impurity[1:].sum())


@given(st.integers(0, 2**32), st.integers(1, 39), st.sampled_from([1e-20, 1, 1e20]))
def test_small_dataset_is_fitted_exactly_at_any_scale(seed, sample_count, scale):
    generator = np.random.default_rng(seed)
    observations, labels = (
        generator.normal(0, scale, (sample_count, 3)),
        generator.integers(4, size=sample_count),
    )
    agent = fit_agent(Box(-np.inf, np.inf, (3,)), Discrete(4), observations, labels)
    assert agent.act_batch(observations).tolist() == labels.tolist()
    assert sum(rule.support for rule in agent.rules()) == sample_count


def test_lookup_table_and_parity_are_fitted_exactly():
    labels = np.random.default_rng(0).integers(4, size=200)
    assert (
        fit_agent(Discrete(200), Discrete(4), range(200), labels).act_batch(range(200)) == labels
    ).all()
    bits = np.indices([2] * 5).reshape(5, -1).T.repeat(3, axis=0)
    agent = fit_agent(MultiDiscrete([2] * 5), Discrete(2), bits, bits.sum(axis=1) % 2)
    assert (agent.act_batch(bits) == bits.sum(axis=1) % 2).all()


def test_hunter_is_recovered_from_noisy_labels_with_few_rules(
    hunter_demonstrations, held_out_hunter_demonstrations
):
    generator, samples = np.random.default_rng(0), hunter_demonstrations
    labels = np.where(
        generator.random(8000) < 0.1, generator.integers(8, size=8000), samples.actions
    )
    agent = fit_agent(samples.observation_space, samples.action_space, samples.observations, labels)
    assert (
        np.mean(
            agent.act_batch(held_out_hunter_demonstrations.observations)
            == held_out_hunter_demonstrations.actions
        )
        >= 0.99
    )
    assert len(agent) <= 20


def test_rules_use_only_relevant_features():
    observations = np.random.default_rng(0).normal(size=(2000, 200))
    agent = fit_agent(
        Box(-9, 9, (200,)), Discrete(2), observations, (observations[:, [7, 150]] > 0).all(axis=1)
    )
    assert {condition.split()[0] for rule in agent.rules() for condition in rule.conditions} == {
        "obs[7]",
        "obs[150]",
    }
    assert len(agent) <= 5


def test_oblique_boundary_generalizes_beyond_narrow_demonstrations():
    generator = np.random.default_rng(0)

    def sample_near_boundary(width):
        independent = generator.normal(size=(4000, 2))
        offsets = generator.uniform(-width, width, 4000)
        return np.column_stack([independent, independent.sum(axis=1) + offsets]), offsets > 0

    (states, labels), (test_states, test_labels) = (
        sample_near_boundary(0.2),
        sample_near_boundary(1.0),
    )
    agreement = np.mean(
        fit_agent(Box(-99, 99, (3,)), Discrete(2), states, labels).act_batch(test_states)
        == test_labels
    )
    reference_agreement = (
        DecisionTreeClassifier(random_state=0).fit(states, labels).score(test_states, test_labels)
    )
    assert 1 - agreement < 0.8 * (1 - reference_agreement)


@given(st.integers(0, 2**32), st.sampled_from([1e-30, 1, 3e38]))
def test_jitter_changes_only_selected_features_and_stays_in_range(seed, scale):
    generator = np.random.default_rng(seed)
    states = generator.uniform(-scale, scale, (50, 2)).astype(np.float32)
    jittered = jitter_states(states, np.array([True, False]), 0.5, generator)
    assert (jittered != states).any(axis=0).tolist() == [True, False]
    assert ((states.min(axis=0) <= jittered) & (jittered <= states.max(axis=0))).all()


def test_continuous_actions_are_fitted_between_levels():
    x = np.linspace(-1, 1, 500)[:, None]
    agent = fit_agent(Box(-1, 1), Box(-2, 2), x, 2 * x**3)
    assert np.abs(agent.act_batch(x) - 2 * x**3).max() < 0.11


def test_rule_count_is_linear_in_branch_count():
    observations = np.random.default_rng(0).integers(10, size=(300, 12))
    agent = fit_agent(
        MultiDiscrete([10] * 12), MultiDiscrete([10] * 12), observations, observations
    )
    assert len(agent) == 120
    assert agent.act(np.arange(12) % 10).tolist() == (np.arange(12) % 10).tolist()


def test_demonstrations_accumulate_and_majority_action_wins():
    agent = fit_agent(Box(0, 100), Discrete(3), [10, 90], [0, 1])
    agent.imitate([1e6, 10, 10], [2, 1, 1])
    assert agent.act_batch([10, 90, 1e6]).tolist() == [1, 1, 2]


def test_rule_count_respects_max_rules():
    x = np.random.default_rng(0).normal(size=(3000, 2))
    agent = fit_agent(Box(-9, 9, (2,)), Discrete(2), x, np.hypot(*x.T) > 1, max_rules=10)
    assert len(agent) <= 10
    assert np.mean(agent.act_batch(x) == (np.hypot(*x.T) > 1)) > 0.98


@pytest.mark.parametrize(("name", "min_accuracy"), [("Hallway", 0.76), ("Pyramid", 0.84)])
def test_held_out_accuracy_on_unity_recordings(recordings_directory, name, min_accuracy):
    # min_accuracy applies to same-record pairing. It checks induction, not the quality of play.
    recording = read_recording(recordings_directory / f"Expert{name}.demo", pairing="same")
    split_index, states, labels = (
        int(0.8 * len(recording)),
        recording.observations,
        recording.actions,
    )
    agent = fit_agent(
        recording.observation_space,
        recording.action_space,
        states[:split_index],
        labels[:split_index],
    )
    assert np.mean(agent.act_batch(states[split_index:]) == labels[split_index:]) >= min_accuracy


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 0, 1, 1], {"<= 0", "> 0"}),
        ([0, 24, 25, 100], {"<= 24", "> 24"}),
        ([0, 25, 26, 100], {"<= 25", "> 25"}),
        ([0, 29, 30, 100], {"< 30", ">= 30"}),
        ([0, 0, 100, 100], {"<= 50", "> 50"}),
        ([0, 0.2981, 0.3042, 1], {"<= 0.3", "> 0.3"}),
        ([-1, -0.0003, 0.0019, 1], {"<= 0", "> 0"}),
    ],
)
def test_threshold_has_fewest_digits(values, expected):
    conditions = set()
    # The rule is for the smaller side of the split.
    for extra_value, extra_label in ((values[0], 0), (values[-1], 1)):
        labels = [0, 0, 1, 1, extra_label]
        agent = fit_agent(Box(-100, 100), Discrete(2), [*values, extra_value], labels)
        conditions.add(agent.rules()[0].conditions[0].removeprefix("obs "))
    assert conditions == expected


@set_seed(0)
@given(
    st.lists(
        st.floats(allow_nan=False, allow_infinity=False, width=32),
        min_size=2,
        max_size=2,
        unique=True,
    )
)
def test_threshold_separates_any_two_values(values):
    states = np.sort(np.float32(values))[:, None]
    targets = decision_tree.Targets(np.arange(2), np.zeros(2), np.ones(2))
    root = decision_tree.grow_tree(states, np.full(1, decision_tree.CONTINUOUS), targets, 2, 0.0)[0]
    assert states[0, 0] <= root["high"] < states[1, 0]


def test_jitter_keeps_integer_features_on_integers():
    generator = np.random.default_rng(0)
    states = np.float32([generator.integers(100, size=50), generator.random(50)]).T
    jittered = jitter_states(states, np.array([True, True]), 0.5, generator)
    assert (jittered != states).any(axis=0).all()
    assert (jittered % 1 == 0).all(axis=0).tolist() == [True, False]


def compute_aim(states):
    return states[:, :1] + 0.15 * states[:, 1:2]


def format_rules(agent):
    return [str(rule).partition("#")[0].strip() for rule in agent.rules()]


@pytest.mark.parametrize(("bound", "noise"), [(9, 0), (0.8, 0), (9, 0.1), (0.8, 0.05)])
def test_linear_teacher_becomes_one_sparse_formula(bound, noise):
    generator = np.random.default_rng(0)
    states = generator.uniform(-1, 1, (2000, 6)) * [1, 4, 1, 9, 1, 1]
    aims = (compute_aim(states) + generator.normal(0, noise, (2000, 1))).clip(-bound, bound)
    agent = fit_agent(Box(-9, 9, (6,)), Box(-bound, bound), states, aims)
    assert format_rules(agent) == ["OTHERWISE action = obs[0] + 0.15 * obs[1]"]


@pytest.mark.parametrize("noise", [0, 0.05])
def test_continuous_branches_share_one_rule_for_each_arm(noise):
    generator = np.random.default_rng(0)
    states = generator.uniform(-1, 1, (2000, 5))
    arms = np.hstack([compute_aim(states), 0.5 * states[:, 3:4]]), [-0.5, 0.3]
    actions = np.where(states[:, 2:3] > 0.2, *arms)
    noisy_actions = actions + generator.normal(0, noise, actions.shape)
    agent = fit_agent(Box(-1, 1, (5,)), Box(-2, 2, (2,)), states, noisy_actions)
    assert len(agent) == 2
    assert np.abs(agent.act_batch(states) - actions).mean() < 0.003


def test_coefficient_has_more_digits_only_without_noise():
    generator = np.random.default_rng(0)
    states = generator.uniform(-1, 1, (500, 1))
    for noise, expected in ((0, "0.121"), (0.05, "0.12")):
        actions = 0.121 * states + generator.normal(0, noise, states.shape)
        agent = fit_agent(Box(-1, 1), Box(-1, 1), states, actions)
        assert format_rules(agent) == [f"OTHERWISE action = {expected} * obs"]


def test_max_terms_of_one_disables_formulas():
    states = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    agent = fit_agent(Box(-1, 1, (2,)), Box(-2, 2), states, compute_aim(states), max_terms=1)
    assert not any("obs" in rule.rpartition("action")[2] for rule in format_rules(agent))


def test_continuous_lookup_table_is_fitted():
    states = np.arange(60).repeat(8)[np.random.default_rng(0).permutation(480)]
    actions = np.random.default_rng(0).uniform(-1, 1, (60, 1))[states]
    agent = fit_agent(Discrete(60), Box(-1, 1), states, actions)
    assert np.abs(agent.act_batch(states) - actions).max() < 0.03


SIGN_RULES = "SENSE x FROM -1 TO 1\nSENSE y FROM -1 TO 1\nACTIONS 3\nIF x > 0 THEN 1\nOTHERWISE 0"
POINTS = np.random.default_rng(1).uniform(-1, 1, (1000, 2))


def test_distant_clusters_change_only_their_neighborhoods():
    agent = compile_rules(SIGN_RULES)
    old_rules, cluster = format_rules(agent), np.random.default_rng(0).uniform(0.7, 1, (30, 2))
    agent.imitate([*cluster, *-cluster], [2] * 60)
    assert (agent.act_batch([*cluster, *-cluster]) == 2).all()
    distant = POINTS[np.abs(POINTS).min(axis=1) < 0.5]
    assert (agent.act_batch(distant) == (distant[:, 0] > 0)).all()
    assert format_rules(agent)[2:] == old_rules


def test_repeated_corrections_keep_earlier_ones():
    agent, states = compile_rules(SIGN_RULES), [[0.5, 0.5], [-0.5, 0.5], [0.55, 0.5], [-0.5, 0.5]]
    for state, action in zip(states, [2, 2, 0, 1], strict=True):
        agent.imitate([state], [action])
    assert agent.act_batch(states).tolist() == [2, 1, 0, 1]
    assert len(agent) <= 5


def test_correction_keeps_formulas():
    agent = fit_agent(Box(-1, 1, (2,)), Box(-2, 2, (2,)), POINTS, POINTS * [0.5, 2])
    agent = compile_rules(agent.rules_text())
    old_rules = format_rules(agent)
    agent.imitate([[0.5, 0.5]], [[-1.23, 0.4]])
    assert agent.act([0.5, 0.5]) == pytest.approx([-1.23, 0.4], abs=0.01)
    assert format_rules(compile_rules(agent.rules_text()))[1:] == old_rules


def test_covering_examples_replace_policy():
    agent = compile_rules(SIGN_RULES)
    for states in np.split(POINTS, 4):
        agent.imitate(states, 2 * (states[:, 1] > 0))
        assert len(agent) == 2
    assert (agent.act_batch(POINTS) == 2 * (POINTS[:, 1] > 0)).mean() > 0.99


def test_repeated_examples_in_one_region_do_not_accumulate_rules():
    agent = compile_rules(SIGN_RULES)
    for states in np.split(POINTS * 0.4, 20):
        agent.imitate(states, 2 * (states[:, 1] > 0.123))
    assert len(agent) <= 8


@pytest.mark.parametrize("options", [{"max_rules": 4}, {"policy": "network"}])
def test_refit_follows_examples_and_keeps_distant_decisions(options):
    agent = fit_agent(Box(-1, 1, (2,)), Discrete(3), POINTS, POINTS[:, 0] > 0, **options)
    agent.set_policy(agent._learner.policy)
    states = [[0.9, 0.9], [0.9, 0.5], [0.5, 0.9]]
    for state in states:
        agent.imitate([state], [2])
    assert (agent.act_batch(states) == 2).all()
    distant = POINTS[POINTS.min(axis=1) < 0]
    assert (agent.act_batch(distant) == (distant[:, 0] > 0)).mean() > 0.95
    assert len(agent) <= 4
