"""`tiercel.Shipped`: skill level, inputs, saved states and `as_agent`."""

import json
from pathlib import Path

import numpy as np
import pytest
from export_games import (
    FIGHT,
    FLEE,
    GUARD_RULES,
    HIDE,
    LEGACY_STATES,
    get_guard_actions,
    play_bandit,
    play_rounds,
    reward_exported_rules,
    reward_hiding,
    train_fighter,
)
from hypothesis import given
from hypothesis import strategies as st

import tiercel
from tiercel.export import state_layout


def export_guard():
    return tiercel.Shipped(tiercel.compile_rules(GUARD_RULES))


def get_statements(agent):
    return [rule.statement for rule in agent.rules()]


def test_score_rises_with_skill_level():
    npc, scores = tiercel.Shipped(train_fighter(0)), []
    for skill_level in (0, 0.25, 0.5, 0.75, 1):
        npc.set_skill(skill_level)
        scores.append(play_rounds(npc, "brawler", 30).mean())
    assert scores == sorted(scores) and scores[0] < 0 < scores[-1]


@pytest.mark.parametrize("is_rewarded", [False, True])
@pytest.mark.parametrize("target", [0.3, 0.7])
def test_hold_win_rate_reaches_its_target(target, is_rewarded):
    npc = tiercel.Shipped(train_fighter(0))
    npc.hold_win_rate(target)
    wins = play_rounds(npc, "brawler", 120, is_rewarded)[20:] > 0
    assert wins.mean() == pytest.approx(target, abs=0.1)


def compute_switch_rate(actions):
    return np.mean(np.diff(actions) != 0)


@pytest.mark.parametrize("skill_level", [0, 0.25, 0.5, 0.75])
def test_mistakes_cause_no_jitter(skill_level, imitated_hunter, hunter_demonstrations):
    npc = tiercel.Shipped(imitated_hunter)
    observations = hunter_demonstrations.observations[:3000].tolist()
    best_actions = np.array([npc.select_action(obs) for obs in observations])
    npc.set_skill(skill_level)
    actions = np.array([npc.select_action(obs) for obs in observations])
    assert np.mean(actions != best_actions) > 0.5 * (1 - skill_level) ** 2
    assert compute_switch_rate(actions) < compute_switch_rate(best_actions) + 0.06


def test_reaction_delay_postpones_changes_within_an_episode():
    npc = export_guard()
    npc.set_reaction_delay(2)
    healths = [90, 10, 10, 10, 10, 90, 10, 90, 90, 90]
    decisions = [(npc.select_action([health]), npc.is_mistake()) for health in healths]
    actions, flags = map(list, zip(*decisions, strict=True))
    assert actions == [FIGHT] * 3 + [FLEE] * 6 + [FIGHT]
    assert np.flatnonzero(flags).tolist() == [1, 2, 5, 7, 8]
    npc.end_episode()
    assert npc.select_action([10]) == FLEE


def test_a_delayed_continuous_action_keeps_its_value():
    text = 'SENSE x NUMBER\nACTIONS {"type": "Box", "dtype": "float32", "low": [-1], "high": [1]}'
    npc = tiercel.Shipped(
        tiercel.compile_rules(f"{text}\nIF x > 0 THEN action = 0.9\nOTHERWISE action = -0.8")
    )
    npc.set_reaction_delay(1)
    assert [npc.act([x])[0] for x in (1, -1, -1)] == pytest.approx([0.9, 0.9, -0.8])


@given(
    st.floats(0, 1),
    st.integers(0, 5),
    st.lists(st.tuples(st.integers(0, 100), st.lists(st.booleans(), min_size=3, max_size=3))),
)
def test_mistakes_and_delays_obey_masks_pins_and_bans(skill_level, delay, steps):
    constraints = "PIN IF health < 10 THEN Hide\nNEVER Fight IF health > 80"
    npc = tiercel.Shipped(tiercel.compile_rules(GUARD_RULES + constraints))
    npc.set_skill(skill_level)
    npc.set_reaction_delay(delay)
    for health, mask in steps:
        allowed = set(np.flatnonzero(mask)) or {FIGHT, FLEE, HIDE}
        if health < 10 and HIDE in allowed:
            allowed = {HIDE}
        if health > 80:
            allowed = allowed - {FIGHT} or allowed
        assert npc.select_action([health], mask) in allowed


@pytest.mark.parametrize("convert", [np.float32, np.int64, np.array, lambda x: np.array([x])])
def test_play_and_reward_accept_numpy_values(convert):
    npc, reference = export_guard(), export_guard()
    for health, reward in [(10, 1), (90, -2), (10, 3)]:
        assert npc.play(convert(health)) == reference.play({"health": health})
        npc.reward(convert(reward))
        reference.reward(float(reward))
    assert json.dumps(npc.save_state()) == json.dumps(reference.save_state())


@pytest.mark.parametrize("amount", [np.zeros(2), "1", None])
def test_reward_rejects_anything_but_one_number(amount):
    with pytest.raises(ValueError, match="expected one number"):
        export_guard().reward(amount)


@pytest.mark.parametrize("mask", [[], [0, 0, 0], np.zeros(3, np.int8)])
def test_play_ignores_an_empty_mask(mask):
    assert export_guard().play({"health": 10}, mask) == FLEE


def test_absorb_turns_imitation_into_rules(run_command, tmp_path):
    agent = tiercel.compile_rules(GUARD_RULES)
    npc = tiercel.Shipped(agent)
    for _ in range(5):
        npc.imitate([10], [HIDE])
    agent.save(tmp_path / "guard.tiercel")
    for name, state in {"new": npc.save_state(), "old": LEGACY_STATES["guard_imitated"]}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(state))
        run_command("absorb", "guard.tiercel", f"{name}.json", "--out", f"{name}.tiercel")
        statements = get_statements(tiercel.load(tmp_path / f"{name}.tiercel"))
        assert statements == ["IF health < 30 THEN Hide", "OTHERWISE Fight"]


def test_imitation_overrides_a_promoted_policy():
    npc = export_guard()
    play_bandit(npc, reward_hiding, 1000, episode_length=1)
    for _ in range(10):
        npc.imitate([90], [FLEE])
    assert get_guard_actions(npc.as_agent()) == [HIDE, FLEE]


@pytest.mark.parametrize("change", ["none", "imitation", "promotion"])
def test_as_agent_keeps_options_and_constraints(change):
    guard = tiercel.compile_rules(GUARD_RULES + "PIN IF health > 95 THEN Flee")
    agent = guard.copy(max_rules=7, max_terms=1, max_memory=5000)
    npc = tiercel.Shipped(agent)
    for _ in range(5 * (change == "imitation")):
        npc.imitate([90], [HIDE])
    play_bandit(npc, reward_hiding, 1000 * (change == "promotion"), episode_length=1)
    absorbed = npc.as_agent()
    assert (absorbed.options, absorbed.strategy) == (agent.options, agent.strategy)
    assert absorbed.options["max_rules"] == 7
    assert [absorbed.act([90]), absorbed.act([99])] == [FIGHT if change == "none" else HIDE, FLEE]


def test_as_agent_ignores_later_changes_to_the_agent():
    agent = tiercel.compile_rules(GUARD_RULES)
    npc = tiercel.Shipped(agent)
    agent.imitate([[health] for health in range(100)] * 50, [HIDE] * 5000)
    agent.order("NEVER Flee")
    assert get_guard_actions(agent) == [HIDE, HIDE]
    assert get_guard_actions(npc.as_agent()) == [FLEE, FIGHT]


def test_as_agent_keeps_the_promoted_order_of_fallbacks():
    agent = tiercel.compile_rules(GUARD_RULES.replace("THEN Flee", "THEN Flee ELSE Fight"))
    npc = tiercel.Shipped(agent)
    play_bandit(npc, lambda health, action: float(action), 1500, episode_length=1)
    absorbed = npc.as_agent()
    assert [absorbed.act([90]), absorbed.act([90], [True, True, False])] == [HIDE, FLEE]


def test_learning_continues_across_saved_states():
    state = export_guard().save_state()
    for session in range(20):
        npc = export_guard()
        assert npc.load_state(json.loads(json.dumps(state)))
        play_bandit(npc, reward_hiding, 60, episode_length=60, seed=session)
        state = npc.save_state()
    assert get_guard_actions(npc.as_agent()) == [HIDE, HIDE]


def test_load_state_rejects_an_invalid_state_and_changes_nothing():
    npc = export_guard()
    original = list(npc.save_state())
    other_rules = tiercel.compile_rules(GUARD_RULES.replace("< 30", "< 40"))
    invalid = [
        tiercel.Shipped(other_rules).save_state(),
        [],
        original[:-1],
        [*original[:-1], np.nan],
    ]
    variance_index = state_layout.INCUMBENT_STATS + state_layout.VARIANCE
    for index in (state_layout.SKILL_LEVEL, variance_index, npc.visit_count_offset):
        invalid.append([*original[:index], -1.0, *original[index + 1 :]])
    for state in invalid:
        assert not npc.load_state(state) and npc.save_state() == original


@given(st.lists(st.sampled_from([0, 1e-9, 0.5, 1, 2, 3, 7, 1e30]), min_size=35, max_size=35))
def test_any_accepted_header_gives_valid_actions(header):
    npc = export_guard()
    state = list(npc.save_state())
    state[1 : state_layout.HEADER_SIZE] = header
    assert npc.load_state(state)
    actions, _ = play_bandit(npc, reward_hiding, 200, episode_length=20)
    assert set(actions) <= {FIGHT, FLEE, HIDE}
    assert export_guard().load_state(npc.save_state())


@pytest.mark.parametrize("name", ["guard_imitated", "guard_imitated_and_rewarded"])
def test_version_0_5_state_keeps_imitation_and_skill_level(name):
    npc = export_guard()
    assert npc.load_state(LEGACY_STATES[name])
    assert npc.skill() == 0.7
    assert get_guard_actions(npc.as_agent()) == [HIDE, FIGHT]


@pytest.mark.parametrize(
    ("compute_reward", "expected"),
    [(reward_hiding, [HIDE, HIDE]), (reward_exported_rules, [FLEE, FIGHT])],
)
def test_version_0_5_rewards_become_a_candidate(compute_reward, expected):
    npc = export_guard()
    assert npc.load_state(LEGACY_STATES["guard_rewarded"])
    assert get_guard_actions(npc.as_agent(untested=True)) == [HIDE, HIDE]
    assert get_guard_actions(npc.as_agent()) == [FLEE, FIGHT]
    # Four episodes of measurement and two pairs of a test leave none for exploration.
    play_bandit(npc, compute_reward, 8 * 50, episode_length=50)
    assert get_guard_actions(npc.as_agent()) == expected


def test_version_0_5_state_of_a_trained_agent_loads():
    agent = tiercel.load(Path(__file__).parent / "saved/v4-default.tiercel")
    npc = tiercel.Shipped(agent)
    assert npc.load_state(LEGACY_STATES["v4_default_rewarded"])
    assert get_statements(npc.as_agent()) == get_statements(agent)
