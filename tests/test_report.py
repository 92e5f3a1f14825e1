import csv
from unittest import mock

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from playwright.sync_api import sync_playwright
from tensorboardX.proto.event_pb2 import Event

import tiercel
from tiercel.learners.td_falcon import TdFalcon
from tiercel.report.page import Evaluation, render_imitation_report, write_report
from tiercel.report.replay import ReplayFrame, sample_replay
from tiercel.training.checkpoints import TrainingRun
from tiercel.training.collector import Episode
from tiercel.training.run_files import EpisodeMetrics, RunFiles


@pytest.fixture
def open_page(find_program):
    """Opens a page. A script error, or a request for anything else, fails the test."""
    errors = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=find_program("chromium")).new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda one: one.url.endswith(".html") or errors.append(one.url))

        def visit(path):
            page.goto(path.as_uri())
            return page

        yield visit
    assert not errors


def test_a_runs_report_and_metrics(run_command, open_page, tmp_path):
    run_command("train", "--steps", 12_000, "--tensorboard", "board")
    agent, page = tiercel.load(tmp_path / "npc.tiercel"), open_page(tmp_path / "npc.tiercel.html")
    assert page.locator("#rules tr:visible").count() == len(agent)
    page.fill("#search", "then engage")
    engage_count = sum("THEN Engage" in rule.statement for rule in agent.rules())
    assert page.locator("#rules tr:visible").count() == engage_count > 0
    for _ in range(3):
        page.click("#next")
    assert page.inner_text("#caption").startswith("Decision 4 of")
    state = np.float32(page.locator("#features td:nth-child(2)").all_inner_texts())
    assert f"Because: {agent.explain(state)[0].statement.split(' ELSE ')[0]}" in page.inner_text(
        "#explanation"
    )
    assert page.is_visible("#scene") and page.locator("polyline").count() == 2
    assert page.locator("#start").count() == 1
    assert page.locator(".axis").all_text_contents()[0] == "Training steps"
    assert page.locator(".greedy").count() >= 2 and page.locator("#action-counts tr").count() > 2
    assert "from 20 episodes" in page.inner_text("body")
    page.fill("#search", "")
    for row in page.locator("#rules tr:has(button)").all():
        row.locator("button").click()
        assert row.locator(".rule").inner_text().split(" ELSE ")[0] in page.inner_text(
            "#explanation"
        )
        assert row.get_attribute("class") == "firing" and page.locator(".firing").count() == 1

    episodes = list(csv.DictReader((tmp_path / "npc.tiercel.csv").read_text().splitlines()))
    [events] = (path.read_bytes() for path in (tmp_path / "board").iterdir())
    logged = []
    while events:  # A record is a length, its checksum, an event and its checksum.
        size = int.from_bytes(events[:8], "little")
        logged += Event.FromString(events[12 : 12 + size]).summary.value
        events = events[16 + size :]
    scores = [one.simple_value for one in logged if one.tag == "episode/score_difference"]
    assert scores == [float(episode["score_difference"]) for episode in episodes] != []


def test_markup_in_names_stays_text(open_page, tmp_path):
    names = ["</script><script>throw 1</script>", "<img src=x>"]
    agent = tiercel.Agent(tiercel.NamedBox(names), tiercel.NamedDiscrete(names))
    agent.imitate([[0, 0], [1, 1]], [0, 1])
    run = TrainingRun(agent, RunFiles(tmp_path / "npc"))
    write_report(run, names[1], sample_replay(agent), None)
    page = open_page(run.files.report.path)
    assert page.locator("#features td:first-child").all_inner_texts() == names
    assert names[1] in page.inner_text("#rules") and not page.locator("img").count()


def test_the_curve_and_the_changes_of_a_known_run(open_page, tmp_path):
    rules = "SENSES 1\nACTIONS ONE OF Flee, Fight\nIF obs < {} THEN Flee\nOTHERWISE Fight"
    old, new = (tiercel.compile_rules(rules.format(threshold)) for threshold in (3, 7))
    run = TrainingRun(new, RunFiles(tmp_path / "npc"))
    run.metrics = [EpisodeMetrics(step, step / 10, 1, 2, None) for step in (0, 50, 100)]
    start, final = ([Episode(reward, 1, {})] * 2 for reward in (2.0, 8.0))
    frames = [ReplayFrame(np.float32([value]), np.ones(2, bool)) for value in range(10)]
    write_report(run, "Test", frames[:2], old, Evaluation([], start, {100: final}, frames, 2))
    page = open_page(run.files.report.path)
    assert page.locator("#changes td").all_inner_texts() == ["3 <= obs < 7", "Fight", "Flee", "4"]
    ticks = page.locator("text[text-anchor=end]").all()
    heights = {tick.text_content(): tick.get_attribute("y") for tick in ticks}
    assert f" {heights['2']}H" in page.get_attribute("#start", "d")
    assert page.get_attribute(".greedy circle", "cy") == heights["8"]


def test_the_report_of_an_imitation(invoke, open_page, tmp_path):
    healths = np.random.default_rng(0).integers(100, size=500)
    actions = np.where(healths < 30, "Flee", "<b>Fight")
    actions[-7:] = "Dance"  # The copy sees none of these.
    rows = map("{},{},{}".format, range(500), healths, actions, strict=True)
    (tmp_path / "log.csv").write_text("\n".join(["frame,health,action", *rows]))
    invoke("imitate", "log.csv")
    page = open_page(tmp_path / "npc.tiercel.html")
    header, *body = (row.split("\t") for row in page.inner_text("#confusions").splitlines() if row)
    played = np.where(healths < 30, "Flee", "<b>Fight")[400:]
    names = ["<b>Fight", "Flee", "Dance"]
    assert header[1:-1] == [row[0] for row in body] == ['"<b>Fight"', *names[1:]]
    for name, (_, *counts, _) in zip(names, body, strict=True):
        expected = [((actions[400:] == name) & (played == one)).sum() for one in names]
        assert list(map(int, counts)) == expected
    assert page.locator("#roles td").all_inner_texts() == ["frame", "health", "action"]
    assert "agreement" in page.inner_text("#rules")


def test_falcon_rules_are_not_listed_again_for_each_replay_frame():
    agent = tiercel.Agent(Box(0, 1, (2,)), Discrete(2), strategy="il")
    agent.imitate(np.random.default_rng(0).random((30, 2)), [0, 1] * 15)
    with mock.patch.object(
        TdFalcon, "get_rules", autospec=True, side_effect=TdFalcon.get_rules
    ) as spy:
        render_imitation_report(agent, "npc", ["log.csv"], {}, None)
    assert 0 < spy.call_count < 10
