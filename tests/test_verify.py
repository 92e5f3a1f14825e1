"""`verify` and `diff` against `act`, on exhaustive grids and at the boundaries of rules."""

import itertools
import operator
import re

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from hypothesis import example, given, settings
from hypothesis import strategies as st
from rule_interpreter import (
    DECLARATIONS,
    DEFAULT_RULE,
    MOVES,
    _draw_condition,
    _is_true,
    create_episodes,
    draw_line,
    play_agent,
)

import tiercel

OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
FEWER_EXAMPLES = settings(max_examples=settings().max_examples // 3)
ACTION_NAMES = ["A", "B", "C"]

# A space that is small enough to enumerate.
SMALL_RANGES = {"w": (0, 1), "x": (0, 4), "y": (-2, 2), "z": (0, 2)}
SMALL_SPACE = Dict({name: Box(*bounds, (), np.int64) for name, bounds in SMALL_RANGES.items()})
SMALL_DECLARATIONS = tiercel.Agent(SMALL_SPACE, tiercel.NamedDiscrete(ACTION_NAMES)).rules_text()
SMALL_GRID = [
    {"x": x, "y": y, "z": z, "w": w}
    for x, y, z, w in itertools.product(range(5), range(-2, 3), range(3), range(2))
]

# Real numbers. The grid has each threshold and its two float32 neighbors.
REAL_DECLARATIONS = "SENSE x NUMBER\nSENSE y FROM -1 TO 1\nSENSE z NUMBER\nACTIONS ONE OF A, B, C"
THRESHOLDS = [-1, 0, 0.1, 0.3, 1]
REAL_VALUES = [
    float(np.nextafter(np.float32(value), np.float32(value + direction)))
    for value in THRESHOLDS
    for direction in (-1, 0, 1)
]
REAL_GRID = [
    dict(zip("xyz", values, strict=True))
    for values in itertools.product(REAL_VALUES, REAL_VALUES[1:-1], REAL_VALUES)
]


def create_premise(generator, names, thresholds):
    """Return the text of a conjunction, and a function of arrays that evaluates it."""
    comparisons = []
    for first in generator.permutation(len(names))[: generator.integers(1, 3)]:
        others = [index for index in range(len(names)) if index > first]
        terms = {names[first]: 1.0}
        for index in others[: generator.choice([0, 0, 1, 2])]:
            terms[names[index]] = float(generator.choice([1, -1, 0.1, -2, 3]))
        comparisons.append((terms, generator.choice(list(OPERATORS)), generator.choice(thresholds)))

    def evaluate(columns):
        is_true = True
        for terms, symbol, threshold in comparisons:
            products = (
                float(np.float32(terms[name])) * np.float64(columns[name])
                for name in columns
                if name in terms
            )
            is_true &= OPERATORS[symbol](np.float32(sum(products)), np.float32(threshold))
        return is_true

    texts = [
        f"{' + '.join(f'{weight} * {name}' for name, weight in terms.items())} {symbol} {threshold}"
        for terms, symbol, threshold in comparisons
    ]
    return " AND ".join(texts), evaluate


def create_lines(generator, names, thresholds):
    lines = []
    for _ in range(generator.integers(1, 8)):
        premise, (action, fallback) = (
            create_premise(generator, names, thresholds)[0],
            generator.choice(ACTION_NAMES, 2),
        )
        forms = [f"IF {premise} THEN {action}", f"IF {premise} THEN {action} ELSE {fallback}"]
        forms += [f"NEVER {action} IF {premise}", f"PIN IF {premise} THEN {action}"]
        lines.append(str(generator.choice(forms, p=[0.4, 0.15, 0.3, 0.15])))
    return lines


def compile_lines(declarations, lines):
    return tiercel.compile_rules("\n".join([declarations, *lines, "OTHERWISE A"]))


def select_space(is_small):
    """Return the declarations, feature names, thresholds and grid of one of the two spaces."""
    if is_small:
        names = list(SMALL_SPACE)
        return SMALL_DECLARATIONS, names, [-1, 0, 0.5, 1, 2, 3], convert_grid(SMALL_GRID, names)
    return REAL_DECLARATIONS, list("xyz"), THRESHOLDS, convert_grid(REAL_GRID, "xyz")


def convert_grid(grid, names):
    return np.float32([[obs[name] for name in names] for obs in grid])


@FEWER_EXAMPLES
@given(st.integers(0, 2**32), st.booleans())
@example(556, True)  # Sums of integers that only touch.
def test_verdicts_agree_with_exhaustive_search(seed, is_small):
    generator = np.random.default_rng(seed)
    declarations, names, thresholds, grid = select_space(is_small)
    agent = compile_lines(declarations, create_lines(generator, names, thresholds))
    for row in generator.integers(len(grid), size=generator.integers(3)):
        agent.add_feedback(grid[row], int(generator.integers(3)), int(generator.choice([-3, 3])))
    actions = agent.act_batch(grid)
    for _ in range(6):
        premise, evaluate = create_premise(generator, names, thresholds)
        action, is_negated = generator.integers(3), generator.random() < 0.6
        line = f"EXPECT {'NOT ' * is_negated}{ACTION_NAMES[action]} IF {premise}"
        [verdict] = tiercel.verify(agent, line).verdicts
        is_violated = evaluate(dict(zip(names, grid.T, strict=True)))
        is_violated &= (actions == action) == is_negated
        if is_small or is_violated.any():
            assert verdict.status == ("refuted" if is_violated.any() else "proved")
        if verdict.status == "refuted":
            obs = verdict.counterexample.observation
            assert evaluate(dict(zip(names, obs, strict=True)))
            assert (agent.act(obs) == action) == is_negated
            assert verdict.explanation.action == ACTION_NAMES[agent.act(obs)]
            assert -2 <= obs[names.index("y")] <= 2 if is_small else -1 <= obs[1] <= 1


def match_change(declarations, change, grid):
    """Return which states the printed conditions and exceptions select, by compiling them."""
    lines = [f"IF {' AND '.join(exception)} THEN A" for exception in change.exceptions]
    if change.conditions:
        lines += [f"IF {' AND '.join(change.conditions)} THEN B", "OTHERWISE A"]
    else:
        lines.append("OTHERWISE B")
    return tiercel.compile_rules("\n".join([declarations, *lines])).act_batch(grid) == 1


@FEWER_EXAMPLES
@given(st.integers(0, 2**32), st.booleans())
@example(65546, True)
def test_changes_partition_the_states_in_which_actions_differ(seed, is_small):
    generator = np.random.default_rng(seed)
    declarations, names, thresholds, grid = select_space(is_small)
    lines = create_lines(generator, names, thresholds)
    edited = [*lines[1:], *create_lines(generator, names, thresholds)[:2]]
    old = compile_lines(declarations, lines)
    new = compile_lines(declarations, generator.permutation(edited))
    old_actions, new_actions = old.act_batch(grid), new.act_batch(grid)
    result, counts = tiercel.diff(old, new), np.zeros(len(grid), int)
    for change in result.changes:
        expected = [ACTION_NAMES.index(one) for one in (change.old_action, change.new_action)]
        is_inside = match_change(
            declarations, change, np.vstack([change.example.observation, grid])
        )
        assert is_inside[0]
        assert [agent.act(change.example.observation) for agent in (old, new)] == expected
        assert (np.c_[old_actions, new_actions][is_inside[1:]] == expected).all()
        counts += is_inside[1:]
    assert not (is_small and result.undecided)
    assert (counts == (old_actions != new_actions)).all()
    assert not tiercel.diff(new, tiercel.compile_rules(new.rules_text()))


def compile_joint_lines(lines):
    """Return an agent for the lines that compile."""
    while True:
        try:
            return tiercel.compile_rules("\n".join([*lines, DEFAULT_RULE]) + DECLARATIONS)
        except ValueError as error:
            index = int(re.match(r"Line (\d+)", str(error))[1]) - 1
            lines = lines[:index] + lines[index + 1 :]


def act_on_example(agent, found):
    """Return aim and move. History is set directly, as it may be unreachable."""
    if found.is_first_step:
        agent.reset()
        action = agent.act(found.observation)
        return action["aim"], action["move"]
    encoder = agent.state_encoder
    columns = [*agent.features.columns, *encoder.history.columns]
    values = [found.values[column.name] for column in columns]
    numbers = [
        column.labels.index(value) if isinstance(value, str) else value
        for column, value in zip(columns, values, strict=True)
    ]
    state = encoder.encode_values(np.array([numbers], np.float32))[0]
    action = agent.actions.decode(agent.select_action(state, agent.actions.full_mask))
    return action["aim"], action["move"]


EPISODES = create_episodes(0)
OUTCOMES = {
    "move = Flee": lambda aim, move: move == 0,
    "NOT move = Patrol": lambda aim, move: move != 3,
    "move IN Hide, Patrol": lambda aim, move: move >= 2,
    "aim <= 1": lambda aim, move: aim <= 1,
    "-0.5 < aim < 2 AND move != Hide": lambda aim, move: -0.5 < aim < 2 and move != 2,
    "(aim = 0 OR move = Attack)": lambda aim, move: aim == 0 or move == 1,
}


@FEWER_EXAMPLES
@given(st.lists(draw_line(), max_size=4), _draw_condition(), st.sampled_from(list(OUTCOMES)))
def test_verdicts_with_missing_values_history_and_formulas(lines, condition, outcome):
    agent, is_expected = compile_joint_lines(lines), OUTCOMES[outcome]
    [verdict] = tiercel.verify(agent, f"EXPECT {outcome} IF {condition}").verdicts
    assert verdict.status != "undecided"
    if state := verdict.counterexample:
        assert not is_expected(*act_on_example(agent, state))
        assert not state.is_first_step or _is_true(condition, [state.values])
        return
    actions = iter(play_agent(agent, EPISODES).tolist())
    for episode in EPISODES:
        steps = []
        for obs, (aim, move) in zip(episode, actions, strict=False):
            steps.append(dict(obs))
            assert is_expected(aim, move) or not _is_true(condition, steps)
            steps[-1] |= {"aim": aim, "move": MOVES[int(move)]}


@FEWER_EXAMPLES
@given(st.lists(draw_line(), min_size=1, max_size=4))
def test_diff_with_missing_values_history_and_formulas(lines):
    old, new = compile_joint_lines(lines), compile_joint_lines(lines[:0:-1])
    result = tiercel.diff(old, new)
    for change in result.changes:
        first, second = (act_on_example(agent, change.example) for agent in (old, new))
        assert first[change.branch] != second[change.branch]
    if not result:
        np.testing.assert_array_equal(play_agent(old, EPISODES), play_agent(new, EPISODES))


def get_status(rules, expectation, actions="ONE OF A, B"):
    declarations = f"SENSE a NUMBER\nSENSE b NUMBER\nSENSE c NUMBER\nACTIONS {actions}\n"
    return tiercel.verify(tiercel.compile_rules(declarations + rules), expectation).verdicts[0]


@pytest.mark.parametrize(
    ("condition", "premise", "status"),
    [
        ("a < 0.1", "a <= 0.1", "refuted"),
        ("a <= 0.1", "a < 0.100000009", "proved"),  # No float32 is in between.
        ("a + b > 1", "a > 0.5 AND b >= 0.5", "refuted"),  # The sum rounds down to 1.
        ("a + b >= 1", "a >= 0.5 AND b >= 0.5", "proved"),
        ("a + b + c > 0", "a = 1e30 AND b = 1 AND c = -1e30", "refuted"),
        ("a < c", "a < b AND b < c", "proved"),
        ("a < c", "a <= b AND c > b", "proved"),
        ("a < c", "a <= b AND b <= c", "refuted"),
        ("a < 2", "a + b < 1 AND a - b < 1", "proved"),
        ("a + b + c < 3.1", "a + b < 2 AND b + c < 2 AND a + c < 2", "proved"),
        ("a + b + c < 2.99999", "a + b < 2 AND b + c < 2 AND a + c < 2", "refuted"),
        ("b + 1e-12 * a < 1", "b < 0", "refuted"),
        ("a > 5", "a + b = 1 AND b - c = 0.25 AND c > 2", "refuted"),
    ],
)
def test_rounding_at_thresholds_and_in_sums(condition, premise, status):
    verdict = get_status(f"IF {condition} THEN B\nOTHERWISE A", f"EXPECT B IF {premise}")
    assert verdict.status == status


def test_a_gap_below_the_solver_tolerance_is_not_proved():
    rules = "IF a + b > 1 AND a + 1.0000001 * b < 0 THEN B\nOTHERWISE A"
    assert get_status(rules, "EXPECT A").status != "proved"


@pytest.mark.parametrize(
    ("expectation", "status"),
    [
        ("EXPECT action = 0.3 IF a > 5", "proved"),
        ("EXPECT NOT action = 0.3 IF a > 5", "refuted"),
        ("EXPECT action < 0.3 IF a > 5", "refuted"),
        ("EXPECT -0.5 <= action <= 0.5 IF -1 <= a <= 1", "proved"),
        ("EXPECT -0.5 < action <= 0.5 IF -1 <= a <= 1", "refuted"),
        ("EXPECT action >= -1", "proved"),
        ("EXPECT action > -1", "refuted"),
        ("EXPECT action < 0.3 IF a + b < 0.5 AND a - b < 0.5", "proved"),
    ],
)
def test_bounds_on_formulas(expectation, status):
    rules = "IF a > 5 THEN action = 0.3\nOTHERWISE action = 0.5 * a"
    assert get_status(rules, expectation, "FROM -1 TO 1").status == status


def test_history_in_a_first_step_and_of_the_current_step():
    rules = "IF PREVIOUS(action) < 1 THEN action = 2\nOTHERWISE action = 1"
    verdict = get_status(rules, "EXPECT action = 1", "FROM 1 TO 2")
    assert verdict.counterexample.is_first_step
    rules = "IF STEPS_SINCE(a > 0) < 3 THEN B\nOTHERWISE A"
    assert get_status(rules, "EXPECT B IF a > 1").status == "proved"
    assert get_status(rules, "EXPECT B IF a >= 0").status == "refuted"


def test_a_mask_in_the_observation_applies():
    agent = tiercel.Agent(Dict(action_mask=MultiBinary(3), x=Discrete(2)), Discrete(3))
    agent.order("NEVER action = 1 IF x\nPIN IF NOT x THEN action = 2")
    for obs in itertools.product(range(2), repeat=4):
        names = [column.name for column in agent.features.columns]
        premise = " AND ".join(f"{name} = {value}" for name, value in zip(names, obs, strict=True))
        lines = "\n".join(f"EXPECT {action} IF {premise}" for action in range(3))
        statuses = [verdict.status for verdict in tiercel.verify(agent, lines).verdicts]
        assert statuses.count("proved") == 1 and statuses[agent.act(np.array(obs))] == "proved"


def create_pigeonhole_text(hole_count):
    """Return rules that select B in every state, which takes exponential time to prove."""
    pigeons, holes = range(hole_count + 1), range(hole_count)
    lines = [f"SENSE p{pigeon}_{hole} FLAG" for pigeon in pigeons for hole in holes]
    lines += [
        f"IF {' AND '.join(f'NOT p{one}_{hole}' for hole in holes)} THEN B" for one in pigeons
    ]
    for hole, (first, second) in itertools.product(holes, itertools.combinations(pigeons, 2)):
        lines.append(f"IF p{first}_{hole} AND p{second}_{hole} THEN B")
    return "\n".join([*lines, "OTHERWISE A", "ACTIONS ONE OF A, B"])


def test_past_the_work_limit_results_are_undecided_and_fail(invoke, tmp_path):
    assert tiercel.verify(tiercel.compile_rules(create_pigeonhole_text(4)), "EXPECT B")
    agent = tiercel.compile_rules(create_pigeonhole_text(12))
    agent.save("hard")
    agent.order("PIN OTHERWISE B")
    agent.save("pinned")
    (tmp_path / "spec").write_text("EXPECT B\nEXPECT B IF p0_0 AND p1_0")
    output = invoke("verify", "hard", "spec", "--effort", 0.005, fails=True)
    assert "1 undecided, 1 proved." in output and "work limit" in output
    assert "undecided" in invoke("diff", "hard", "pinned", "--effort", 0.005, fails=True)


@pytest.mark.parametrize(
    ("specification", "message"),
    [
        ("# nothing", "0 expectations"),
        ("EXPECT move = Flee\nIF armed THEN move = Flee", "Line 2: Expected EXPECT"),
        ("SENSE x FLAG", "Line 1: Expected EXPECT"),
        ("EXPECT move = Fly", "no value 'Fly'"),
        ("EXPECT mov = Flee", "no action 'mov'. Did you mean 'move'"),
        ("EXPECT aim > 0 IF helth < 1", "Did you mean 'health'"),
        ("EXPECT 2 * aim > 0", "Compare each action with a number"),
        ("EXPECT NOT aim > 0 AND move = Flee", "ambiguous"),
    ],
)
def test_invalid_specifications_name_the_cause(specification, message):
    with pytest.raises(ValueError, match=message):
        tiercel.verify(compile_joint_lines([]), specification)


def test_other_policies_are_refused():
    spaces = Box(0, 1, (2,)), Discrete(2)
    network = tiercel.Agent(*spaces, policy="network")
    with pytest.raises(ValueError, match=r"verify needs rules.* a network"):
        tiercel.verify(network, "EXPECT 0")
    with pytest.raises(ValueError, match=r"diff needs rules.* a network"):
        tiercel.diff(tiercel.Agent(*spaces), network)
    with pytest.raises(ValueError, match="ordered list of rules"):
        tiercel.verify(tiercel.Agent(*spaces, strategy="ql"), "EXPECT 0")
