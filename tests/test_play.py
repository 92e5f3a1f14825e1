import csv
import os
import subprocess
import time

import pytest
from PIL import Image

import tiercel
from tiercel.play.window import Window


@pytest.fixture
def screen(find_program):
    """The environment of a virtual X screen."""
    find_program("xdotool")
    command = [
        find_program("Xvfb"),
        "-displayfd",
        "1",
        "-nolisten",
        "tcp",
        "-screen",
        "0",
        "1280x700x24",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}"}
        server.terminate()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def read_actions(path):
    return [row[-1] for row in csv.reader(path.read_text().splitlines())] if path.exists() else []


def test_keys_play_steer_and_quit(start_command, screen, tmp_path):
    def run_xdotool(*arguments):
        subprocess.run(["xdotool", *arguments], env=screen, check=True, timeout=60)

    log = tmp_path / "mine.csv"
    game = start_command("play", "fighter", "--record", log, "--out", "npc.tiercel", env=screen)
    wait_until(lambda: read_actions(log))
    run_xdotool("search", "--sync", "--onlyvisible", "--class", ".", "windowfocus", "--sync")
    run_xdotool("keydown", "f")
    wait_until(lambda: "Kick" in read_actions(log))
    run_xdotool("keyup", "f", "key", "Tab", "keydown", "space")
    wait_until(lambda: "Fireball" in read_actions(log))
    run_xdotool("keyup", "space", "key", "p", "b", "b", "b", "Escape")
    assert game.wait(60) == 0
    constraints = [
        rule for rule in tiercel.load(tmp_path / "npc.tiercel").rules() if rule.kind != "learned"
    ]
    assert "ban" in [rule.kind for rule in constraints]
    assert {"Wait", "Kick", "Fireball"} <= set(tiercel.read_recording(log).action_space.names)


def test_a_crash_keeps_the_recording(start_command, tmp_path):
    log = tmp_path / "mine.csv"
    game = start_command("play", "--record", log, env=os.environ | {"SDL_VIDEODRIVER": "dummy"})
    wait_until(lambda: len(read_actions(log)) > 5)
    game.kill()
    assert len(tiercel.read_recording(log)) >= 5


def test_watching_makes_a_gif_and_no_recording(run_command, tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    run_command(
        "play", "--watch", "--no-learn", "--decisions", 20, "--speed", 100, "--gif", "match.gif"
    )
    assert [path.name for path in tmp_path.iterdir()] == ["match.gif"]
    with Image.open(tmp_path / "match.gif") as video:
        assert video.n_frames > 10


@pytest.fixture
def drawn_panels(monkeypatch):
    """The game images and panels that the window draws."""
    drawn, draw = [], Window.draw
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(Window, "draw", lambda *one: (drawn.append(one[1:]), draw(*one)))
    return drawn


def test_any_rendering_game_shows_features_and_the_firing_rule(invoke, drawn_panels):
    rules = [f"IF obs[0] > {100 - index} THEN action = 0" for index in range(40)]
    rules += ["IF obs[3] > 0 THEN action = 1", "OTHERWISE action = 0"]
    agent = tiercel.compile_rules("\n".join(rules), "CartPole-v1")
    agent.save("npc")
    invoke("play", "CartPole-v1", "--npc", "npc", "--no-learn", "--decisions", 12, "--speed", 99)
    for pixels, panel in drawn_panels:
        assert pixels.shape == (400, 600, 3) and panel.rules == rules
        assert panel.firing_rules == [40 if float(dict(panel.features)["obs[3]"]) > 0 else 41]
    assert len(drawn_panels) == 12 and len({panel.action for _, panel in drawn_panels}) == 2


def test_play_options_in_other_games(invoke, drawn_panels, tmp_path):
    invoke("play", "Pendulum-v1", "--decisions", 2, "--max-rules", 7, "--out", "npc")
    assert tiercel.load(tmp_path / "npc").options == {"max_rules": 7}
    assert "cannot be watched" in invoke("play", "tiercel/Minefield-v0", fails=True)
    assert "--record" in invoke("play", "CartPole-v1", "--record", "log.csv", fails=True)
