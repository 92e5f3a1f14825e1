"""The numbers of actions and labels, and the order of features, from one export to the next."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Dict
from hypothesis import given, settings
from hypothesis import strategies as st
from runtimes import execute

import tiercel
from tiercel.cli.absorb import absorb
from tiercel.cli.export import export
from tiercel.export.numbering import Numbering, apply_numbering, load_numbering
from tiercel.rules.declarations import INFERRED_LABELS_COMMENT
from tiercel.training.roles import Role

RULES = "IF enemy = wolf THEN Attack\nIF health < 30 THEN Flee\nOTHERWISE Patrol\n"
FIRST_LOG = f"""{INFERRED_LABELS_COMMENT}
SENSE health NUMBER
SENSE enemy ONE OF bear, wolf
ACTIONS ONE OF Attack, Flee, Hide, Patrol"""
SECOND_LOG = f"""{INFERRED_LABELS_COMMENT}
SENSE enemy ONE OF bear, cat, wolf
SENSE health NUMBER
ACTIONS ONE OF Attack, Dodge, Flee, Patrol"""
GAME = "SENSE enemy ONE OF wolf, bear\nSENSE health NUMBER\nACTIONS ONE OF Patrol, Flee, Attack"
# A wolf, and a bear at low and at high health, in the numbers of the first log.
OBSERVATIONS, ACTIONS = [[50, 1], [10, 0], [50, 0]], [0, 1, 3]


@pytest.fixture(autouse=True)
def agent_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, declarations in {"first": FIRST_LOG, "second": SECOND_LOG, "game": GAME}.items():
        tiercel.compile_rules(RULES + declarations).save(name)


def export_onnx(name, output="npc.onnx", **options):
    """Return the export's actions for OBSERVATIONS."""
    export(Path(name), "onnx", Path(output), force=True, **options)
    return onnxruntime.InferenceSession(output).run(None, {"obs": OBSERVATIONS})[0].tolist()


def test_numbers_from_a_log_survive_a_new_log_and_training_in_a_game(capsys):
    for name in ("first", "second", "game", "game"):
        assert export_onnx(name) == ACTIONS
        assert ("--renumber" in capsys.readouterr().err) == (name != "first")
    assert load_numbering(Path("npc.onnx")).role.action_space.names[3:] == ("Patrol", "Dodge")
    export(Path("game"), "onnx", Path("npc.onnx"), force=True, renumber=True)
    assert "Attack from 0 to 2" in capsys.readouterr().err


def test_numbers_that_a_game_declares_follow_the_game_with_a_notice(capsys):
    tiercel.compile_rules(RULES + GAME.replace("Patrol, Flee", "Flee, Patrol")).save("changed")
    for name in ("game", "changed"):
        export(Path(name), "lua", Path("npc.lua"), force=True)
    assert "Flee from 1 to 0, Patrol from 0 to 1." in capsys.readouterr().err
    assert "Flee = 0," in Path("npc.lua").read_text()


@pytest.mark.parametrize("target", ["csharp", "cpp", "gdscript", "javascript", "lua", "onnx", None])
def test_numbers_come_from_any_export_or_an_agent_file(target):
    if target:
        export(Path("first"), target, Path("old"))
    assert export_onnx("game", numbers_path=Path("old" if target else "first")) == ACTIONS


def test_absorb_reads_the_state_of_an_export_with_kept_numbers(find_program, tmp_path):
    for name in ("first", "game"):
        export(Path(name), "javascript", Path("npc.mjs"), force=True)
    Path("driver.mjs").write_text(
        """import Npc from "./npc.mjs";
        const npc = new Npc();
        for (let i = 0; i < 5; i++) npc.imitate([10, Npc.EnemyLabel.Bear], [Npc.Action.Hide]);
        console.log(JSON.stringify(npc.saveState()));"""
    )
    Path("state").write_text(execute(find_program, tmp_path, "node driver.mjs"))
    with pytest.raises(ValueError, match="--numbers-from"):
        absorb(Path("game"), Path("state"), Path("new"))
    absorb(Path("game"), Path("state"), Path("new"), numbers_path=Path("npc.mjs"))
    assert tiercel.load("new").explain({"health": 10, "enemy": "bear"}).action == "Hide"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class Guard {}", "neither an agent file nor an export"),
        ("// For the next export: {]}", "is damaged"),
        ("// For the next export: " + json.dumps({"observation_space": 1}), "is damaged"),
    ],
)
def test_a_file_without_valid_numbers_is_refused(text, message):
    Path("old").write_text(text)
    with pytest.raises(ValueError, match=message):
        export_onnx("game", numbers_path=Path("old"))


def test_an_unrelated_export_is_replaced_as_it_is():
    tiercel.compile_rules(
        f"{INFERRED_LABELS_COMMENT}\nSENSES 5\nACTIONS ONE OF A, B\nOTHERWISE B"
    ).save("other")
    export(Path("other"), "onnx", Path("npc.onnx"))
    assert export_onnx("first") == ACTIONS


LABEL_LISTS = st.lists(st.sampled_from("BCDE"), unique=True).flatmap(
    lambda labels: st.permutations(["A", *labels])
)


@settings(max_examples=25)
@given(LABEL_LISTS, LABEL_LISTS, st.permutations("xyz"))
def test_old_numbers_are_kept_and_decisions_keep_their_names(old_labels, labels, old_features):
    agent = tiercel.Agent(tiercel.NamedBox(list("xyz")), Dict(move=tiercel.NamedDiscrete(labels)))
    for feature, label in zip("xyz", labels[::-1], strict=False):
        agent.order(f"PIN IF {feature} > 0 THEN {label}")
    old = Role("old", tiercel.NamedBox(old_features), tiercel.NamedDiscrete(old_labels))
    kept = apply_numbering(agent, Numbering(old, True))
    assert list(kept.action_space["move"].names[: len(old_labels)]) == old_labels
    for feature, label in zip("xyz", labels[::-1], strict=False):
        action = kept.act(1.0 * (np.array(old_features) == feature))["move"]
        assert kept.action_space["move"].names[action] == label
