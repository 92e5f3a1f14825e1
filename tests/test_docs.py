import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tiercel

ROOT = Path(__file__).parents[1]


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)


def test_the_tutorial(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    output = subprocess.check_output(
        ["bash", "-ec", "".join(read_code_blocks("docs/tutorial.md", "sh"))],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
        text=True,
    )
    soldier_rules, changes, guard_rules = read_code_blocks("docs/tutorial.md", "text")
    assert soldier_rules in (tmp_path / "soldier.txt").read_text()
    assert guard_rules in (tmp_path / "guard.txt").read_text()
    soldier, careful, veteran = (
        tiercel.load(tmp_path / f"{name}.tiercel") for name in ("soldier", "careful", "veteran")
    )
    range_change, *regions = changes.splitlines()
    assert str(tiercel.diff(soldier, careful)).splitlines() == regions
    assert range_change in (tmp_path / "changes.txt").read_text()
    assert "< 8  # Too close to the blast." in veteran.rules_text()
    assert "\n2 proved." in output and "The baseline, on the same seeds" in output
    verdicts = tiercel.verify(soldier, (tmp_path / "soldier.spec").read_text()).verdicts
    assert [verdict.status for verdict in verdicts] == ["proved", "refuted"]
    assert float(re.findall(r"mean score difference .*, return (\S+)", output)[0]) > 4
    assert "class Soldier" in (tmp_path / "Soldier.cs").read_text()
    before, after = map(float, re.findall(r"episodes: mean return (\S+)", output))
    assert after > before + 3
    rules = tiercel.load(tmp_path / "trained.tiercel").rules()
    assert [rule.kind for rule in rules[:2]] == ["ban", "pin"]
    assert any("knight" in rule.statement for rule in rules)


@pytest.mark.parametrize("page", ["README.md", "docs/library.md"])
def test_the_python_examples(page, tmp_path):
    script = "".join(read_code_blocks(page, "python"))
    assert "THEN" in subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    )


def test_the_example_of_every_kind_of_rule_compiles():
    agent = tiercel.compile_rules(read_code_blocks("docs/rules.md", "text")[0])
    assert {rule.kind for rule in agent.rules()} == {"learned", "pin", "ban"}
