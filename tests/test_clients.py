"""The clients in examples/clients, each in its real runtime."""

import math
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import tiercel
from tiercel.serve.godot_listener import GodotListener
from tiercel.training.team_trainer import RolePolicy, TeamTrainer

# Each driver plays the same game with two guards and a scout, and prints their actions. In frame
# n, NPC i observes n + i / 3, and has that reward. A guard's distance is missing in odd frames.
# NPC 0 is done in frame 2, NPC 1 may not fight in frame 3, and NPC 2 is truncated in frame 4.
JAVASCRIPT_DRIVER = """
import { CONTINUOUS, TiercelClient } from "./tiercel-client.mjs";
const guard = { name: "guard", features: ['clock "é"', "distance"], optional: ["distance"],
                actions: { move: ["Fight", "Flee"], aim: CONTINUOUS } };
const scout = { name: "scout", features: ["clock"], actions: { type: ["A", "B", "C"] } };
using client = new TiercelClient([guard, guard, scout], Number(process.argv[2]));
for (let frame = 0; ; frame++) {
  client.npcs.forEach((npc, i) => {
    npc.observation[0] = npc.reward = frame + i / 3;
    if (i < 2) npc.observation[1] = frame % 2 ? NaN : -1e-7;
  });
  if (frame == 2) client.npcs[0].done = true;
  client.npcs[1].mask = frame == 3 ? { move: [false, true] } : null;
  if (frame == 4) client.npcs[2].truncated = true;
  if (!(await client.exchange())) break;
  console.log(client.npcs.flatMap((npc) => Object.values(npc.action)).join(" "));
}
"""
CSHARP_DRIVER = r"""
using System; using System.Globalization; using System.Linq;
class Driver {
    static void Main(string[] args) {
        CultureInfo.CurrentCulture = new CultureInfo("de-DE");
        var guard = new TiercelRole("guard", "clock \"\u00e9\"", "distance").SetOptional("distance")
            .AddDiscrete("move", "Fight", "Flee").AddContinuous("aim");
        var scout = new TiercelRole("scout", "clock").AddDiscrete("type", "A", "B", "C");
        using (var client = new TiercelClient(new[] { guard, guard, scout }, int.Parse(args[0])))
        for (int frame = 0; ; frame++) {
            var npcs = client.Npcs;
            for (int i = 0; i < 3; i++) {
                npcs[i].Observation[0] = npcs[i].Reward = (float)(frame + i / 3.0);
                if (i < 2) npcs[i].Observation[1] = frame % 2 == 1 ? float.NaN : -1e-7f;
            }
            if (frame == 2) npcs[0].Done = true;
            npcs[1].Mask.Clear();
            if (frame == 3) npcs[1].Mask["move"] = new[] { false, true };
            if (frame == 4) npcs[2].Truncated = true;
            if (!client.Exchange()) break;
            Console.WriteLine(string.Join(" ", npcs.SelectMany(npc => npc.Action)
                .Select(value => value.ToString("G9", CultureInfo.InvariantCulture))));
        }
    }
}
"""
CPP_DRIVER = r"""
#include <cstdio>
#include "tiercel_client.hpp"
int main(int, char** argv) {
    tiercel::Role guard{
        "guard", {"clock \"é\"", "distance"}, {{"move", {"Fight", "Flee"}}, {"aim", {}}}};
    guard.optional = {"distance"};
    tiercel::Role scout{"scout", {"clock"}, {{"type", {"A", "B", "C"}}}};
    tiercel::Client client({guard, guard, scout}, std::stoi(argv[1]));
    auto& npcs = client.npcs;
    for (int frame = 0; ; frame++) {
        for (int i = 0; i < 3; i++) {
            npcs[i].observation[0] = npcs[i].reward = frame + i / 3.0;
            if (i < 2) npcs[i].observation[1] = frame % 2 ? NAN : -1e-7f;
        }
        if (frame == 2) npcs[0].done = true;
        npcs[1].mask.clear();
        if (frame == 3) npcs[1].mask["move"] = {false, true};
        if (frame == 4) npcs[2].truncated = true;
        if (!client.exchange()) break;
        for (auto& npc : npcs) for (float value : npc.action) std::printf("%.9g ", value);
        std::puts("");
    }
    std::fputs(client.error.c_str(), stderr);
    return !client.error.empty();
}
"""
# The driver's file name and source, the command that builds it, and the one that runs it.
DRIVERS = {
    "javascript": ("driver.mjs", JAVASCRIPT_DRIVER, "", "node driver.mjs"),
    "csharp": ("Driver.cs", CSHARP_DRIVER, "mcs Driver.cs TiercelClient.cs", "mono Driver.exe"),
    "cpp": (
        "driver.cpp",
        CPP_DRIVER,
        "g++ -std=c++17 -Wall -Wextra -Werror -fno-exceptions driver.cpp -o driver",
        "env ./driver",
    ),
}
FRAME_COUNT = 6


@pytest.fixture(scope="module", params=DRIVERS)
def start_driver(request, tmp_path_factory, find_program):
    file_name, source, *commands = DRIVERS[request.param]
    directory = tmp_path_factory.mktemp(request.param) / "clients"
    shutil.copytree(Path(__file__).parents[1] / "examples" / "clients", directory)
    (directory / file_name).write_text(source, "utf-8")
    *build, run = (
        [find_program(words[0]), *words[1:]] for words in map(str.split, commands) if words
    )
    for command in build:
        subprocess.run(command, cwd=directory, check=True)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return lambda port: subprocess.Popen([*run, str(port)], cwd=directory, **pipes)


def test_the_server_receives_the_games_steps_and_the_game_its_actions(start_driver):
    transitions = []

    def create_policy(role):
        agent = tiercel.Agent(role.observation_space, role.action_space, len(role.name))
        agent.trainer.add_transitions = transitions.extend
        if role.name == "guard":
            assert role.observation_space.names == ('clock "é"', "distance")
            agent.order("PIN IF distance < 0 THEN aim = -0.00002")
        return RolePolicy(agent)

    with closing(GodotListener(0, 60)) as listener, start_driver(listener.port) as game:
        with listener.accept() as env:
            trainer = TeamTrainer(env, create_policy, 0)
            for _ in range(FRAME_COUNT):
                trainer.step()
        output, errors = game.communicate(timeout=60)
    assert game.returncode == 0, errors
    assert [role.name for role in env.roles] == ["guard", "scout"]
    played = np.loadtxt(output.splitlines())
    # The step that follows a truncation gives no transition.
    expected_keys = [(frame, index) for frame in range(FRAME_COUNT) for index in range(3)]
    expected_keys.remove((4, 2))
    for (frame, index), transition in zip(expected_keys, transitions, strict=True):
        state = [frame + index / 3, math.nan if frame % 2 else -1e-7][: 2 - index // 2]
        agent = trainer.policies[index // 2].agent
        [obs] = agent.state_encoder.decode_observations(transition.state[None])
        np.testing.assert_array_equal(obs, np.float32(state))
        assert transition.reward == pytest.approx(frame + 1 + index / 3)
        assert transition.terminated == ((frame, index) == (1, 0))
        assert transition.truncated == ((frame, index) == (3, 2))
        assert transition.action_mask[0] == ((frame, index) != (3, 1))
        action = agent.actions.decode(transition.encoded_action)
        assert played[frame, 2 * index : 2 * index + 2] == pytest.approx(
            np.hstack([*action.values()])
        )
    assert played[0, 1] == pytest.approx(-0.00002, abs=1e-6)


def test_a_lost_connection_is_an_error(start_driver):
    with closing(GodotListener(0, 60)) as listener, start_driver(listener.port) as game:
        with pytest.raises(InterruptedError), listener.accept():
            raise InterruptedError
        _, errors = game.communicate(timeout=60)
    assert game.returncode != 0 and "Tiercel closed the connection" in errors
