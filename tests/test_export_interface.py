"""What a game's programmer calls: constants, length checks, rule texts, names and namespaces."""

import re

import pytest
from gdtoolkit.parser import parser as godot_4_parser
from gymnasium.spaces import Box, Dict
from hypothesis import given
from hypothesis import strategies as st
from runtimes import RUNTIMES, build_project, execute, replay_calls
from test_docs import read_code_blocks

import tiercel
from tiercel.export import languages
from tiercel.export.constant_groups import list_constant_groups
from tiercel.export.identifiers import create_identifiers, to_pascal_case, to_upper_case
from tiercel.export.transpiler import generate_source

RULES = """
SENSE health FROM 0 TO 100
SENSE enemy ONE OF wolf, "black knight"
SENSE distance NUMBER OPTIONAL
ACTIONS ONE OF Attack, Flee, Patrol
PIN IF health < 5 THEN Patrol
IF enemy = "black knight" AND health < 50 THEN Flee
OTHERWISE Attack
"""
# Each prints the example's result, then the errors of a short and a long obs, a mask and a branch.
PROGRAMS = {
    "csharp": """using System; using Game.AI;
class Driver {
    static void Try(Action call) {
        try { call(); } catch (ArgumentException error) { Console.WriteLine(error.Message); }
    }
    static void Main() {
        EXAMPLE
        Console.WriteLine(flees + " " + reason);
        Try(() => npc.Act(new float[1]));
        Try(() => npc.Act(new float[4]));
        Try(() => npc.Act(obs, new bool[2]));
        Try(() => npc.GetRuleText(5));
    }
}""",
    "cpp": """#include "npc.hpp"
#include "npc.hpp"
#include <vector>
template <typename Call> void attempt(Call call) {
    try { call(); } catch (const std::invalid_argument& error) { std::puts(error.what()); }
}
using Game::AI::Guard;
int main() {
    EXAMPLE
    std::printf("%s %s\\n", flees ? "true" : "false", reason);
    attempt([&] { npc.act({1}); });
    attempt([&] { npc.act(std::vector<float>(4)); });
    attempt([&] { npc.act(obs, {true, false}); });
    attempt([&] { npc.get_rule_text(5); });
}""",
    "javascript": """EXAMPLE
const attempt = (call) => { try { call(); } catch (error) { console.log(error.message); } };
console.log(`${flees} ${reason}`);
attempt(() => npc.act([1]));
attempt(() => npc.act(new Float32Array(4)));
attempt(() => npc.act(obs, [true, false]));
attempt(() => npc.getRuleText(5));""",
    "lua": """EXAMPLE
print(tostring(flees) .. " " .. reason)
print(pcall(npc.act, npc, {1}))
print(pcall(npc.act, npc, {1, 1, 1, 1}))
print(pcall(npc.act, npc, obs, {true, false}))
print(pcall(npc.get_rule_text, npc, 5))""",
    "gdscript": """extends SceneTree
func _init():
\tEXAMPLE
\tprint(flees, " ", reason)
\tassert(npc.act([1]) == null and npc.act([1, 1, 1, 1]) == null)
\tassert(npc.act(obs, [true, false]) == null and npc.get_rule_text(5) == null)
\tquit()
""",
}


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_example_in_the_manual_runs_and_wrong_lengths_are_named(
    runtime, find_program, tmp_path
):
    name, language = runtime.removesuffix("jit"), RUNTIMES[runtime].language
    namespace = "Game.AI" if language.has_namespaces else None
    source = generate_source(tiercel.compile_rules(RULES), language, "Guard", namespace)
    [example] = read_code_blocks("docs/shipping.md", name)
    program = PROGRAMS[name].replace("EXAMPLE", example.strip().replace("\n", "\n\t"))
    project = build_project(runtime, source, program, find_program, tmp_path)
    output = execute(find_program, project, RUNTIMES[runtime].run_command, includes_errors=True)
    for expected in (
        'true if health < 50 and enemy = "black knight" then flee',
        "obs has 1 values; expected 3.",
        "obs has 4 values; expected 3.",
        "mask has 2 flags; expected 3.",
        "branch is 5, and the branch count is 1.",
    ):
        assert expected in output.lower()


def test_python_checks_lengths_too():
    npc = tiercel.Shipped(tiercel.compile_rules(RULES))
    with pytest.raises(ValueError, match="obs has 2 values; expected 3"):
        npc.imitate([1, 1], [0])
    with pytest.raises(ValueError, match="action has 2 values; expected 1"):
        npc.imitate([1, 1, 1], [0, 0])


def test_rule_text_is_empty_at_first_and_names_a_pin():
    npc = tiercel.Shipped(tiercel.compile_rules(RULES))
    texts = [npc.get_rule_text()]
    for health in (1, 90):
        npc.act([health, 0, None])
        texts.append(npc.get_rule_text())
    assert texts == ["", "PIN IF health < 5 THEN Patrol", "OTHERWISE Attack"]


def test_lua_counts_indices_from_1_and_actions_from_0():
    source = generate_source(tiercel.compile_rules(RULES), languages.LUA)
    assert '--   1: "health"\n--   2: "enemy" 0 = "wolf"' in source
    assert '--   1: "action" 0 = "Attack"' in source


def test_each_branch_has_its_constants():
    actions = Dict(
        aim=Box(-1, 1),
        move=tiercel.NamedDiscrete(["go left", "GoRight"]),
        weapon=tiercel.NamedDiscrete(["9mm"]),
    )
    groups = list_constant_groups(tiercel.Agent(Box(0, 1, (2,)), actions), languages.CSHARP)
    assert {group.name: group.members for group in groups} == {
        "Size": {"Observation": 2, "Mask": 8},
        "Branch": {"Aim": 0, "Move": 1, "Weapon": 2},
        "MaskOffset": {"Aim": 0, "Move": 5, "Weapon": 7},
        "MoveAction": {"GoLeft": 0, "GoRight": 1},
        "WeaponAction": {"Value9Mm": 0},
    }


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_reserved_and_colliding_names_compile(runtime, find_program, tmp_path):
    names = ["feature", "action", "pi", "ToString", "end", "a b", "a_b", "攻撃", "", "EOF", "rid"]
    features = tiercel.NamedBox(names, labels={"攻撃": names, "": names, "a b": ["a b label"]})
    agent = tiercel.Agent(features, tiercel.NamedDiscrete(names))
    agent.order('PIN IF pi > 0 THEN "攻撃"')
    calls = [("act", [0, 0, 1, *[0] * 8]), ("get_rule_text", 0)]
    action, text = replay_calls(runtime, agent, calls, find_program, tmp_path)
    assert action == [7] and bytes(map(int, text)).decode() == agent.rules()[0].statement
    if runtime == "gdscript":
        godot_4_parser.parse(generate_source(agent, languages.GDSCRIPT))


@given(
    st.lists(st.text("aAbB_ 01é²攻.\n", max_size=4), max_size=8),
    st.sampled_from([to_pascal_case, to_upper_case]),
)
def test_identifiers_are_valid_and_distinct(names, convert):
    identifiers = create_identifiers(names, convert, {"A"})
    assert len({"A", *identifiers}) == len(names) + 1
    assert all(re.fullmatch(r"[A-Z](_?[A-Za-z0-9])*", name) for name in identifiers)


@pytest.mark.parametrize(
    ("language", "name", "namespace", "message"),
    [
        (languages.CSHARP, "Action", None, "cannot name the class"),
        (languages.JAVASCRIPT, "Number", None, "cannot name the class"),
        (languages.CPP, "Guard", "a{}", "expected identifiers"),
        (languages.CPP, "Guard", "game::class", "class is reserved"),
        (languages.CSHARP, "Guard", "Game.Math", "Math is reserved"),
        (languages.LUA, "Guard", "game", "only to C# and C"),
    ],
)
def test_invalid_names_are_refused(language, name, namespace, message):
    with pytest.raises(ValueError, match=message):
        generate_source(tiercel.compile_rules(RULES), language, name, namespace)
