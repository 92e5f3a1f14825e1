"""Missing values, label sets and history in rule text."""

import math

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import example, given, reject
from hypothesis import strategies as st
from rule_interpreter import (
    ACTIONS,
    DECLARATIONS,
    DEFAULT_RULE,
    FEATURES,
    LABELS,
    MOVES,
    create_episodes,
    draw_line,
    flatten_observation,
    play_agent,
    play_text,
)

import tiercel
from tiercel.policy.box_rule import BoxRule, LinearCondition

EPISODES = create_episodes(seed=0)


def compile_lines(*lines):
    return tiercel.compile_rules("\n".join([*lines, DEFAULT_RULE, DECLARATIONS]))


def get_statements(agent):
    return [rule.statement for rule in agent.rules()]


def create_env(observation_space, action_space):
    env = gymnasium.Env()
    env.observation_space, env.action_space = observation_space, action_space
    return env


def compile_satisfiable(lines):
    try:
        return compile_lines(*lines)
    except ValueError as error:
        if "satisfies all conditions" not in str(error):
            raise
        reject()


def assert_text_is_faithful(agent):
    text, expected = agent.rules_text(), play_agent(agent, EPISODES)
    np.testing.assert_allclose(play_text(text, EPISODES), expected, atol=1e-4)
    compiled = tiercel.compile_rules(text)
    np.testing.assert_allclose(play_agent(compiled, EPISODES), expected, atol=1e-4)
    assert len(agent) == len(agent.rules())


@given(st.lists(draw_line(), min_size=1, max_size=4))
def test_written_rules_and_their_printed_form_match_the_interpreter(lines):
    agent = compile_satisfiable(lines)
    expected = play_text("\n".join([*lines, DEFAULT_RULE]), EPISODES)
    np.testing.assert_array_equal(play_agent(agent, EPISODES), expected)
    assert_text_is_faithful(agent)


@given(st.lists(draw_line(), min_size=1, max_size=4), st.randoms())
def test_alignment_keeps_decisions(lines, random):
    def shuffle(values):
        return random.sample(list(values), len(values))

    agent, moves = compile_satisfiable(lines), shuffle(MOVES)
    labels = {name: shuffle(values) for name, values in LABELS.items()}
    optional = [*FEATURES.optional, "stance"]
    features = tiercel.NamedBox(shuffle(FEATURES.names), -9, 9, FEATURES.flags, labels, optional)
    actions = gymnasium.spaces.Dict(aim=ACTIONS["aim"], move=tiercel.NamedDiscrete(moves))
    actual = play_agent(agent.align(create_env(features, actions)), EPISODES)
    actual[:, 1] = [MOVES.index(moves[int(index)]) for index in actual[:, 1]]
    np.testing.assert_array_equal(actual, play_agent(agent, EPISODES))


@given(st.integers(0, 2**16))
@example(9641)  # A sum has a feature that must be both missing and non-zero.
def test_any_bounds_that_a_learner_could_produce_print_faithfully(seed):
    generator = np.random.default_rng(seed)
    agent = tiercel.Agent(FEATURES, ACTIONS, history=["DELTA(distance)", "PREVIOUS(move)"])
    columns, rules = agent.state_encoder.columns, []
    numbers = [index for index, column in enumerate(columns) if not column.is_discrete]
    for move in generator.integers(2, size=6).tolist():
        upper = np.full(len(columns), np.inf, np.float32)
        lower, sums = -upper, ()
        for index in generator.choice(len(columns), generator.integers(1, 4), replace=False):
            column = columns[index]
            if column.is_flag:
                lower[index] = upper[index] = generator.integers(2)
            elif column.is_discrete:
                lower[index] = generator.integers(column.value_count)
                upper[index] = min(lower[index] + generator.integers(2), column.high)
            else:
                (lower, upper)[generator.integers(2)][index] = generator.integers(-1, 2)
        if generator.random() < 0.3:
            terms = zip(sorted(generator.choice(numbers, 2, False).tolist()), (1, -1), strict=True)
            sums = (LinearCondition(tuple(terms), np.float32(0), np.float32(np.inf)),)
        rules.append(BoxRule(lower, upper, 1, move, 0, 0, linear_conditions=sums))
    unbounded = np.full(len(columns), np.inf, np.float32)
    agent.set_rules([*rules, *(BoxRule(-unbounded, unbounded, one, 2, 0, 0) for one in (0, 1))], [])
    assert_text_is_faithful(agent)


@pytest.mark.parametrize(
    "line",
    [
        "IF kind IN wolf, bear AND stance != Stunned THEN move = Flee",
        "IF kind != cat THEN aim = 0.5 * distance AND move = Flee ELSE Hide, Attack, Patrol",
        "IF distance IS MISSING AND seen IS NOT MISSING THEN move = Hide",
        "IF (distance < 5 OR distance IS MISSING) THEN move = Hide",
        "IF (kind = cat OR kind IS MISSING) THEN move = Hide",
        "IF health < 60 AND PREVIOUS(move) = Flee THEN move = Flee",
        "IF DELTA(distance) < 0 AND STEPS_SINCE(seen) < 12 THEN move = Attack",
        "IF COALESCE(distance, 0) + 2 * speed > 1 THEN move = Attack",
        "PIN IF NOT seen AND kind IN wolf, bear THEN aim = 1 AND move = Flee",
        "NEVER move = Attack IF kind IN wolf, owl AND STEPS_SINCE(move = Attack) <= 3",
    ],
)
def test_line_prints_as_written_and_counts_once(line):
    agent = compile_lines(line)
    assert get_statements(agent) == [line, DEFAULT_RULE]
    assert len(agent) == 2


def test_explanation_shows_the_whole_line():
    line = "IF kind IN wolf, bear THEN move = Flee  # value 0.5, support 7"
    agent = compile_lines(line, "NEVER move = Hide IF stance != Stunned")
    explanation = agent.explain(EPISODES[0][0] | {"kind": "bear", "stance": "Alert"})
    assert str(explanation[0]) == line
    assert [str(ban) for ban in explanation.bans] == ["NEVER move = Hide IF stance != Stunned"]


def test_new_keywords_remain_valid_names():
    agent = tiercel.compile_rules("""
        SENSE in FLAG
        SENSE is ONE OF missing, optional, in
        SENSE previous NUMBER
        SENSE optional NUMBER
        SENSE "DELTA(optional)" NUMBER
        ACTIONS ONE OF delta, missing, steps_since, coalesce
        IF NOT in AND is = missing THEN missing
        IF previous > optional AND is IN in, optional THEN delta ELSE steps_since
        IF "DELTA(optional)" > 0 AND DELTA(optional) > 0 THEN steps_since
        OTHERWISE coalesce""")
    observations = [[0, 0, 0, 0, 0], [1, 2, 1, 0, 0], [1, 0, 0, 1, 1], [1, 0, 0, 1, 1]]
    for one in (agent, tiercel.compile_rules(agent.rules_text())):
        assert list(map(one.act, observations)) == [1, 0, 2, 3]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("IF health IS MISSING THEN move = Flee", "health is never missing"),
        ("IF distance IS MISSING AND distance > 1 THEN move = Flee", "No value of distance"),
        ("IF kind = cat AND kind != cat THEN move = Flee", "No value of kind"),
        ("IF kind IN wolf, baer THEN move = Flee", "Did you mean 'bear'"),
        ("IF health IN 1, 2 THEN move = Flee", "IN needs a feature with labels"),
        ("IF DELTA(kind) > 0 THEN move = Flee", "kind has labels, so it has no DELTA"),
        ("IF PREVIOUS(helth) > 0 THEN move = Flee", "Did you mean 'health'"),
        ("IF DELTA(DELTA(health)) > 0 THEN move = Flee", "cannot be nested"),
        ("IF STEPS_SINCE(health) < 3 THEN move = Flee", r"STEPS_SINCE\(health > 0\)"),
        ("IF STEPS_SINCE(armed) > 1000 THEN move = Flee", "stops counting at 1,000"),
        ("IF armed THEN aim = 2 * seen", "seen is discrete and may be missing"),
        ("IF kind = PREVIOUS(kind) THEN move = Flee", "compared only with one of them"),
        ("PIN IF armed THEN move = Flee ELSE Hide", "ELSE has no effect"),
        ("NEVER move = Flee ELSE Hide IF armed", "ELSE has no effect"),
        (f"IF {' AND '.join(['(armed OR seen)'] * 11)} THEN move = Flee", "1,024 combinations"),
    ],
)
def test_invalid_line_is_refused(line, message):
    with pytest.raises(ValueError, match=f"Line 1: .*{message}"):
        compile_lines(line)


def test_missing_value_is_accepted_in_every_container_for_optional_features_only():
    agent = compile_lines("IF distance IS MISSING AND kind IS MISSING THEN move = Flee")
    obs = EPISODES[0][0] | {"distance": None, "kind": None}
    vector = np.array(flatten_observation(obs), np.float32)
    assert vector in FEATURES
    nested_list = [None if math.isnan(value) else value for value in vector.tolist()]
    for form in (obs, obs | {"kind": math.nan}, vector, nested_list):
        assert agent.act(form)["move"] == agent.predict(form)[0]["move"] == 0
    columns = {name: [value, value] for name, value in obs.items()} | {"kind": [None, "cat"]}
    for batch in (columns, [obs, obs | {"kind": "cat"}]):
        assert [action["move"] for action in agent.act_batch(batch)] == [0, 3]
    for name, value in (("health", None), ("stance", math.nan), ("distance", math.inf)):
        with pytest.raises(ValueError, match=f"has {name} = "):
            agent.act(obs | {name: value})


def test_imitation_learns_missing_values_in_plain_text():
    space = tiercel.NamedBox(["distance"], optional=["distance"])
    distances = [None, *range(1, 11)] * 20
    actions = [0 if value is None else 1 + (value > 3) for value in distances]
    agent = tiercel.Agent(space, tiercel.NamedDiscrete(["Patrol", "Attack", "Chase"]))
    agent.imitate({"distance": distances}, actions)
    assert agent.act_batch({"distance": distances}).tolist() == actions
    assert len(agent) == 3
    assert not any(" OR " in statement for statement in get_statements(agent))


def test_alignment_adds_and_removes_optional_features():
    text = "IF x IS MISSING THEN action = 2\nIF x < 1 THEN action = 1\nOTHERWISE action = 0"
    required, optional = tiercel.NamedBox(["y", "x"]), tiercel.NamedBox(["x"], optional=["x"])
    agent = tiercel.compile_rules(f"SENSE x NUMBER OPTIONAL\nACTIONS 3\n{text}")
    agent = agent.align(create_env(required, Discrete(3)))
    assert get_statements(agent) == text.splitlines()[1:]
    agent = agent.align(create_env(tiercel.NamedBox(["x"]), Discrete(3)))
    with pytest.raises(ValueError, match="'x' is optional"):
        agent.check_env(create_env(optional, Discrete(3)))
    agent = agent.align(create_env(optional, Discrete(3)))
    assert [agent.act([value]) for value in (0, None)] == [1, 0]


def test_invalid_declarations_are_refused():
    with pytest.raises(ValueError, match=r"optional has \['y'\]"):
        tiercel.NamedBox(["x"], optional=["y"])
    with pytest.raises(ValueError, match="The action x is optional"):
        tiercel.Agent(Box(0, 1), tiercel.NamedBox(["x"], 0, 1, optional=["x"]))
