"""`verify`, `diff`, `eval --baseline`, and the rule text that a designer edits."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from scipy.stats import ttest_rel

import tiercel
from tiercel.storage import agent_file

DECLARATIONS = """
SENSE health FROM 0 TO 100
SENSE distance NUMBER
SENSE armed FLAG
ACTIONS ONE OF Attack, Flee, Patrol
"""
GUARD = "IF health < 30 THEN Flee\nIF armed AND distance <= 20 THEN Attack\nOTHERWISE Patrol"


def compile_guard(rules=GUARD):
    return tiercel.compile_rules(rules + DECLARATIONS)


def test_verify_prints_a_counterexample_that_explain_takes(invoke, tmp_path):
    compile_guard().save("npc")
    specification = tmp_path / "spec"
    specification.write_text("EXPECT Flee IF health < 10\nEXPECT NOT Attack IF distance > 20  # ok")
    output = invoke("verify", "npc", "spec")
    assert "2 proved." in output and "no action mask" in output
    specification.write_text("EXPECT Attack, Patrol IF health >= 29\nEXPECT Flee IF health > 100")
    lines = invoke("verify", "npc", "spec", fails=True).splitlines()
    assert lines[:6] == [
        "Line 1: refuted: EXPECT Attack, Patrol IF health >= 29",
        "    Counterexample: health=29 distance=0 armed=false",
        "    Action: Flee",
        "    Because: IF health < 30 THEN Flee",
        "Line 2: proved: EXPECT Flee IF health > 100",
        "    No state meets its conditions.",
    ]
    assert invoke("explain", "npc", *lines[1].split()[1:]).startswith("Flee")
    output = invoke("verify", "npc", "spec", "--json", fails=True)
    verdict = json.loads(output.splitlines()[0])["verdicts"][0]
    assert verdict["counterexample"] == {"health": 29, "distance": 0, "armed": False}


def test_the_examples_in_the_manual():
    page = (Path(__file__).parents[1] / "docs" / "review.md").read_text("utf-8")
    rules, specification, verdicts, changes = re.findall(r"^```text\n(.*?)\n```", page, re.M | re.S)
    old, new = map(tiercel.compile_rules, (rules, rules.replace("30", "40").replace("25", "20")))
    assert str(tiercel.verify(old, specification)) == verdicts
    assert str(tiercel.diff(old, new)) == changes


def test_keywords_of_specifications_are_valid_names():
    text = "SENSE expect FLAG\nSENSE action FLAG\nACTIONS ONE OF Expect, Unless\n"
    agent = tiercel.compile_rules(text + "IF expect AND action THEN Expect\nOTHERWISE Unless")
    assert tiercel.verify(agent, "EXPECT Expect IF expect AND action\nexpect unless if not action")


def test_diff_is_ordered_by_remembered_states_and_ignores_harmless_reordering(invoke):
    written = compile_guard()
    states = np.float32([(health, 10, health % 2) for health in range(0, 100)] * 2)
    imitated = written.create_untrained()
    imitated.imitate(states, written.act_batch(states))
    edited = compile_guard("IF health < 33 THEN Flee\nIF health > 90 THEN Flee\n" + GUARD)
    result = tiercel.diff(imitated, edited)
    counts = [change.count for change in result.changes]
    assert counts == sorted(counts, reverse=True) and result.state_count == 200
    assert sum(counts) == (imitated.act_batch(states) != edited.act_batch(states)).sum() > 0

    written.save("old")
    edited.save("new")
    assert invoke("diff", "old", "new", "--exit-code", fails=True).splitlines()[:3] == [
        "IF 30 <= health < 33 AND distance <= 20 AND armed THEN Flee  # was Attack",
        "IF health > 90 AND distance <= 20 AND armed THEN Flee  # was Attack",
        "IF 30 <= health < 33 THEN Flee  # was Patrol",
    ]
    data = json.loads(invoke("diff", "old", "new", "--json", "--limit", 3))
    assert data["change_count"] == 4
    assert data["changes"][2]["exceptions"] == [["distance <= 20", "armed"]]
    first, second, *others = "IF health > 90 THEN Flee", *GUARD.splitlines()
    assert not tiercel.diff(
        compile_guard("\n".join([first, second, *others])),
        compile_guard("\n".join([second, first, *others])),
    )


def test_diff_matches_features_and_labels_by_name():
    declarations = """
        SENSE armed FLAG
        SENSE ammo NUMBER
        SENSE distance NUMBER
        SENSE health FROM 0 TO 100
        ACTIONS ONE OF Patrol, Flee, Attack"""
    assert not tiercel.diff(compile_guard(), tiercel.compile_rules(GUARD + declarations))
    other = tiercel.compile_rules(f"PIN IF DELTA(ammo) < 0 THEN Flee\n{GUARD}{declarations}")
    for result in (tiercel.diff(compile_guard(), other), tiercel.diff(other, compile_guard())):
        assert result and all("DELTA(ammo) < 0" in one.conditions for one in result.changes)
    result = tiercel.diff(*(tiercel.Agent(Discrete(2), Box(-high, high)) for high in (1, 2)))
    assert result and str(result) == "# The range of action was -1 to 1, and is -2 to 2."
    with pytest.raises(ValueError, match="Neither agent"):
        tiercel.diff(compile_guard(), tiercel.Agent(Discrete(2), Discrete(3)))


def test_diff_as_a_git_driver(find_program, tmp_path):
    def run_git(*arguments):
        command = [
            find_program("git"),
            "-c",
            f"diff.tiercel.command={sys.executable} -m tiercel diff",
        ]
        env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.check_output([*command, *arguments], cwd=tmp_path, env=env, text=True)

    (tmp_path / ".gitattributes").write_text("*.tiercel diff=tiercel")
    compile_guard().save(tmp_path / "npc.tiercel")
    run_git("init", "--quiet")
    run_git("add", ".")
    compile_guard(GUARD.replace("<= 20", "<= 25")).save(tmp_path / "npc.tiercel")
    expected = "IF health >= 30 AND 20 < distance <= 25 AND armed THEN Attack  # was Patrol\n"
    assert run_git("diff") == f"--- a/npc.tiercel\n+++ b/npc.tiercel\n{expected}"


def test_the_git_driver_survives_added_and_damaged_files(invoke, tmp_path):
    compile_guard().save("npc")
    (tmp_path / "damaged").write_text("?")
    assert "+OTHERWISE Patrol" in invoke("diff", "npc", "/dev/null", ".", ".", "npc", 0, 0)
    assert "cannot be compared" in invoke("diff", "npc", "damaged", 0, 0, "npc", 0, 0)


def test_eval_pairs_seeds_and_gates(invoke):
    returns = {}
    for name, feature in (("good", 3), ("poor", 2)):
        rules = f"IF obs[{feature}] > 0 THEN action = 1\nOTHERWISE action = 0"
        tiercel.compile_rules(rules, "CartPole-v1").save(name)
        env, returns[name] = gymnasium.make("CartPole-v1"), []
        for seed in range(5, 10):
            step = env.reset(seed=seed)[0], 0, False, False
            returns[name].append(0)
            while not (step[2] or step[3]):
                step = env.step(int(step[0][feature] > 0))
                returns[name][-1] += step[1]
    arguments = "CartPole-v1", "--episodes", 5, "--seed", 1
    data = json.loads(invoke("eval", "good", *arguments, "--baseline", "poor", "--json"))
    assert [episode["return"] for episode in data["results"]] == returns["good"]
    assert [episode["return"] for episode in data["baseline"]["results"]] == returns["poor"]
    mean, margin = data["difference"]["mean_return"], data["difference"]["return_margin"]
    interval = ttest_rel(returns["good"], returns["poor"]).confidence_interval()
    assert (mean - margin, mean + margin) == pytest.approx(tuple(interval))

    invoke("eval", "good", *arguments, "--fail-under", data["mean_return"])
    invoke("eval", "good", *arguments, "--fail-under", data["mean_return"] + 0.1, fails=True)
    against_good = "eval", "poor", *arguments, "--baseline", "good", "--max-regression"
    assert "The return is lower" in invoke(*against_good, mean)
    assert "below the baseline's" in invoke(*against_good, mean - 1, fails=True)
    assert "finite" in invoke("eval", "good", *arguments, "--fail-under", "nan", fails=True)


def test_eval_reports_numeric_info(invoke, deathmatch):
    tiercel.Agent(deathmatch.observation_space, deathmatch.action_space).save("npc")
    data = json.loads(invoke("eval", "npc", "tiercel/Deathmatch-v0", "--episodes", 2, "--json"))
    scores = [episode["info"]["score_difference"] for episode in data["results"]]
    assert np.mean(scores) == data["mean_info"]["score_difference"] == data["mean_score_difference"]


def test_compile_warns_of_unreachable_and_contradictory_lines(invoke, tmp_path):
    lines = {
        "IF health < 30 THEN Flee": "",
        "IF health < 20 AND armed THEN Attack": "line 1 matches first. It contradicts line 1.",
        "IF armed THEN Attack": "",
        "IF distance > 5 THEN Patrol": "",
        "IF NOT armed AND distance < 9 THEN Patrol": "",
        "IF NOT armed AND health > 50 THEN Patrol": "unreachable: line 4 or 5 matches first.",
        "IF health > 100 THEN Flee": "no observation meets all of its conditions.",
        "PIN IF health + distance < 0 AND distance > 0 THEN Flee": "all of its conditions.",
        "PIN IF distance > 90 THEN Patrol": "the ban in line 10, which takes precedence.",
        "NEVER Patrol IF distance > 99": "",
        "OTHERWISE Patrol": "",
    }
    text = "\n".join(lines) + DECLARATIONS
    expected = {number: one for number, one in enumerate(lines.values(), 1) if one}
    warnings = dict(tiercel.check_rules(text))
    assert warnings.keys() == expected.keys()
    assert all(warnings[number].endswith(one) for number, one in expected.items())
    (tmp_path / "rules.txt").write_text(text)
    assert "rules.txt: Line 6: This rule is unreachable" in invoke("compile", "rules.txt")
    [warning] = tiercel.check_rules("NEVER Attack IF distance < 25\n" + GUARD + DECLARATIONS)
    assert str(warning) == "Line 3: This rule contradicts a ban: line 1 matches wherever it does."


COMMENTED = """\
# The gate guard.
# 5 rules. The first rule that matches acts.
# Knights are too strong.
NEVER Attack IF kind IN knight, ogre  # Tested in level 3.
PIN IF health < 5 THEN Flee  # "quoted" # twice
# Two lines
# of explanation.
IF health < 30 THEN Flee ELSE Hide, Attack  # agreement 0.9, support 12  # Tuned by Ana.
IF kind != rat THEN Attack  # value 2.5, support 3
OTHERWISE Hide  # The default.

SENSE health FROM 0 TO 100  # In percent.
# From the bestiary.
SENSE kind ONE OF knight, rat, ogre
ACTIONS ONE OF Attack, Flee, Hide
# The end."""


def test_comments_survive_compile_save_and_conversion(invoke, tmp_path):
    (tmp_path / "rules.txt").write_text(COMMENTED.replace("IN knight, ogre", "in Ogre,Knight"))
    invoke("compile", "rules.txt", "--out", "npc")
    expected = COMMENTED.replace("IN knight, ogre", "!= rat")
    assert invoke("rules", "npc") == f"{expected}\n"
    agent = tiercel.load("npc")
    for other in (agent.copy(), agent.add_history(), tiercel.compile_rules(expected)):
        assert other.rules_text() == expected
    agent.order("NEVER Hide IF health > 90  # No cowards.")
    assert "NEVER Hide IF health > 90  # No cowards.\n" in agent.rules_text()
    header, state = agent_file.read_agent_file(tmp_path / "npc")
    header["comments"][0][1] = ["# a\nPIN OTHERWISE Flee"]
    (tmp_path / "npc").write_bytes(agent_file.serialize_agent_file(header, state))
    assert "damaged" in invoke("rules", "npc", fails=True)


def test_agreement_and_value_have_different_names():
    env = gymnasium.make("CartPole-v1")
    agent = tiercel.Agent(env.observation_space, env.action_space)
    agent.imitate([[0, 0, -1, 0], [0, 0, 1, 0]], [0, 1])
    for one in (agent, agent.add_history(), tiercel.compile_rules(agent.rules_text())):
        assert one.rules_text().count("# agreement 1, support 1") == 2
    trained = tiercel.Agent(env.observation_space, env.action_space, strategy="ql")
    trained.learn(env, 50)
    assert {rule.measure for rule in trained.rules()} == {"value"}


@pytest.mark.parametrize(
    ("space", "declaration"),
    [
        (Box(-2, 2, (1,)), "ACTIONS 1 FROM -2 TO 2"),
        (Box(-0.4, 0.4, ()), "ACTIONS FROM -0.4 TO 0.4"),
        (Box(np.float32([-1, 0]), 1), "ACTIONS 2 FROM -1, 0 TO 1"),
        (tiercel.NamedBox(["aim", "to go"], -1, 1), 'ACTIONS aim, "to go" FROM -1 TO 1'),
        (MultiDiscrete([2, 3]), "ACTIONS 2, 3"),
        (
            Dict([("move", tiercel.NamedDiscrete(["from", "to"])), ("aim", Box(-4, 4, ()))]),
            "ACTION move ONE OF from, to\nACTION aim FROM -4 TO 4",
        ),
        (Dict(fire=MultiBinary(2)), 'ACTION fire {"type": "MultiBinary", "n": 2}'),
        (Tuple([Discrete(2)]), 'ACTIONS {"type": "Tuple", "parts": [{"type": "Discrete", "n": 2, '),
    ],
)
def test_action_spaces_are_declared_in_keywords(space, declaration):
    text = tiercel.Agent(Discrete(2), space).rules_text()
    assert declaration in text
    compiled = tiercel.compile_rules(f"{text}  # A comment.").action_space
    assert compiled == space and type(compiled) is type(space)


@pytest.mark.parametrize(
    ("declarations", "message"),
    [
        ("ACTION aim FROM 1 TO -1", "expected low <= high"),
        ("ACTION aim FROM -inf TO 1", "needs bounds"),
        ("ACTIONS 3 FROM 0, 0 TO 1", "2 bounds"),
        ("ACTIONS Left, Right", "ONE OF"),
        ("ACTION aim 2\nACTION aim 3", "declared twice"),
        ("ACTION aim 2\nACTIONS 3", "conflicts"),
    ],
)
def test_invalid_action_declarations(declarations, message):
    with pytest.raises(ValueError, match=message):
        tiercel.compile_rules(f"SENSES 1\n{declarations}")


def test_explain_asks_only_for_the_features_that_decide(invoke):
    compile_guard("IF health > 200 THEN Patrol\n" + GUARD).save("npc")
    assert invoke("explain", "npc", "health=5", "armed").splitlines() == [
        "Flee",
        "Because: IF health < 30 THEN Flee",
        "Runner-up: OTHERWISE Patrol",
    ]
    assert invoke("explain", "npc", "health=50").startswith("Patrol")
    assert invoke("explain", "npc", "health=250", "armed").startswith("Patrol")
    assert "['distance']" in invoke("explain", "npc", "health=50", "armed", fails=True)
    assert "['health']" in invoke("explain", "npc", fails=True)
