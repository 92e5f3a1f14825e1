import socket
import threading
import time

import pytest
from fuzzing import corrupt_bytes, parse_or_none
from gamebots_server import MockServer, create_batch, create_handshake
from hypothesis import given

from tiercel.games.shooter import Attribute, Behavior
from tiercel.games.unreal.env import Unreal
from tiercel.games.unreal.protocol import Message
from tiercel.games.unreal.world_state import WorldState

ENEMY = "PLR {Id Hunter} {Spectator False} {Name The Hunter} {Location 300,0,0}"
FLAK = "INV {Id Flak0} {Location 0,1000,0} {Type XWeapons.FlakCannonPickup}"


@pytest.fixture
def server():
    with MockServer() as mock_server:
        yield mock_server
        mock_server.shutdown()


@pytest.fixture
def env(server):
    with Unreal(port=server.port, opponent="none", frags=2, timeout=2) as unreal_env:
        unreal_env.reset(seed=0)
        yield unreal_env


def step_with_messages(env, server, lines, behavior=Behavior.StopShooting):
    server.handlers["Tiercel"].send_lines(*lines)
    return env.step(behavior)


@pytest.mark.parametrize(
    ("lines", "attribute", "behavior", "expected_commands"),
    [
        (
            ["AIN {Id Flak} {Type XWeapons.FlakCannon}", *create_batch()],
            Attribute.HasBetterWeapon,
            Behavior.ChangeToBetterWeapon,
            ["CHANGEWEAPON {Id Flak}"],
        ),
        (
            create_batch(ENEMY),
            Attribute.SeeAnyEnemy,
            Behavior.Engage,
            ["SHOOT {Target Hunter} {Location 300.00,0.00,0.00}", "STOP", "TURNTO {Target Hunter}"],
        ),
        (
            create_batch(is_shooting=True),
            Attribute.IsShooting,
            Behavior.StopShooting,
            ["STOPSHOOT"],
        ),
        (
            ["DAM {Damage 20}", *create_batch()],
            Attribute.IsBeingDamaged,
            Behavior.RespondToHit,
            ["STOP", "ROTATE {Amount 21845}"],
        ),
        (
            create_batch(ENEMY),
            Attribute.LastEnemy,
            Behavior.Pursue,
            ["MOVE {FirstLocation 300.00,0.00,0.00}"],
        ),
        (
            create_batch(FLAK),
            Attribute.SeeAnyReachableItemAndWantIt,
            Behavior.GrabItem,
            ["MOVE {FirstLocation 1000.00,0.00,0.00}"],
        ),
        (
            create_batch(FLAK, position="1000,0,0"),
            Attribute.SeeAnyReachableItemAndWantIt,
            Behavior.GrabItem,
            ["MOVE {FirstLocation 1000.00,1000.00,0.00}", "JUMP"],
        ),
        (
            create_batch(health=30),
            Attribute.CanRunAlongMedKit,
            Behavior.GetMedicalKit,
            ["MOVE {FirstLocation 1000.00,0.00,0.00}"],
        ),
        (
            ["WAL {Id x}", *create_batch()],
            Attribute.IsColliding,
            Behavior.Walk,
            ["MOVE {FirstLocation 1000.00,0.00,0.00}", "JUMP"],
        ),
    ],
)
def test_messages_set_attribute_and_behavior_sends_commands(
    env, server, lines, attribute, behavior, expected_commands
):
    assert not step_with_messages(env, server, create_batch())[0][attribute]
    assert step_with_messages(env, server, ["NEWS {Of nothing}", "", "}{", *lines])[0][attribute]
    step_with_messages(env, server, create_batch(), behavior)
    commands = server.handlers["Tiercel"].pop_commands(2 + len(expected_commands))
    assert commands[2:] == expected_commands


def test_frags_deaths_and_rewards(env, server):
    unrelated_kill = "KIL {Id A} {Killer B}"
    own_kill = ["HIT {Id Hunter} {Damage 40}", "KIL {Id Hunter} {Killer Tiercel}"]
    _, reward, terminated, _, info = step_with_messages(
        env, server, [unrelated_kill, *own_kill, *create_batch()]
    )
    assert (reward, terminated, info["kills"]) == (1.4, False, 1)
    death = ["DAM {Damage 70}", "DIE {Killer Hunter}", "SPW"]
    obs, reward, _, _, info = step_with_messages(
        env, server, [*death, *create_batch(weapon="None")]
    )
    assert (reward, info["score_difference"], obs[Attribute.HasAnyLoadedWeapon]) == (-1.7, 0, 0)
    assert step_with_messages(env, server, ["DIE {Killer Hunter}"])[2]


def test_fin_message_truncates_episode(env, server):
    assert step_with_messages(env, server, ["FIN"])[2:4] == (False, True)


def test_opponent_controls_second_bot(server):
    server.password = "open sesame"
    with Unreal(port=server.port, password="open sesame") as env:
        env.reset(seed=0)

        def send_enemy_to_opponent():
            while "Hunter" not in server.handlers:
                time.sleep(0.01)
            handler = server.handlers["Hunter"]
            handler.pop_commands(1)
            handler.send_lines(*create_batch(ENEMY.replace("Hunter", "Tiercel")))
            opponent_commands.extend(handler.pop_commands(1))
            server.handlers["Tiercel"].send_lines(*create_batch())

        opponent_commands = []
        threading.Thread(target=send_enemy_to_opponent, daemon=True).start()
        assert env.step(Behavior.Walk)[4]["opponent_action"] == Behavior.Engage
        assert opponent_commands[0].startswith("SHOOT {Target Tiercel}")


@pytest.mark.parametrize(
    ("lines", "error_type", "message"),
    [
        (["X" * 70_000], ValueError, "over 65,536 bytes"),
        (create_batch(position="1,2"), ValueError, "SLF has Location = '1,2'"),
        (["DAM {Flaming True}"], ValueError, "DAM has no Damage"),
        (["UPD {Loc 0,0,0}"], ConnectionError, "no batch within the timeout of 2 s"),
    ],
    ids=["long_line", "malformed_field", "missing_field", "timeout"],
)
def test_protocol_error_is_reported_and_reset_recovers(env, server, lines, error_type, message):
    with pytest.raises(error_type, match=message):
        step_with_messages(env, server, lines)
    assert env.reset()[0][Attribute.HasAnyLoadedWeapon]


def test_lost_connection_raises_connection_error(env, server):
    server.handlers["Tiercel"].connection.shutdown(socket.SHUT_RDWR)
    with pytest.raises(ConnectionError, match="was lost"):
        env.step(0)


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [("greeting", "HELLO_BOT {ServerFull True}", "is full"), ("password", "other", "password")],
)
def test_rejected_handshake_raises_value_error(server, setting, value, message):
    setattr(server, setting, value)
    with pytest.raises(ValueError, match=message):
        Unreal(port=server.port, password="wrong").reset()


def parse_transcript(content):
    world = WorldState()
    for line in content.decode(errors="replace").split("\n"):
        world.apply_message(Message(line))
    return world


TRANSCRIPT = "\n".join(
    [*create_handshake(), "AIN {Id Rifle} {Type Flak}", *create_batch()]
).encode()


def test_valid_transcript_gives_path_around_impassable_edge():
    assert parse_transcript(TRANSCRIPT).graph.get_path_length((0, 0, 0), (0, 999, 0)) == 3 * 1001


@given(corrupt_bytes(TRANSCRIPT))
def test_corrupt_transcript_is_parsed_or_raises_value_error(content):
    world = parse_or_none(parse_transcript, content)
    if world and world.graph:
        assert world.graph.get_path_length((0, 0, 0), (0, 999, 0)) >= 0
