import signal
import struct
import threading
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from game_client import create_run_options, read_error, read_peak_memory
from hypothesis import given
from hypothesis import strategies as st
from test_docs import read_code_blocks
from unity_client import (
    GUARD,
    METHOD,
    SPECS,
    UnityClient,
    decode,
    decode_actions,
    encode,
    encode_handshake,
    encode_info,
    encode_message,
    encode_sensor,
    encode_sensors,
    encode_step,
    play_guards_and_thieves,
)

import tiercel
from tiercel.cli.team_setup import TeamSetup
from tiercel.recordings.unity_schema import UnityMessage
from tiercel.serve import unity_transport
from tiercel.serve.unity_env import UnityEnv, UnityListener, UnityOptions
from tiercel.serve.unity_names import read_names
from tiercel.training.team_trainer import RolePolicy, TeamTrainer

NAMES = """
[Guard]
continuous_actions = ["turn"]
discrete_actions = { side = ["Left", "Right", "Jump"], fire = ["Hold", "Fire"] }
sensors.VectorSensor_size1 = { name = "target", features = ["offset"] }

[Thief]
sensors.VectorSensor_size1.features = ["loot"]
"""
OPTIONS = UnityOptions(seed=0, time_scale=1, names={}, separate_roles=())
VECTOR = [encode_sensor("Vector", [0.5])]


def open_channel(port):
    """Each channel has its own connection, as each game does."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    return grpc.insecure_channel(f"127.0.0.1:{port}", options)


def create_env(messages, options=OPTIONS):
    """Return an environment that receives messages, and the list of its replies."""
    requests, replies = iter(messages), []

    def exchange(reply):
        reply.header.status = 200
        replies.append(reply.SerializeToString())
        if (request := next(requests, None)) is None:
            raise ConnectionError
        return UnityMessage.FromString(request).output

    return UnityEnv(exchange, options, lambda _: None), replies


def create_policy(role):
    return RolePolicy(tiercel.Agent(role.observation_space, role.action_space))


def test_two_behaviors_train_through_stop_play_and_resume(start_server, tmp_path):
    (tmp_path / "names.toml").write_text(NAMES)
    arguments = "--protocol", "unity", "--names", "names.toml", "--steps", 6000
    paths = [tmp_path / f"npc.{name}.tiercel" for name in ("Guard", "Thief")]
    generator = np.random.default_rng(0)
    server, port = start_server(*arguments, "--time-scale", 8, "--seed", 5)
    with open_channel(port) as channel:
        client = UnityClient(channel)
        handshake, reset = client.connect()
        initialization = decode(handshake, 3, 2)
        assert [initialization[number] for number in (1, 2, 5)] == [[5], [b"1.5.0"], [1]]
        assert decode(handshake, 3, 2, 4).keys() >= {1, 4, 6, 7}
        engine_channel = bytes.fromhex("2c3451e97e4fea11b238784f4387d1f7")
        assert decode(reset, 3, 1)[4] == [1]
        assert decode(reset, 3, 1)[5][0].startswith(engine_channel + struct.pack("<iif", 8, 2, 8))
        assert not play_guards_and_thieves(client, generator, 11)
        client.stop()
        assert "The game stopped. All steps so far are saved." in read_error(server)
        assert [tiercel.load(path).steps for path in paths] == [30, 10]
        client.connect()
        assert not play_guards_and_thieves(client, generator, 11)
        server.send_signal(signal.SIGTERM)
        assert server.wait(100) != 0 and "--resume" in server.stderr.read()
    assert [tiercel.load(path).steps for path in paths] == [60, 20]

    server, port = start_server(*arguments, "--resume")
    with open_channel(port) as channel:
        (client := UnityClient(channel)).connect()
        assert play_guards_and_thieves(client, generator, thief_frame=4)
    assert server.wait(100) == 0 and "from step 60." in server.stdout.read()
    guard, thief = map(tiercel.load, paths)
    assert 6000 <= guard.steps + thief.steps < 6005
    mask = {"side": [True, True, False]}
    observations = [{"BufferSensor": np.zeros((2, 2)), "target": [x]} for x in (-1, 1)]
    assert [guard.act(obs, mask)["side"] for obs in observations] == [0, 1]
    assert [thief.act({"loot": x}) for x in (-1, 1)] == [1, 0]
    assert "target.offset" in guard.rules()[0].statement + guard.rules()[1].statement
    assert all(path.with_suffix(".tiercel.html").exists() for path in paths)


def test_invalid_messages_are_refused_and_lose_no_step(start_server, tmp_path):
    server, port = start_server("--protocol", "unity", "--steps", 10**6, "--patience", 2)
    sensors, generator = encode_sensors(GUARD, 0.5), np.random.default_rng(0)
    camera = encode_sensor("CameraSensor", [], [3, 84, 84], compression=1)

    def encode_agent(sensors, spec=(0, [2]), **fields):
        return encode_step(
            {"New?team=0": [encode_info(9, sensors, **fields)]}, {"New?team=0": spec}
        )

    cases = [
        (b"\xff" * 100, "not ML-Agents' UnityMessageProto"),
        (bytes(2**22 + 1), "exceeds the limit of 4,194,304 bytes"),
        (encode_message(), "without rl_output"),
        (encode_agent([camera]), "'CameraSensor' is a camera"),
        (encode_agent([encode_sensor("Vector", [], [4096, 4096])]), "from 1 to 4,096"),
        (encode_agent(VECTOR, (0, [2**31 - 1])), "A branch size must be"),
        (encode_agent(VECTOR, (2**31 - 1, [])), "2147483647 continuous actions"),
        (encode_step({"New": [encode_info(9, VECTOR)]}, {}), "without its BrainParameters"),
        (encode_step({GUARD: [encode_info(0, sensors[:1])]}, {}), "have [4] values"),
        (encode_step({GUARD: [encode_info(0, sensors, np.nan)]}, {}), "The reward is nan"),
        (encode_step({GUARD: [encode_info(0, sensors, forbidden=[0])]}, {}), "has 1 flags"),
        (encode_step({GUARD: [encode_info(0, sensors, forbidden=[1] * 5)]}, {}), "allows no"),
        (encode_message(encode((1, encode((2, encode((2, b"\n\0" * 2_000_000))))))), "16,384"),
        (None, "did not answer within the timeout"),
    ]
    with open_channel(port) as channel:
        client = UnityClient(channel)
        assert decode_actions(client.send(encode_handshake("2.0.0"))) is None
        assert "version '2.0.0'" in read_error(server)
        for index, (message, expected_error) in enumerate(cases):
            client.connect()
            assert not play_guards_and_thieves(client, generator, 2, thief_frame=10)
            if message:
                with suppress(grpc.RpcError):  # gRPC itself refuses the oversized one.
                    assert decode_actions(client.send(message)) is None
            assert expected_error in read_error(server)
            assert tiercel.load(tmp_path / "npc.tiercel").steps == 3 * (index + 1)
        assert read_peak_memory(server) < 2**30
        assert client.step({GUARD: [encode_info(0, sensors)]}, SPECS) is None
        assert "without a handshake" in read_error(server)


def test_a_stalled_request_is_cancelled_and_a_new_game_replaces_a_crashed_one(monkeypatch):
    monkeypatch.setattr(unity_transport, "HANDSHAKE_TIMEOUT", 0.2)
    is_finished, replies = threading.Event(), []

    def run_games(port):
        with open_channel(port) as first, open_channel(port) as second:
            with pytest.raises(grpc.RpcError, match="CANCELLED"):
                first.stream_unary(METHOD)(iter(is_finished.wait, True))
            for client, other in ((first, second), (second, first)):
                (client := UnityClient(client)).connect()
                replies.append(UnityClient(other).step({GUARD: []}, SPECS))
                replies.append(client.step({"A": [encode_info(0, VECTOR)]}, {"A": (0, [2])}))

    with closing(UnityListener(0, 60, OPTIONS, print)) as listener:
        with pytest.raises(ValueError, match=f"Port {listener.port} cannot be used"):
            UnityListener(listener.port, 60, OPTIONS, print)
        games = threading.Thread(target=run_games, args=[listener.port])
        games.start()
        with pytest.raises(ValueError, match=r"took over 0\.2 seconds"), listener.accept():
            pass
        is_finished.set()
        with pytest.raises(ConnectionError, match="Another game"), listener.accept() as env:
            env.step({0: 1})
        with listener.accept() as env:
            assert env.num_envs == 1
        games.join()
    assert replies == [None, {"A": [([], [1])]}, None, None]


EVENTS = st.tuples(
    st.sampled_from(["A?team=0", "A?team=1", "B?team=0"]),
    st.integers(-1, 1),
    st.sampled_from([None, None, None, "done", "max_step"]),
    st.integers(0, 2),
)


@given(st.lists(st.lists(EVENTS, max_size=6), max_size=8))
def test_transitions_equal_the_games_log_for_any_order_of_decisions_and_ends(frames):
    frames = [[("A?team=0", 0, None, 0)], *frames]
    messages, rows, clock = [], [], 0
    for frame in frames:
        infos = defaultdict(list)
        rows.append([])
        for name, agent_id, end, forbidden_action in frame:
            clock += 1
            forbidden = [action == forbidden_action for action in range(3)]
            sensors = [encode_sensor("Clock", [clock])]
            infos[name].append(encode_info(agent_id, sensors, clock, end, forbidden, 0.5))
            rows[-1].append((name, agent_id, end, forbidden_action, clock))
        messages.append(encode_step(infos, dict.fromkeys(infos, (0, [3]))))

    def create_spied_policy(role):
        policy = create_policy(role)
        policy.agent.trainer.add_transitions = transitions[role.name].extend
        return policy

    transitions = defaultdict(list)
    env, replies = create_env(messages)
    trainer = TeamTrainer(env, create_spied_policy, 0)
    with pytest.raises(ConnectionError):
        while True:
            trainer.step()

    expected, pending = [], {}
    for frame_rows, reply in zip(rows, replies[1:], strict=True):
        actions = defaultdict(list, decode_actions(reply))
        for name, agent_id, end, forbidden_action, clock in frame_rows:
            if last := pending.pop((name, agent_id), None):
                outcome = clock + 0.5, clock, end == "done", end == "max_step"
                expected.append((name[0], *last, *outcome))
            if end is None:
                _, [action] = actions[name].pop(0)
                assert action != forbidden_action
                pending[name, agent_id] = clock, action
        assert not any(actions.values())
    actual = [
        (name, *one.state, *one.encoded_action, one.reward, *one.next_state, *one[4:6])
        for name, group in transitions.items()
        for one in group
    ]
    assert sorted(actual) == sorted(expected)


@given(st.lists(st.tuples(st.integers(0, 10**4), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_corrupt_message_trains_or_raises_value_error(changes):
    infos = {GUARD: [encode_info(0, encode_sensors(GUARD, 1), forbidden=[0, 0, 1, 0, 0])]}
    message = bytearray(encode_step(infos, {GUARD: SPECS[GUARD]}))
    for index, value in changes:
        message[index % len(message)] = value
    with pytest.raises((ValueError, ConnectionError)):
        unity_transport._parse_request(SimpleNamespace(request=bytes(message)))
        trainer = TeamTrainer(create_env([bytes(message)] * 2)[0], create_policy, 0)
        while True:
            trainer.step()


def write_guard_demo(path):
    """A record holds the action of the previous decision."""
    spec = encode((9, encode((1, 1), (3, bytes([3, 2])))))
    records, action = [], encode((6, struct.pack("<f", 0)), (7, bytes([0, 0])))
    for point in np.random.default_rng(0).normal(size=100):
        records.append(encode((1, encode_info(0, encode_sensors(GUARD, point))), (2, action)))
        action = encode((6, struct.pack("<f", 0.5)), (7, bytes([int(point > 0), 1])))
    metadata, *messages = (encode((1, one))[1:] for one in (encode((1, 1)), spec, *records))
    path.write_bytes(metadata.ljust(33, b"\0") + b"".join(messages))


@pytest.mark.parametrize("has_names", [False, True])
@pytest.mark.parametrize("source", ["recordings", "starts", "frozen"])
def test_a_role_begins_from_a_demo_or_from_its_imitation(tmp_path, monkeypatch, source, has_names):
    monkeypatch.chdir(tmp_path)
    write_guard_demo(tmp_path / "guard.demo")
    demo = tiercel.read_recording(tmp_path / "guard.demo")
    agent = tiercel.Agent(demo.observation_space, demo.action_space)
    agent.imitate(demo.observations, demo.actions)
    agent.save("guard.tiercel")
    (tmp_path / "names.toml").write_text(NAMES * has_names)
    role_name = "Guard.team0" if source == "frozen" else "Guard"
    file_name = "guard.demo" if source == "recordings" else "guard.tiercel"
    paths = defaultdict(list, {source: [Path(f"{role_name}={file_name}")]})
    run_options = create_run_options(tmp_path, recordings=paths["recordings"])
    setup = TeamSetup(run_options, paths["starts"], paths["frozen"], print)
    names = read_names(tmp_path / "names.toml")
    options = UnityOptions(seed=0, time_scale=1, names=names, separate_roles=setup.role_names)
    infos = [encode_info(index, encode_sensors(GUARD, x)) for index, x in enumerate((-1, 1))]
    message = encode_step({GUARD: infos}, {GUARD: SPECS[GUARD]})
    env, replies = create_env([message], options)
    setup.run.open_roles(env)
    assert list(setup.run.runs) == ([] if source == "frozen" else ["Guard"])
    with pytest.raises(ConnectionError):
        TeamTrainer(env, lambda role: RolePolicy(setup.run.agents[role.name], True), 0).step()
    assert decode_actions(replies[1]) == {GUARD: [([0.5], [0, 1]), ([0.5], [1, 1])]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[Guard", "not a valid names file"),
        ("a = " + "[" * 10**5, "not a valid names file"),
        ("Guard = 1", "expected a table"),
        ("Guard.actions = []", "has the key 'actions'"),
        ('Guard.continuous_actions = ["a", "a"]', "distinct strings"),
        ('Guard.continuous_actions = ["a", "b"]', "has 2 continuous_actions; expected 1"),
        ('Guard.discrete_actions.move = ["a", "b", "c"]', r"sizes \[3\]; expected \[3, 2\]"),
        ('Guard.sensors.Rays.name = "a"', "has the sensor 'Rays'"),
        ('Guard.sensors.BufferSensor.features = ["a"]', "1 features for BufferSensor"),
        ('Guard.sensors.BufferSensor.name = "VectorSensor_size1"', "two sensors called"),
        ('Guard.sensors.VectorSensor_size1 = {features = ["a"], flags = ["b"]}', "not in names"),
    ],
    ids=lambda value: value[:40],
)
def test_an_invalid_names_file_is_refused(tmp_path, text, message):
    (tmp_path / "names.toml").write_text(text)
    step = encode_step({GUARD: [encode_info(0, encode_sensors(GUARD, 1))]}, SPECS)
    with pytest.raises(ValueError, match=message):
        names = read_names(tmp_path / "names.toml")
        create_env([step], UnityOptions(seed=0, time_scale=1, names=names, separate_roles=()))


def test_the_names_file_in_the_manual_gives_the_names_in_its_rule(tmp_path):
    (tmp_path / "names.toml").write_text(read_code_blocks("docs/unity.md", "toml")[0])
    names = read_names(tmp_path / "names.toml")
    sensors = [
        encode_sensor("RayPerceptionSensor", [1] * 21),
        encode_sensor("VectorSensor_size4", [10, 1, 1, np.nan]),
    ]
    step = encode_step({GUARD: [encode_info(0, sensors)]}, {GUARD: SPECS[GUARD]})
    options = UnityOptions(seed=0, time_scale=1, names=names, separate_roles=())
    env, replies = create_env([step], options)
    policy = create_policy(env.roles[0])
    conditions = "own.health < 20 AND ray[3] > 0.5 AND own.enemy = bear AND own.distance IS MISSING"
    policy.agent.order(f"PIN IF {conditions} THEN move = Flee AND weapon = Fire AND turn = -1")
    with pytest.raises(ConnectionError):
        TeamTrainer(env, lambda role: policy, 0).step()
    assert decode_actions(replies[1]) == {GUARD: [([-1], [2, 1])]}
