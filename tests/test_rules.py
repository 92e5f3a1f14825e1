import csv
import io
import itertools
import re

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st

import tiercel
from tiercel.games.shooter import Behavior, hunter

HUNTER_RULES = """
GAME tiercel/Deathmatch-v0
IF SeeAnyEnemy AND HasBetterWeapon THEN ChangeToBetterWeapon
IF SeeAnyEnemy AND HasAnyLoadedWeapon THEN Engage
IF IsShooting THEN StopShooting
IF IsBeingDamaged THEN RespondToHit
IF LastEnemy AND HasAnyLoadedWeapon THEN Pursue
IF IsColliding THEN Walk
IF SeeAnyReachableItemAndWantIt THEN GrabItem
if agenthealth <= 0.5 and CanRunAlongMedKit then GetMedicalKit  # case-insensitive
OTHERWISE Walk
"""
ALL_STATES = np.float32(list(itertools.product(*[(0, 1)] * 8, (0.25, 0.5, 0.75, 1), (0, 1))))


def test_compiled_hunter_rules_match_hunter_on_all_states():
    agent = tiercel.compile_rules(HUNTER_RULES)
    assert len(agent) == 9
    assert agent.act_batch(ALL_STATES).tolist() == list(map(hunter, ALL_STATES))


@pytest.mark.parametrize(
    "env_id", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "tiercel/Fighter-v0"]
)
def test_trained_rules_round_trip_through_rule_text(env_id):
    env = gymnasium.make(env_id)
    agent = tiercel.Agent(env.observation_space, env.action_space)
    agent.learn(env, 2500)
    compiled, states = tiercel.compile_rules(agent.rules_text()), agent.get_representative_states()
    assert len(agent) > 2
    np.testing.assert_allclose(compiled.act_batch(states), agent.act_batch(states), atol=1e-4)
    assert compiled.rules_text() == agent.rules_text()


@given(st.lists(st.text(min_size=1, max_size=8), min_size=4, max_size=4, unique=True), st.randoms())
def test_arbitrary_names_round_trip_through_rule_text(names, random):
    features = tiercel.NamedBox(names[:3], flags=names[:1], labels={names[1]: names[1:]})
    agent = tiercel.Agent(features, tiercel.NamedDiscrete(names))
    features.seed(random.getrandbits(16))
    states = np.array([features.sample() for _ in range(30)])
    agent.imitate(states, [random.randrange(4) for _ in states])
    compiled = tiercel.compile_rules(agent.rules_text())
    assert compiled.act_batch(states).tolist() == agent.act_batch(states).tolist()


def test_rule_assigns_several_branches():
    features, actions = Dict(range=Box(0, 9)), Dict(aim=Box(-1, 1), keys=MultiDiscrete([2, 3]))
    agent = tiercel.Agent(features, actions)
    agent.order("PIN IF range < 2 THEN aim = 0.3 AND keys[1] = 2")
    pinned_action = agent.act({"range": 1})
    assert pinned_action["aim"] == pytest.approx([0.3]) and pinned_action["keys"].tolist() == [0, 2]
    assert agent.act({"range": 2})["keys"].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("IF SeeAnyEnemi THEN Engage", "Did you mean 'SeeAnyEnemy'"),
        ("IF SeeAnyEnemy THEN Engag", "Did you mean 'Engage'"),
        ("IF SeeAnyEnemy OR IsShooting THEN Engage", "write two rules"),
        ("IF AgentHealth THEN Walk", "Compare it"),
        ("IF AgentHealth < 0,5 THEN Walk", "Expected THEN or AND, but found ','"),
        ("IF AgentHealth < 0.2 AND AgentHealth > 0.5 THEN Walk", "No value of AgentHealth"),
        ("IF 2 * AgentHealth + IsShooting THEN Walk", "Compare the sum"),
        ("IF AgentHealth * 2 > 1 THEN Walk", "weight before its feature"),
        ("IF AgentHealth + 1 > 1 THEN Walk", "Expected *"),
        ("IF AgentHealth + AgentHealth > 1 THEN Walk", "AgentHealth twice"),
        ("IF 0 * AgentHealth > 1 THEN Walk", "drop the term"),
        ("IF 1 < IsShooting - AgentHealth < 0 THEN Walk", "No value of a sum"),
        ("WHEN IsShooting THEN Walk", "Expected IF"),
    ],
)
def test_parse_error_contains_line_number_and_hint(line, message):
    with pytest.raises(ValueError, match=f"Line 2: .*{re.escape(message)}"):
        tiercel.compile_rules(f"GAME tiercel/Deathmatch-v0\n{line}\nOTHERWISE Walk")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("".join(f"SENSE s{n} FLAG\n" for n in range(5000)), "Line 4097: The limit is 4096"),
        ("SENSES 1\nACTIONS 2\n" + "NEVER 1\n" * 2000, "Line 1027: An agent holds 1024"),
        (
            "SENSES 1\nACTIONS 2\n" + "".join(f"IF {n} * obs > 0 THEN 1\n" for n in range(2, 2000)),
            "Line 1027: Rules may have 1,024",
        ),
        ("SENSE " + "x" * 2**20, "Line 1: A line may have"),
        ("SENSE " + '"\\' * 2**18, "Line 1: Expected a name"),
    ],
    ids=["features", "bans", "sums", "line", "quotes"],
)
def test_size_limit_error_names_first_exceeding_line(text, message):
    with pytest.raises(ValueError, match=message):
        tiercel.compile_rules(text)


def test_game_declaration_cannot_import_module():
    with pytest.raises(ValueError, match="cannot name a module"):
        tiercel.compile_rules("GAME this:Game-v0\nOTHERWISE 0")


@pytest.mark.parametrize("strategy", ["default", "dsl", "mml"])
def test_constraints_apply_during_training_and_after_load(strategy, deathmatch, tmp_path):
    class ConstraintChecker(gymnasium.Wrapper):
        def step(self, action):
            health = self.unwrapped.match.observations[0, 8]
            assert action != Behavior.Engage and (health > 0.5 or action == Behavior.Walk)
            return self.env.step(action)

    agent = tiercel.Agent(deathmatch.observation_space, deathmatch.action_space, strategy=strategy)
    agent.order("NEVER Engage\nPIN IF AgentHealth <= 0.5 THEN Walk")
    agent.imitate(ALL_STATES, list(map(hunter, ALL_STATES)))
    agent.learn(ConstraintChecker(deathmatch), 5000)
    agent.save(tmp_path / "npc")
    actions = tiercel.load(tmp_path / "npc").act_batch(ALL_STATES)
    assert Behavior.Engage not in actions
    assert set(actions[ALL_STATES[:, 8] <= 0.5]) == {Behavior.Walk}


def test_invalid_constraint_text_leaves_agent_unchanged(imitated_hunter):
    original = imitated_hunter.rules_text()
    with pytest.raises(ValueError, match="Line 2"):
        imitated_hunter.order("NEVER Engage\nNEVER Dance")
    assert imitated_hunter.rules_text() == original


def test_explain_returns_deciding_rule_bans_and_runners_up():
    agent = tiercel.compile_rules(HUNTER_RULES + "NEVER Pursue IF IsShooting")
    explanation = agent.explain(np.float32([1, 0, 1, 1, 0, 1, 0, 0, 1, 0]))
    assert [rule.statement for rule in explanation] == [
        "IF SeeAnyEnemy AND HasAnyLoadedWeapon THEN Engage"
    ]
    assert [rule.action for rule in explanation.bans] == ["Pursue"]
    assert [rule.action for rule in explanation.runners_up] == ["StopShooting", "Pursue", "Walk"]


def test_negative_feedback_changes_only_neighborhood_of_state(imitated_hunter):
    state = np.float32([1, 0, 1, 1, 0, 1, 0, 0, 0.25, 1])
    original = imitated_hunter.act_batch(ALL_STATES)
    for _ in range(5):
        imitated_hunter.scold(state, Behavior.Engage)
    changed = ALL_STATES[imitated_hunter.act_batch(ALL_STATES) != original]
    assert imitated_hunter.act(state) != Behavior.Engage
    conditions = " ".join(
        rule.statement for rule in imitated_hunter.rules() if rule.kind == "learned"
    )
    is_used = [name in conditions for name in imitated_hunter.observation_space.names]
    assert (changed[:, is_used] == state[is_used]).all() and len(changed) < len(ALL_STATES) / 100


def test_feedback_on_continuous_features_is_local():
    agent, states = tiercel.Agent(Box(0, 100, (1,)), Discrete(3)), np.arange(100.0)[:, None]
    agent.imitate(states, (states[:, 0] > 50).astype(int))
    agent.correct([20], 2)
    for _ in range(3):
        agent.praise([80], 0)
    assert agent.act_batch([[5], [21], [45], [60], [79], [95]]).tolist() == [0, 2, 0, 1, 0, 1]


def test_summary_respects_rule_limit_and_reports_agreement(
    imitated_hunter, held_out_hunter_demonstrations
):
    summary, reported_agreement = tiercel.summarise(imitated_hunter, 4)
    states = held_out_hunter_demonstrations.observations
    assert len(summary) <= 4 and 0.6 < reported_agreement < 1
    agreement = (summary.act_batch(states) == imitated_hunter.act_batch(states)).mean()
    assert agreement == pytest.approx(reported_agreement, abs=0.05)


def test_dagger_increases_agreement_on_visited_states(deathmatch):
    agent = tiercel.Agent(deathmatch.observation_space, deathmatch.action_space)
    agreement = tiercel.dagger(agent, deathmatch, hunter, steps=4000)
    assert agreement[0] < 0.9 and agreement[-1] > 0.98


def test_commands_quote_names_with_special_characters(run_command, tmp_path):
    text = 'SENSE "=1+1" FLAG\nACTIONS ONE OF "=cmd()", "a\\"b"\nIF "=1+1" THEN "=cmd()"\n'
    (tmp_path / "rules.txt").write_text(text + 'OTHERWISE "a\\"b"', "utf-8-sig")
    run_command("compile", "rules.txt", "--out", "npc.tiercel")
    rows = list(csv.reader(io.StringIO(run_command("rules", "npc.tiercel", "--csv"))))
    assert [row[0] for row in rows] == ["rule", 'IF "=1+1" THEN "=cmd()"', 'OTHERWISE "a\\"b"']
    assert run_command("explain", "npc.tiercel", '"=1+1"').startswith('"=cmd()"\nBecause: IF')


def test_negative_feedback_replaces_earlier_positive_feedback():
    agent = tiercel.compile_rules(HUNTER_RULES)
    for give_feedback in [agent.praise] * 5 + [agent.scold] * 3:
        give_feedback(ALL_STATES[0], Behavior.Walk)
    assert agent.act(ALL_STATES[0]) != Behavior.Walk
