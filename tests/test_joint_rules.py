"""Formulas, comparisons of features and rules that set several branches, as text."""

import operator
import re

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from hypothesis import given, seed
from hypothesis import strategies as st

import tiercel

NAMES = ["x", "y", "z"]
MOVES = ["Left", "Stay", "Right"]
OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
}
# Multiples of 1/4, so that the reference is exact and compared features are often equal.
NUMBERS = st.integers(-8, 8).map(lambda number: number / 4)
STATES = np.random.default_rng(0).integers(-4, 5, (40, 3)) / 4
FEATURES = tiercel.NamedBox(NAMES)
ACTIONS = Dict(aim=Box(-2, 2), move=tiercel.NamedDiscrete(MOVES), throttle=Box(-2, 2))
DEFAULT_RULE = "OTHERWISE aim = 0 AND move = Stay AND throttle = 0"
LABELED_DECLARATIONS = """
SENSE wolf NUMBER
SENSE kind ONE OF bear, wolf
SENSE armed FLAG
SENSE true NUMBER
"""


def compile_text(text, features=FEATURES, actions=ACTIONS):
    spaces = tiercel.Agent(features, actions).rules_text().split("\n\n")[-1]
    return tiercel.compile_rules(f"{spaces}\n{text}")


def get_statements(agent):
    return [rule.statement for rule in agent.rules()]


def flatten_action(action):
    return {name: np.asarray(value).item() for name, value in action.items()}


@st.composite
def draw_condition(draw):
    """Return the text of a comparison of two features, and a function that evaluates it."""
    left, right, _ = draw(st.permutations(range(3)))
    symbol, offset = draw(st.sampled_from(list(OPERATORS))), draw(NUMBERS)
    text = f"{NAMES[left]} {symbol} {NAMES[right]}{offset:+}"
    return text, lambda state: OPERATORS[symbol](state[left], state[right] + offset)


@st.composite
def draw_assignment(draw, name, is_pin):
    """Return the text of an assignment to the branch name, and a function that evaluates it."""
    if name == "move":
        moves = draw(st.lists(st.sampled_from(MOVES), min_size=1, max_size=2 - is_pin, unique=True))
        return f"move = {' ELSE '.join(moves)}", lambda _: MOVES.index(moves[0])
    weights, intercept = draw(st.dictionaries(st.integers(0, 2), NUMBERS)), draw(NUMBERS)
    terms = "".join(f" + {weight} * {NAMES[index]}" for index, weight in weights.items() if weight)

    def compute_action(state):
        total = intercept + sum(weight * state[index] for index, weight in weights.items())
        return min(max(total, -2), 2)

    return f"{name} = {intercept}{terms}", compute_action


@st.composite
def draw_line(draw, is_default=False):
    """Return the text of a rule, whether it is a pin, its condition and its action functions."""
    names, is_pin, premise, condition = list(ACTIONS), False, "OTHERWISE", lambda _: True
    if not is_default:
        names = draw(st.lists(st.sampled_from(names), min_size=1, unique=True))
        is_pin, (text, condition) = draw(st.booleans()), draw(draw_condition())
        premise = f"{'PIN ' * is_pin}IF {text} THEN"
    assignments = {name: draw(draw_assignment(name, is_pin)) for name in names}
    consequent = " AND ".join(text for text, _ in assignments.values())
    functions = {name: function for name, (_, function) in assignments.items()}
    return f"{premise} {consequent}", is_pin, condition, functions


@seed(0)
@given(st.lists(draw_line(), max_size=5), draw_line(is_default=True))
def test_rule_text_matches_reference_evaluator_and_is_a_fixed_point(lines, default_line):
    lines = [*lines, default_line]
    agent = compile_text("\n".join(text for text, *_ in lines))
    compiled = tiercel.compile_rules(agent.rules_text())
    assert compiled.rules_text() == agent.rules_text()
    learned_count = sum(rule.kind == "learned" for rule in agent.rules())
    assert learned_count == len(agent.get_rule_list()) == sum(not line[1] for line in lines)
    assert len(agent) == len(agent.rules())
    for state, batch_action in zip(STATES, compiled.act_batch(STATES), strict=True):
        expected = {}
        for _, _, condition, functions in sorted(lines, key=lambda line: not line[1]):
            if condition(state):
                expected = {name: compute(state) for name, compute in functions.items()} | expected
        assert flatten_action(agent.act(state)) == flatten_action(batch_action) == expected


@seed(0)
@given(st.lists(st.floats(2.0**-100, 2.0**100, width=32), min_size=3, max_size=3))
def test_formula_numbers_round_trip_exactly(numbers):
    first, second, intercept = numbers
    text = f"OTHERWISE -{first} * x + {second} * z - {intercept}"
    compiled = tiercel.compile_rules(compile_text(text, actions=Box(-1, 1)).rules_text())
    assert compiled.get_rule_list().box_rules[0].formula == (((0, -first), (2, second)), -intercept)


@pytest.mark.parametrize("value", [0, 1e-45, -0.1, 1, 3e38])
@pytest.mark.parametrize("symbol", OPERATORS)
def test_comparison_of_features_is_exact(symbol, value):
    agent = compile_text(f"IF x {symbol} y THEN move = Left\n{DEFAULT_RULE}")
    value = np.float32(value)
    for other in (value, -value, np.nextafter(value, np.inf), np.nextafter(value, -np.inf)):
        assert (agent.act([value, other, 0])["move"] == 0) == OPERATORS[symbol](value, other)


@pytest.mark.parametrize(
    "line",
    [
        "IF x < y THEN aim = x + 0.15 * y - 2",
        "IF z >= x + 0.1 THEN aim = -x AND move = Left ELSE Right, Stay AND throttle = 0.5",
        "IF x = y - 3 THEN aim = -0.3 * z + 1e-05",
        "IF -1 < x - y <= 1 THEN move = Left",
        "PIN IF x > 0.3 THEN move = Left AND aim = y",
        "PIN OTHERWISE aim = y AND throttle = 1",
    ],
)
def test_canonical_line_is_printed_unchanged_after_load(line, tmp_path):
    compile_text(f"{line}\n{DEFAULT_RULE}").save(tmp_path / "npc")
    assert get_statements(tiercel.load(tmp_path / "npc")) == [line, DEFAULT_RULE]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("kind = wolf", "kind = wolf"),
        ("armed = true", "armed"),
        ("kind - wolf < 0", "kind - wolf < 0"),
        ('armed < "true"', "armed - true < 0"),
        ("0 < wolf < 1 + 2 * armed", "wolf > 0 AND wolf - 2 * armed < 1"),
    ],
)
def test_labels_and_booleans_take_precedence_over_feature_names(condition, expected):
    text = f"{LABELED_DECLARATIONS}ACTIONS ONE OF armed, b\nIF {condition} THEN armed\nOTHERWISE b"
    assert get_statements(tiercel.compile_rules(text))[0] == f"IF {expected} THEN armed"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("OTHERWISE move = wolf", "move is discrete and cannot have a formula"),
        ("OTHERWISE move = 2 * wolf", "move is discrete and cannot have a formula"),
        ("OTHERWISE move = -wolf", "move is discrete and cannot have a formula"),
        ("OTHERWISE aim = 2 * kind", "kind has labels and cannot be in a formula"),
        ("NEVER aim = wolf IF armed", "aim is continuous and cannot be banned"),
        ("OTHERWISE aim = wolf * 2", "weight before its feature"),
        ("OTHERWISE aim = wolf + 1 + 2", "2 constants"),
        ("OTHERWISE aim = wolf + 1e39", "outside the float32 range"),
        ("OTHERWISE aim = wolf +", "Expected a number"),
        ("IF wolf < THEN aim = 0", "Expected a number"),
        ("IF wolf < kind THEN aim = 0", "kind has labels"),
        ("IF wolf < wolf + 1 THEN aim = 0", "wolf is on both sides"),
    ],
)
def test_invalid_line_is_rejected(line, message):
    features = tiercel.compile_rules(f"{LABELED_DECLARATIONS}ACTIONS 2").observation_space
    with pytest.raises(ValueError, match=re.escape(message)):
        compile_text(line, features)


def test_explanation_has_computed_action_and_whole_rules():
    line = "IF x < y THEN aim = x + 0.5 * y AND move = Left"
    agent = compile_text(f"{line}\n{DEFAULT_RULE}\nPIN IF z > 0 THEN throttle = 2 * z")
    explanation = agent.explain([0.25, 1, 0.5])
    assert explanation.action == "aim = 0.75 AND move = Left AND throttle = 1"
    assert [rule.statement for rule in explanation] == ["PIN IF z > 0 THEN throttle = 2 * z", line]
    assert [rule.statement for rule in explanation.runners_up] == [DEFAULT_RULE]


def test_alignment_remaps_formulas_and_splits_joint_rules():
    def create_features(names, labels):
        return tiercel.NamedBox(names, labels={"kind": labels})

    line = "IF kind <= b THEN aim = x - 2 * y AND move = Left"
    features = create_features(["x", "y", "kind"], ["a", "b", "c"])
    agent = compile_text(f"PIN {line}\n{line}\n{DEFAULT_RULE}", features)
    env = gymnasium.Env()
    env.observation_space = create_features(["kind", "y", "x"], ["a", "c", "b"])
    env.action_space = ACTIONS
    aligned, line = agent.align(env), line.replace("<= b", "!= c")
    assert get_statements(aligned) == [f"PIN {line}", line, DEFAULT_RULE]
    assert len(aligned.get_rule_list()) == 3


def test_summary_keeps_formula_that_is_within_the_limit():
    agent = compile_text("OTHERWISE x + 0.15 * y", actions=Box(-2, 2))
    summary, agreement = tiercel.summarise(agent, 2)
    assert (get_statements(summary), agreement) == (get_statements(agent), 1)


def test_correction_is_local_in_the_features_of_a_formula():
    agent = compile_text("IF z > 0 THEN x\nOTHERWISE 0", actions=Box(-2, 2))
    agent.correct([0, 0, 1], [2])
    assert agent.act_batch([[0, 0, 1], [-1, 0, 1]]).tolist() == [[2], [-1]]
