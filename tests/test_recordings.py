"""Unity ML-Agents .demo files."""

import struct

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st

from tiercel import Agent, read_recording

both_formats = pytest.mark.parametrize("is_old_format", [False, True], ids=["new", "old"])


# A protobuf encoder that is independent of the reader's schema. All varints are below 2**14.
def encode_varint(value):
    return bytes([value] if value < 128 else [value & 127 | 128, value >> 7])


def prefix_length(message):
    return encode_varint(len(message)) + message


def encode_integer(field_number, value):
    return bytes([field_number << 3]) + encode_varint(value)


def encode_bytes(field_number, content):
    return bytes([field_number << 3 | 2]) + prefix_length(content)


def encode_floats(field_number, *values):
    return encode_bytes(field_number, struct.pack(f"<{len(values)}f", *values))


def encode_sensor(*values):
    return encode_bytes(4, encode_floats(1, *values))


def encode_record(sensors, action, reward=0, done=False, max_step_reached=False, agent_id=0):
    agent_info = (
        struct.pack("<Bf", 7 << 3 | 5, reward)
        + encode_integer(8, done)
        + encode_integer(9, max_step_reached)
        + encode_integer(10, agent_id)
        + b"".join(encode_bytes(13, sensor) for sensor in sensors)
    )
    return prefix_length(encode_bytes(1, agent_info) + encode_bytes(2, action))


def encode_file(brain_parameters, records, record_count=None):
    record_count = len(records) if record_count is None else record_count
    metadata = prefix_length(encode_integer(1, 1) + encode_integer(3, record_count))
    return metadata.ljust(33, b"\0") + prefix_length(brain_parameters) + b"".join(records)


def encode_demo(steps, is_old_format=False, record_count=None):
    """Return a Discrete(3) file. A step is (observation, action or None, *encode_record's rest)."""
    records = []
    for observation, action, *fields in steps:
        if action is None:
            encoded_action = b""
        elif is_old_format:
            encoded_action = encode_floats(1, action)
        else:
            encoded_action = encode_bytes(7, bytes([action]))
        records.append(
            encode_record([encode_sensor(*np.ravel(observation))], encoded_action, *fields)
        )
    return encode_file(OLD_DISCRETE if is_old_format else NEW_DISCRETE, records, record_count)


OLD_DISCRETE = encode_bytes(3, bytes([3]))
NEW_DISCRETE = encode_bytes(9, encode_bytes(3, bytes([3])))
STEPS = [(10, 0), (11, 2), (12, 0), (13, 1)]


@pytest.fixture
def read_demo(tmp_path):
    def write_and_read(content, **options):
        (tmp_path / "play.demo").write_bytes(content)
        return read_recording(tmp_path / "play.demo", **options)

    return write_and_read


def list_examples(recording):
    """Return (first feature, action, reward, is episode end) for each example."""
    columns = recording.observations[:, 0], recording.actions, recording.rewards, recording.ends
    return list(zip(*(column.tolist() for column in columns), strict=True))


def simulate_flight(pairing, step_count=300):
    """Return ((height, velocity), action) records of a teacher that flaps below height 0.3."""
    rng, height, velocity, previous_action = np.random.default_rng(0), 0.5, 0.0, 0
    steps = []
    for _ in range(step_count):
        action = int(height < 0.3)
        steps.append(((height, velocity), action if pairing == "same" else previous_action))
        velocity = 0.07 if action else velocity - rng.uniform(0.01, 0.02)
        height, previous_action = height + velocity, action
    return steps


@pytest.mark.parametrize(
    ("name", "pairing", "example_count", "episode_count", "feature_count", "action_count"),
    [
        ("Basic", "same", 62, 11, 20, 3),
        ("Hallway", "next", 4304, 91, 108, 5),
        ("Pyramid", "next", 1741, 10, 172, 5),
    ],
)
def test_unity_example_recordings(
    recordings_directory, name, pairing, example_count, episode_count, feature_count, action_count
):
    recording = read_recording(recordings_directory / f"Expert{name}.demo")
    assert recording.observations.shape == (example_count, feature_count)
    assert recording.actions.shape == (example_count,)
    assert (recording.action_space, recording.dropped) == (Discrete(action_count), 0)
    assert recording.ends.sum() == episode_count
    [notice] = recording.notices
    assert f"action of the {pairing} record" in notice and "inconclusive" not in notice


def test_agent_imitated_from_flappy_flaps_while_falling(recordings_directory):
    recording = read_recording(recordings_directory / "Flappy.demo")
    agent = Agent(recording.observation_space, recording.action_space)
    agent.imitate(recording.observations, recording.actions, recording.weights)
    is_falling = recording.observations[:, 57] < 0
    teacher_flaps = recording.actions[is_falling] == 1
    agent_flaps = agent.act_batch(recording.observations[is_falling]) == 1
    assert (teacher_flaps.sum(), is_falling.sum()) == (93, 351)
    assert agent_flaps[teacher_flaps].mean() > 0.5
    assert agent_flaps[~teacher_flaps].mean() < 0.25


@both_formats
def test_action_reward_and_episode_end_come_from_the_next_record(read_demo, is_old_format):
    steps = [
        (10, 0, 0.0),
        (11, 2, 1.0),
        (12, 1, 2.0, True),
        (20, 0, 0.0),
        (21, 2, 3.0, True, True),  # max_step_reached
        (22, 0, 0.0, True),  # An episode that ends before its first decision.
        (30, 0, 0.0),
        (31, 1, 4.0),
    ]
    assert list_examples(read_demo(encode_demo(steps, is_old_format))) == [
        (10, 2, 1, False),
        (11, 1, 2, True),
        (20, 2, 3, True),
        (30, 1, 4, True),
    ]


@both_formats
def test_same_pairing_uses_the_observations_own_record(read_demo, is_old_format):
    steps = [(10, 2, 0.0), (11, 1, 1.0), (12, 0, 2.0, True), (20, 1, 0.0), (21, 2, 3.0)]
    recording = read_demo(encode_demo(steps, is_old_format), pairing="same")
    assert list_examples(recording) == [
        (10, 2, 1, False),
        (11, 1, 2, True),
        (20, 1, 3, False),
        (21, 2, 0, True),
    ]


@both_formats
def test_interleaved_agents_are_paired_by_id(read_demo, is_old_format):
    steps = [
        (10, 0, 0.0, False, False, 7),
        (20, 0, 0.0, False, False, 3),
        (11, 1, 1.0, False, False, 7),
        (21, 2, 2.0, False, False, 3),
        (22, 1, 3.0, True, False, 3),
        (12, 2, 4.0, False, False, 7),
        (30, 0, 0.0, False, False, 8),  # A new id without a preceding done record.
        (31, 1, 5.0, False, False, 8),
    ]
    assert list_examples(read_demo(encode_demo(steps, is_old_format))) == [
        (10, 1, 1, False),
        (11, 2, 4, True),
        (20, 2, 2, False),
        (21, 1, 3, True),
        (30, 1, 5, True),
    ]


def test_files_are_paired_separately(tmp_path):
    paths = [tmp_path / "aligned.demo", tmp_path / "offset.demo"]
    paths[0].write_bytes(encode_demo([(10, 1), (11, 2), (12, None)], is_old_format=True))
    paths[1].write_bytes(encode_demo([(20, 0), (21, 1)], is_old_format=True))
    recording = read_recording(paths)
    assert list_examples(recording) == [(10, 1, 0, False), (11, 2, 0, True), (20, 1, 0, True)]
    assert "aligned.demo" in recording.notices[0] and "offset.demo" in recording.notices[1]


def test_new_format_has_no_notice(read_demo):
    recording = read_demo(encode_demo(simulate_flight("next")))
    assert recording.actions.tolist() == (recording.observations[:, 0] < 0.3).tolist()
    assert recording.notices == ()


@pytest.mark.parametrize(("pairing", "alternative"), [("next", "same"), ("same", "next")])
def test_old_format_pairing_is_inferred_from_observation_changes(read_demo, pairing, alternative):
    content = encode_demo(simulate_flight(pairing), is_old_format=True)
    recording = read_demo(content)
    assert recording.actions.tolist() == (recording.observations[:, 0] < 0.3).tolist()
    [notice] = recording.notices
    assert f"{pairing} record, because that action explains the change" in notice
    assert f"--pairing {alternative}" in notice

    overridden = read_demo(content, pairing=alternative)
    assert overridden.actions.tolist() != (overridden.observations[:, 0] < 0.3).tolist()
    assert overridden.notices == ()


@pytest.mark.parametrize("pairing", ["next", "same"])
def test_old_format_pairing_is_inferred_for_continuous_actions(read_demo, pairing):
    actions = np.random.default_rng(0).uniform(-1, 1, 100).astype(np.float32)
    positions = np.r_[0, np.cumsum(actions)[:-1]]
    stored_actions = actions if pairing == "same" else np.r_[0, actions[:-1]]
    records = [
        encode_record([encode_sensor(position)], encode_floats(1, action))
        for position, action in zip(positions, stored_actions, strict=True)
    ]
    recording = read_demo(encode_file(encode_bytes(3, b"\1") + encode_integer(6, 1), records))
    assert recording.actions[:99, 0].tolist() == actions[:99].tolist()
    assert f"{pairing} record, because that action explains the change" in recording.notices[0]


def test_zero_actions_at_episode_starts_imply_next_pairing(read_demo):
    episode = [(0, 0), (0, 1), (0, 2), (0, 1, 1.0, True)]
    [notice] = read_demo(encode_demo(episode * 3, is_old_format=True)).notices
    assert "next record, because 3 of 3 episodes begin with an all-zero action" in notice


def test_inconclusive_evidence_is_reported(read_demo):
    rng = np.random.default_rng(0)
    steps = [(rng.normal(size=20), rng.integers(3)) for _ in range(300)]
    recording = read_demo(encode_demo(steps, is_old_format=True))
    assert recording.actions.tolist() == [action for _, action in steps[1:]]
    [notice] = recording.notices
    assert "inconclusive" in notice and "--pairing same" in notice


def test_stale_terminal_actions_give_no_example(read_demo):
    episode = [(10, 0, 0.0), (11, 1, 1.0), (12, 2, 2.0), (13, 2, 4.0, True)]
    recording = read_demo(encode_demo(episode * 5, is_old_format=True))
    assert list_examples(recording) == [(10, 1, 1, False), (11, 2, 6, True)] * 5
    assert "last action of 5 episodes" in recording.notices[1]
    assert len(read_demo(encode_demo(episode * 5))) == 15


def test_held_action_is_not_treated_as_stale(read_demo):
    episode = [(10, 0), *[(11, 2)] * 20, (12, 2, 1.0, True)]
    assert len(read_demo(encode_demo(episode * 5, is_old_format=True))) == 21 * 5


def test_unknown_pairing_is_rejected(read_demo):
    with pytest.raises(ValueError, match="pairing is 'previous'; expected 'auto', 'next' or"):
        read_demo(encode_demo(STEPS), pairing="previous")


def test_sensors_are_concatenated_in_order(read_demo):
    records = [
        encode_record([encode_sensor(index, 0.5), encode_sensor(-1)], encode_bytes(7, b"\1"))
        for index in range(3)
    ]
    recording = read_demo(encode_file(NEW_DISCRETE, records))
    assert recording.observations.tolist() == [[0, 0.5, -1], [1, 0.5, -1]]


def test_bytes_after_the_last_record_are_ignored(read_demo):
    recording = read_demo(encode_demo(STEPS) + b"unused")
    assert (recording.actions.tolist(), recording.dropped) == ([2, 0, 1], 0)


def test_hybrid_actions_can_be_imitated(read_demo):
    brain_parameters = encode_bytes(9, encode_integer(1, 1) + encode_bytes(3, bytes([2, 3])))
    records = [
        encode_record([encode_sensor(0)], encode_floats(6, 0) + encode_bytes(7, bytes([0, 0]))),
        encode_record([encode_sensor(1)], encode_floats(6, 0.5) + encode_bytes(7, bytes([1, 2]))),
    ]
    recording = read_demo(encode_file(brain_parameters, records))
    assert recording.action_space == Dict(continuous=Box(-1, 1), discrete=MultiDiscrete([2, 3]))
    agent = Agent(recording.observation_space, recording.action_space)
    agent.imitate(recording.observations, recording.actions)
    np.testing.assert_equal(agent.act([0]), {"continuous": [0.5], "discrete": [1, 2]})


def test_old_format_continuous_actions(read_demo):
    brain_parameters = encode_bytes(3, bytes([2])) + encode_integer(6, 1)
    records = [
        encode_record([encode_sensor(0)], encode_floats(1, *action))
        for action in ((0, 0), (0.25, -1))
    ]
    recording = read_demo(encode_file(brain_parameters, records))
    assert (recording.action_space, recording.actions.tolist()) == (Box(-1, 1, (2,)), [[0.25, -1]])


@pytest.mark.parametrize("record_count", [4, 0])
def test_truncated_file_returns_complete_steps(read_demo, record_count):
    recording = read_demo(encode_demo(STEPS, record_count=record_count)[:-4])
    assert (recording.actions.tolist(), recording.dropped) == ([2, 0], 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a Unity recording"),
        (b"health,action\n10,flee\n" * 20, "not a Unity recording"),
        (encode_demo([]), "no complete step"),
        (encode_demo(STEPS[:1]), "no complete step"),
        (encode_demo([(10, 0), (11, 3)]), "from 0 to 2"),
        (encode_file(NEW_DISCRETE, [encode_record([encode_integer(2, 1)], b"")]), "camera images"),
        (encode_demo([(10, 0), (np.nan, 1), (12, 1)]), "Row 1.*NaN"),
    ],
    ids=["empty", "csv", "no records", "one record", "action range", "camera", "nan"],
)
def test_invalid_files_raise_value_error(read_demo, content, message):
    with pytest.raises(ValueError, match=f"play.demo.*{message}"):
        read_demo(content)


@both_formats
@pytest.mark.filterwarnings("error")
@given(data=st.data())
def test_corruption_gives_a_valid_recording_or_a_value_error(read_demo, is_old_format, data):
    content = bytearray(encode_demo(simulate_flight("next", 30), is_old_format))
    edits = st.tuples(st.integers(0, len(content) - 1), st.integers(0, 255))
    for index, byte in data.draw(st.lists(edits, min_size=1, max_size=4)):
        content[index] = byte
    try:
        recording = read_demo(content)
    except ValueError as error:
        assert "play.demo" in str(error)
    else:
        assert len(recording) == len(recording.actions) == len(recording.rewards) > 0
        assert all(map(recording.action_space.contains, recording.actions))
        assert all(map(recording.observation_space.contains, recording.observations))
