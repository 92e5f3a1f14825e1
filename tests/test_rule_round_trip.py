"""`compile_rules(agent.rules_text())` selects the same actions as agent."""

import itertools

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st

import tiercel
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.vectors import VectorEncoder
from tiercel.induction.dataset import Dataset
from tiercel.induction.oblique import InductionLimits, induce_rules
from tiercel.induction.rule_table import build_rule_table
from tiercel.policy.rule_list import RuleList
from tiercel.rules.formatter import format_rule

# Includes names that resemble numbers, keywords and each other.
NAMES = ["wolf", "Wolf", "black knight", "2", "0", "-1", "else", "true", "inf", "inf.x", "Inf[0]"]
OPERATORS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
LABEL_LISTS = st.lists(st.sampled_from(NAMES), min_size=2, max_size=5, unique=True)


def create_all_masks(action_count):
    return np.array(list(itertools.product([False, True], repeat=action_count))[1:])


def join_names(names):
    return ", ".join(f'"{name}"' for name in names)


@st.composite
def draw_range_condition(draw, labels):
    """Return a satisfiable range condition on the feature kind, and whether each label matches."""
    indices = np.arange(len(labels))
    member = draw(st.sampled_from(indices.tolist()))
    bounds = st.integers(-2, 2 * len(labels)).map(lambda number: number / 2)
    comparisons = st.tuples(st.sampled_from(list(OPERATORS)), bounds)
    operator, bound = draw(comparisons.filter(lambda pair: OPERATORS[pair[0]](member, pair[1])))
    is_match = OPERATORS[operator](indices, bound)
    use_label = bound in range(len(labels)) and draw(st.booleans())
    condition = f"kind {operator} {join_names([labels[int(bound)]]) if use_label else bound}"
    if draw(st.booleans()):
        lower = draw(st.integers(-1, member))
        return f"{lower} <= {condition}", is_match & (lower <= indices)
    return condition, is_match


@given(LABEL_LISTS, LABEL_LISTS, st.data())
def test_label_ranges_and_fallbacks_round_trip_under_all_masks(labels, action_names, data):
    rankings = st.lists(st.integers(0, len(action_names) - 1), min_size=1, max_size=4)
    conditions = data.draw(st.lists(draw_range_condition(labels), max_size=4))
    premises = [(f"IF {condition} THEN", is_match) for condition, is_match in conditions]
    lines = [
        f"SENSE kind ONE OF {join_names(labels)}",
        f"ACTIONS ONE OF {join_names(action_names)}",
    ]
    rules = []
    for premise, is_match in [*premises, ("OTHERWISE", np.ones(len(labels), bool))]:
        ranking = data.draw(rankings)
        action, *fallbacks = (action_names[index] for index in ranking)
        suffix = f" ELSE {join_names(fallbacks)}" if fallbacks else ""
        lines.append(f'{premise} "{action}"{suffix}')
        rules.append((is_match, ranking))
    agent = tiercel.compile_rules("\n".join(lines))
    compiled = tiercel.compile_rules(agent.rules_text())

    assert compiled.rules_text() == agent.rules_text()
    for label, mask in itertools.product(range(len(labels)), create_all_masks(len(action_names))):
        action = agent.act([label], mask)
        assert compiled.act([label], mask) == action
        ranking = next(ranking for is_match, ranking in rules if is_match[label])
        if allowed_actions := [index for index in ranking if mask[index]]:
            assert action == allowed_actions[0]


@given(LABEL_LISTS, st.integers(0, 2**32))
def test_induced_rules_on_labeled_features_round_trip(labels, seed):
    generator = np.random.default_rng(seed)
    space = Dict(kind=tiercel.NamedDiscrete(labels), health=Box(0, 9))
    grid = itertools.product(range(len(labels)), range(6))
    observations = [{"kind": kind, "health": health} for kind, health in grid]
    agent = tiercel.Agent(space, tiercel.NamedDiscrete(labels))
    agent.imitate(observations, generator.integers(len(labels), size=len(observations)))
    agent.correct(observations[0], 1)
    compiled = tiercel.compile_rules(agent.rules_text())
    assert compiled.act_batch(observations).tolist() == agent.act_batch(observations).tolist()


@given(st.integers(0, 2**32))
def test_induced_fallbacks_round_trip_under_all_masks(seed):
    generator, action_count = np.random.default_rng(seed), 4
    features = VectorEncoder(Box(-np.inf, np.inf, (2,)), "observation", "obs").columns
    actions = ActionEncoder(Discrete(action_count))
    states = generator.random((30, 2), np.float32)
    gains = generator.integers(3, size=(30, action_count)).astype(np.float32)  # Includes ties.
    dataset = Dataset(states, gains, np.ones(len(states)), is_continuous=False)
    rules, linear_weights = induce_rules(dataset, InductionLimits(features, 16, 1), 0.01)
    all_masked = np.zeros(gains.shape, bool)  # Gives every rule fallbacks.
    table = build_rule_table(0, actions, rules, linear_weights, dataset, gains, all_masked)
    rule_list = RuleList([table], actions)
    lines = [str(format_rule(rule, features, actions)) for rule in rule_list.box_rules]
    compiled = tiercel.compile_rules("\n".join(["SENSES 2", f"ACTIONS {action_count}", *lines]))
    for mask in create_all_masks(action_count):
        masks = np.tile(mask, (len(states), 1))
        expected = rule_list.select_actions(states, masks)[:, 0]
        assert compiled.act_batch(states, masks).tolist() == expected.tolist()
