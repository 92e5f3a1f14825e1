"""Exported NPCs in their real runtimes."""

import json
from functools import cache

import gymnasium
import numpy as np
import onnx
import pytest
from export_games import (
    GUARD_RULES,
    LEGACY_STATES,
    play_bandit,
    reward_exported_rules,
    reward_hiding,
)
from gdtoolkit.parser import parser as godot_4_parser
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from runtimes import CPP_COMPILER, RUNTIMES, compute_actions, execute, replay_calls

import tiercel
from tiercel.cli.export import export
from tiercel.export import languages
from tiercel.export.onnx_graph import build_onnx_model
from tiercel.export.state_layout import HAS_PROMOTED_POLICY
from tiercel.export.transpiler import generate_source

ROW_COUNT = 10_000
ALL_RUNTIMES = ["python", "onnx", *RUNTIMES]
ACTION_SPACES = {
    "discrete": Discrete(5, start=-1),
    "branches": MultiDiscrete([3, 4]),
    "box": Box(-2, 3, (2,)),
    "mixed": Dict(aim=Box(-1, 1), fire=Discrete(3)),
}
CONSTRAINTS = {
    "discrete": "NEVER action = 1 IF near[0] > 0\nPIN IF stance = 2 THEN action = 3",
    "branches": "NEVER action[1] = 0\nPIN IF near[1] < -1 THEN action[0] = 2",
    "box": "PIN IF near[2] > 1 THEN action[1] = 0.123",
    "mixed": "PIN IF near[2] > 1 THEN aim = 0.9\nNEVER fire = 1 IF stance = 0",
}
INJECTION_NAMES = ['"); evil(); //', "x\nend\ros.exit(3)", "*/ class \\", "\u2028func", "]]--[[??/"]

PYTHON_RESULTS = {}  # By agent and calls, for all runtimes.


@cache
def build_example(kind):
    """Return an agent, and observations and masks for it."""
    rng = np.random.default_rng(0)
    if kind in ACTION_SPACES:
        action_space = ACTION_SPACES[kind]
        agent = tiercel.Agent(Dict(near=Box(-9, 9, (3,)), stance=Discrete(3)), action_space)
        examples = np.column_stack([rng.normal(size=(30, 3)), rng.integers(3, size=30)])
        action_space.seed(0)
        agent.imitate(examples, [action_space.sample() for _ in examples])
        agent.order(CONSTRAINTS[kind])
        states = np.column_stack([rng.normal(size=(ROW_COUNT, 3)), np.arange(ROW_COUNT) % 3])
    elif kind == "linear":
        states = rng.normal(size=(ROW_COUNT, 3)) * [1, 100, 0.01]
        agent = tiercel.Agent(Box(-999, 999, (3,)), MultiDiscrete([3, 2]))
        projections = states[:2000] @ [[1, 0], [0.01, -0.01], [0, 100]]
        agent.imitate(states[:2000], (projections > 0.5) + (projections > -0.5) * [1, 0])
        agent.order("NEVER action[1] = 0 IF 1 < obs[0] - 50 * obs[2] <= 2")
        assert sum(" * " in rule.statement for rule in agent.rules()) > 3
    else:
        env = gymnasium.make(kind)
        agent = tiercel.Agent(env.observation_space, env.action_space)
        agent.learn(env, 3000)
        states = rng.choice(agent.get_representative_states(), ROW_COUNT)
    offsets = agent.actions.offsets
    masks = rng.random((ROW_COUNT, offsets[-1])) < 0.8
    masks |= np.repeat(agent.actions.continuous, np.diff(offsets))
    is_empty = ~np.logical_or.reduceat(masks, offsets[:-1], axis=1)
    masks |= np.repeat(is_empty, np.diff(offsets), axis=1)
    return agent, states.astype(np.float32), masks


@cache
def compute_agent_actions(kind):
    agent, states, masks = build_example(kind)
    if kind == "mixed":
        masks = [{"fire": mask[-3:]} for mask in masks]
    elif agent.actions.continuous.any():
        masks = None
    return agent.actions.vectors.encode_batch(agent.act_batch(states, masks))


def assert_replay_matches_python(runtime, agent, calls, find_program, directory):
    """Return the results in runtime."""
    results = replay_calls(runtime, agent, calls, find_program, directory)
    key = agent.serialize(), repr(calls)
    if key not in PYTHON_RESULTS:
        PYTHON_RESULTS[key] = replay_calls("python", agent, calls, find_program, directory)
    expected = PYTHON_RESULTS[key]
    assert list(map(len, results)) == list(map(len, expected))
    np.testing.assert_allclose(np.concatenate(results), np.concatenate(expected), 0, 1e-4)
    return results


@pytest.mark.parametrize("kind", [*ACTION_SPACES, "linear", "tiercel/Fighter-v0", "Pendulum-v1"])
@pytest.mark.parametrize("runtime", ["onnx", *RUNTIMES])
def test_decisions_match_the_agent(runtime, kind, find_program, tmp_path):
    actions = compute_actions(runtime, *build_example(kind), find_program, tmp_path)
    assert len(np.unique(actions)) > 2
    np.testing.assert_allclose(actions, compute_agent_actions(kind), atol=1e-5)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_learning_and_mistakes_on_two_branches_match_python(runtime, find_program, tmp_path):
    agent, states, masks = build_example("branches")
    calls = [("set_skill", 0.5)]
    for step, (state, mask) in enumerate(zip(states[:2000].tolist(), masks.tolist(), strict=False)):
        calls += [("act", state, mask), ("reward", step % 7 - 2.5), ("is_mistake", step % 2)]
        calls += [("set_reaction_delay", 2)] * (step == 1000)
    calls += [("imitate", states[0].tolist(), [2, 3]), ("save_state",)]
    *_, state = assert_replay_matches_python(runtime, agent, calls, find_program, tmp_path)
    assert tiercel.Shipped(agent).load_state(state)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_promotion_and_rollback_match_python(runtime, find_program, tmp_path):
    agent = tiercel.compile_rules(GUARD_RULES)
    npc, calls = tiercel.Shipped(agent), []
    for compute_reward, is_promoted in ((reward_hiding, 1), (reward_exported_rules, 0)):
        calls += play_bandit(npc, compute_reward, 1800, episode_length=30, noise=0.3)[1]
        calls.append(("save_state",))
        assert npc.save_state()[HAS_PROMOTED_POLICY] == is_promoted
    calls += [("hold_win_rate", 0.5), ("match_over", True), ("skill",)]
    assert assert_replay_matches_python(runtime, agent, calls, find_program, tmp_path)[-1][0] < 1


@pytest.mark.parametrize("dtype", [bool, int, float])
@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_masks_of_each_type_are_obeyed(runtime, dtype, find_program, tmp_path):
    agent = tiercel.compile_rules(GUARD_RULES + "NEVER Fight IF health > 80")
    masks = np.array([[1, 0, 0], [0, 0, 1], [0, 1, 0], [0, 0, 0], [0, 0, 0]], dtype)
    actions = compute_actions(
        runtime, agent, [[10], [10], [50], [10], [90]], masks, find_program, tmp_path
    )
    # A mask that allows nothing is ignored, and the ban still holds.
    assert actions.ravel().tolist() == [0, 2, 1, 1, agent.act([90])]


@pytest.mark.parametrize("runtime", ["python", *RUNTIMES])
def test_mask_of_length_zero_is_ignored(runtime, find_program, tmp_path):
    agent, calls = tiercel.compile_rules(GUARD_RULES), [("act", [10], []), ("act", [90], [])]
    assert replay_calls(runtime, agent, calls, find_program, tmp_path) == [[1], [0]]


@pytest.mark.parametrize("has_mask_argument", [False, True])
@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_mask_in_the_observation_is_obeyed(runtime, has_mask_argument, find_program, tmp_path):
    space = Dict(a=Box(0, 1), action_mask=MultiBinary(5), b=Box(0, 1))
    agent = tiercel.Agent(space, MultiDiscrete([3, 2]))
    agent.imitate(np.ones((4, 7)), [[1, 0]] * 4)
    inner_masks = [[1, 1, 1, 1, 1], [0, 0, 1, 0, 1], [1, 0, 0, 0, 0], [0, 0, 0, 0, 1]]
    masks, expected = None, [[1, 0], [2, 1], [0, 0], [1, 1]]
    if has_mask_argument:
        inner_masks = [[1, 1, 0, 1, 1], [0, 1, 1, 0, 1], [1, 0, 0, 0, 0]]
        masks = [[1, 0, 1, 0, 1], [1, 0, 1, 1, 1], [0, 0, 1, 0, 1]]
        expected = [[0, 1], [2, 1], [2, 1]]
    states = np.array([[0.5, *map(bool, mask), 0.5] for mask in inner_masks], object)
    assert (
        compute_actions(runtime, agent, states, masks, find_program, tmp_path).tolist() == expected
    )
    assert agent.act_batch(states.astype(float), masks).tolist() == expected


@pytest.mark.parametrize("runtime", ["python", *RUNTIMES])
def test_booleans_count_as_0_and_1(runtime, find_program, tmp_path):
    agent = tiercel.compile_rules("""
        SENSE is_armed FROM 0 TO 1
        SENSE is_hurt FROM 0 TO 1
        ACTIONS ONE OF Wait, Fight, Flee
        IF is_hurt - 2 * is_armed > 0.5 THEN Flee
        IF is_armed > 0.5 THEN Fight
        OTHERWISE Wait""")
    results = []
    for convert in (bool, float):
        calls = []
        for flags in [(0, 0), (1, 0), (0, 1), (1, 1)]:
            calls += [("act", list(map(convert, flags))), ("reward", convert(flags[0]))]
        calls += [("imitate", [convert(0), convert(0)], [convert(1)]), ("save_state",)]
        results.append(replay_calls(runtime, agent, calls, find_program, tmp_path))
    assert results[0] == results[1]
    assert results[0][:4] == [[0], [1], [2], [1]]


@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_infinite_features_compare_as_large_numbers(runtime, find_program, tmp_path):
    agent = tiercel.Agent(tiercel.NamedBox(["distance", "x", "y"]), MultiDiscrete([3, 3]))
    agent.order("""
        PIN IF distance > 50 THEN action[0] = 1
        PIN IF distance < -50 THEN action[0] = 2
        PIN IF 4 * x - 3 * y > 1 THEN action[1] = 1
        PIN IF 4 * x - 3 * y < -1 THEN action[1] = 2""")
    signs = np.stack(np.meshgrid(*[[-1, 0, 1]] * 3), axis=-1).reshape(-1, 3)
    states = np.array([0, np.inf, -np.inf])[signs]
    actions = compute_actions(runtime, agent, states, None, find_program, tmp_path)
    assert actions.tolist() == agent.act_batch(signs * 1e6).tolist()
    assert len(np.unique(actions, axis=0)) == 9


@pytest.mark.parametrize("has_optional_feature", [False, True])
@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_nan_fails_only_the_conditions_that_read_it(
    runtime, has_optional_feature, find_program, tmp_path
):
    agent = tiercel.compile_rules(f"""
        SENSE a NUMBER
        SENSE b NUMBER
        SENSE c NUMBER {"OPTIONAL" * has_optional_feature}
        ACTIONS 5
        IF a > -1 AND b > 5 THEN action = 1
        IF a + b > -1 THEN action = 2
        IF b - c > 1 THEN action = 3
        IF c > 2 THEN action = 4
        OTHERWISE action = 0""")
    states = [[np.nan, 9, 0], [np.nan, 0, 3], [np.nan, 0, 0], [0, np.nan, 3], [0, 0, np.nan]]
    actions = compute_actions(runtime, agent, states, None, find_program, tmp_path)
    assert actions.ravel().tolist() == [3, 4, 0, 4, 2]


@pytest.mark.parametrize("runtime", ["python", *RUNTIMES])
def test_load_state_keeps_the_seed(runtime, find_program, tmp_path):
    agent = tiercel.compile_rules(GUARD_RULES)
    npc = tiercel.Shipped(agent)
    npc.set_skill(0.25)
    load, decisions = ("load_state", npc.save_state()), [("act", [10])] * 40
    calls = [("set_seed", 1), load, *decisions, ("set_seed", 2), load, *decisions]
    results = replay_calls(
        runtime, agent, [*calls, ("set_seed", 1), *decisions], find_program, tmp_path
    )
    assert results[0] == results[41] == [1]
    assert results[1:41] == results[82:] != results[42:82]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_version_0_5_states_load_as_in_python(runtime, find_program, tmp_path):
    agent, calls = tiercel.compile_rules(GUARD_RULES), []
    for state in LEGACY_STATES.values():
        calls += [("load_state", state), ("save_state",)]
    results = assert_replay_matches_python(runtime, agent, calls, find_program, tmp_path)
    assert results[::2] == [[name.startswith("guard")] for name in LEGACY_STATES]


@pytest.mark.parametrize("runtime", ["onnx", *RUNTIMES])
def test_names_cannot_inject_code(runtime, find_program, tmp_path):
    agent = tiercel.Agent(tiercel.NamedBox(INJECTION_NAMES), tiercel.NamedDiscrete(INJECTION_NAMES))
    states = np.eye(5, dtype=np.float32)
    agent.imitate(states, range(5))
    actions = compute_actions(runtime, agent, states, np.ones((5, 5)), find_program, tmp_path)
    assert actions.ravel().tolist() == [0, 1, 2, 3, 4]
    if runtime != "onnx":
        calls = [call for row in states.tolist() for call in (("act", row), ("get_rule_text", 0))]
        texts = replay_calls(runtime, agent, calls, find_program, tmp_path)[1::2]
        expected = [agent.explain(state)[0].statement for state in states]
        assert [bytes(map(int, text)).decode() for text in texts] == expected


def test_csharp_allocates_nothing(find_program, tmp_path):
    agent = build_example("tiercel/Fighter-v0")[0]
    (tmp_path / "npc.cs").write_text(generate_source(agent, languages.CSHARP))
    (tmp_path / "driver.cs").write_text(
        """class Driver { static void Main() {
            var npc = new TiercelNpc(); var obs = new float[5]; npc.SetSkill(0.5); npc.Act(obs);
            long before = System.GC.GetAllocatedBytesForCurrentThread();
            for (int i = 0; i < 100000; i++) {
                obs[0] = i % 9;
                npc.Reward(npc.Act(obs)[0] == i / 25000 ? 1 : 0);
                if (i % 200 == 0) npc.EndEpisode();
            }
            System.Console.Write(System.GC.GetAllocatedBytesForCurrentThread() - before);
        } }"""
    )
    assert execute(find_program, tmp_path, "mcs driver.cs npc.cs", "mono driver.exe") == "0"


def test_cpp_allocates_nothing(find_program, tmp_path):
    """It has every layer but the network's, and is optimized, which enables more warnings."""
    agent = tiercel.compile_rules("""
        SENSE x NUMBER OPTIONAL
        SENSE y NUMBER
        ACTIONS {"type": "Box", "dtype": "float32", "low": [-1], "high": [1]}
        PIN IF y > 7 THEN action = 1
        IF DELTA(x) - y > 0 THEN action = 0.1 * y
        OTHERWISE action = -1""")
    (tmp_path / "npc.hpp").write_text(generate_source(agent, languages.CPP))
    (tmp_path / "driver.cpp").write_text(
        """#include "npc.hpp"
        static int count = 0;
        extern "C" void* __libc_malloc(std::size_t);
        extern "C" void* malloc(std::size_t size) noexcept { count++; return __libc_malloc(size); }
        int main() {
            const int before = count;
            TiercelNpc npc;
            npc.set_skill(0.5);
            for (int i = 0; i < 100000; i++) {
                const float obs[] = {float(i % 5), float(i % 9)};
                npc.reward(npc.act(obs)[0] * (i / 25000 % 2 - 0.5) + *npc.get_rule_text());
                if (i % 200 == 0) npc.match_over(1);
                if (i % 999 == 0) npc.imitate(obs, {0.5f});
            }
            const auto state = npc.save_state();
            const bool is_loaded = npc.load_state(state);
            const int after = count;
            const std::string control(std::size_t(100 + after), 'x');
            std::printf("%d %d %d", after - before, is_loaded, count - after);
        }"""
    )
    build = f"{CPP_COMPILER} -O2 -fno-exceptions -fno-rtti driver.cpp -o driver"
    assert execute(find_program, tmp_path, build, "env ./driver") == "0 1 1"


def test_godot_4_source_parses_and_has_the_released_methods():
    tree = godot_4_parser.parse(generate_source(build_example("mixed")[0], languages.GDSCRIPT))
    names = {str(header.children[0]) for header in tree.find_data("func_header")}
    expected = "act reward end_episode imitate set_skill skill hold_win_rate match_over set_seed"
    assert {name for name in names if name[0] != "_"} == {
        *expected.split(),
        "get_rule_text",
        "is_mistake",
        "set_reaction_delay",
        "save_state",
        "load_state",
    }


def test_onnx_model_has_the_released_names():
    model = onnx.load_from_string(build_onnx_model(tiercel.compile_rules(GUARD_RULES), True))
    assert [value.name for value in model.graph.input] == ["obs", "mask"]
    assert [value.name for value in model.graph.output] == ["action"]
    assert {entry.key: json.loads(entry.value) for entry in model.metadata_props} == {
        "senses": ["health"]
    }


def test_export_command(run_command, tmp_path, imitated_hunter, hunter_demonstrations):
    imitated_hunter.save(tmp_path / "npc.tiercel")
    run_command("export", "npc.tiercel", "--to", "onnx", "--out", "npc.onnx")
    onnx.checker.check_model(tmp_path / "npc.onnx", full_check=True)
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "npc.onnx")
    [actions] = session.run(None, {"obs": hunter_demonstrations.observations})
    assert (
        actions.tolist() == imitated_hunter.act_batch(hunter_demonstrations.observations).tolist()
    )
    with pytest.raises(ValueError, match="cannot name the class"):
        export(tmp_path / "npc.tiercel", "csharp", tmp_path / "Npc.cs", class_name="A{}")
