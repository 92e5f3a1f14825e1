import json

import gymnasium
import numpy as np
import pyarrow.parquet
import pytest
from gymnasium.spaces import Box, Discrete

import tiercel

NAMES = ["health", "armed", "stance", "action"]
ROWS = [[1250.5, True, "crouched", "Flee"], [80.25, False, "upright", "Fight"]] * 2
CLEAN = (
    "health,armed,stance,action\n" + "1250.5,true,crouched,Flee\n80.25,false,upright,Fight\n" * 2
)
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]


@pytest.fixture
def read_log(tmp_path):
    def write_and_read(text, name="log.csv", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tiercel.read_recording(tmp_path / name, **options)

    return write_and_read


def assert_matches_clean_log(recording):
    assert recording.observations.tolist() == [[1250.5, 1, 0], [80.25, 0, 1]] * 2
    assert recording.actions.tolist() == [1, 0] * 2
    assert [name.lower() for name in recording.observation_space.names] == NAMES[:3]
    assert [name.lower() for name in recording.action_space.names] == ["fight", "flee"]
    assert len(recording.observation_space.flags) == 1 and not recording.dropped


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
        CLEAN.replace("1250.5", '"1,250.5"'),
        CLEAN.replace(",", "\t"),
        "Guard log, day 3\n\n" + CLEAN,
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("true", "YES", 1).replace("true", "1").replace("false", "No"),
        CLEAN.replace(",", " , ").upper(),
        CLEAN.replace("Flee", " flee ", 1),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("Flee\n", "Flee,,\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN + "\0" * 9,
        CLEAN.replace("Fight\n", "Fight\nHealth,armed,stance,action\n", 1),
        CLEAN.replace(",crouched", ', "crouched"').replace("1250.5", ' "1,250.5"', 1),
        CLEAN.replace("crouched", "crouched\0\0", 1),
    ],
)
def test_csv_dialects_give_the_same_recording(read_log, text):
    assert_matches_clean_log(read_log(text))


def test_labels_are_unicode_normalized(read_log):
    assert read_log("x,action\n1,Fl\u00e8che\n2,Fle\u0300che\n3,Run\n").actions.tolist() == [
        0,
        0,
        1,
    ]


def test_table_formats_give_the_same_recording(read_log, tmp_path):
    assert_matches_clean_log(read_log(CLEAN, encoding="utf-16"))
    assert_matches_clean_log(read_log("\n".join(map(json.dumps, RECORDS)), "log.jsonl"))
    assert_matches_clean_log(read_log(json.dumps(RECORDS, indent=1), "log.json"))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), tmp_path / "log.parquet")
    assert_matches_clean_log(tiercel.read_recording(tmp_path / "log.parquet"))


def test_several_files_are_matched_by_column_name(tmp_path):
    (tmp_path / "a.csv").write_text("\n".join(CLEAN.splitlines()[:3]))
    reversed_records = [dict(reversed(record.items())) for record in RECORDS[:2]]
    (tmp_path / "b.jsonl").write_text("\n".join(map(json.dumps, reversed_records)))
    assert_matches_clean_log(tiercel.read_recording([tmp_path / "a.csv", tmp_path / "b.jsonl"]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("Fight", "", 1), r"log.csv, row 3, column action: The action is missing"),
        (CLEAN.replace("\n80.25", "\n\n \n1e39", 1), r"row 5, column health: 1e\+39 is too large"),
        (CLEAN.replace("80.25", "8O", 1), r"row 3, column health: '8O' is text"),
        (CLEAN.replace(",Fight", "", 1), r"log.csv, row 3, column action: The row has 3 cells"),
        (CLEAN.replace("Fight", "Fight,9", 1), r"log.csv, row 3, column 5"),
        (CLEAN.replace("action", "actoin"), r"log.csv.*Did you mean 'actoin'"),
        ('health,action\n"1,250",Flee\n', r"row 2, column health: '1,250' could be"),
        ("health,action\n", "no complete step"),
        ("x" * 2**20, "over 1,048,576 characters"),
    ],
    ids=range(9),
)
def test_errors_name_the_file_row_and_column(read_log, text, message):
    with pytest.raises(ValueError, match=message):
        read_log(text)


@pytest.mark.parametrize("truncated_length", [3, 6, 12, 22])
def test_truncated_log_returns_complete_rows(read_log, truncated_length):
    for text, name in ((CLEAN, "log.csv"), ("\n".join(map(json.dumps, RECORDS)), "log.jsonl")):
        recording = read_log(text[:-truncated_length], name)
        assert (len(recording), recording.dropped) == (3, 1)


@pytest.mark.parametrize(("weight_by_reward", "expected"), [(False, "Bad"), (True, "Good")])
def test_reward_column_weights_imitation_only_on_request(read_log, weight_by_reward, expected):
    actions = np.random.default_rng(0).choice(["Bad", "Good"], 600, p=[0.6, 0.4])
    rows = [f"1,{action},{int(action == 'Good')}\n" for action in actions]
    recording = read_log("x,action,reward\n" + "".join(rows), weight_by_reward=weight_by_reward)
    agent = tiercel.Agent(recording.observation_space, recording.action_space)
    agent.imitate(recording.observations, recording.actions, recording.weights)
    assert recording.observation_space.names == ("x",)
    assert agent.explain([1]).action == expected


def test_episode_done_and_ignored_columns_are_not_features(read_log):
    text = "episode,time,x,done,move\n0,1,5,0,a\n0,2,6,0,b\n1,3,7,1,a\n1,4,8,0,b\n1,5,9,0,b\n"
    recording = read_log(text, action="move", ignore=["time"])
    assert recording.observations.ravel().tolist() == [5, 6, 7, 8, 9]
    assert recording.ends.tolist() == [False, True, True, False, True]


def test_two_episode_id_columns_add_no_episode_ends(read_log):
    # The last row has no line ending, so it is parsed as a separate chunk.
    text = "episode,episode_id,x,action\n0,a7,1,0\n0,a7,2,1\n1,b3,3,0\n1,b3,4,1"
    assert read_log(text).ends.tolist() == [False, True, False, True]


@pytest.mark.parametrize(
    ("key", "flags"),
    [
        ("dones", [0, 1, 0, 0]),
        ("done", [0, 1, 0, 0]),
        ("truncated", [False, True, False, False]),
        ("episode_starts", [True, False, True, False]),
    ],
)
def test_npz_episode_flags_mark_the_last_step(tmp_path, key, flags):
    np.savez(tmp_path / "play.npz", obs=[1, 2, 3, 4], actions=[0, 1, 0, 1], **{key: flags})
    assert tiercel.read_recording(tmp_path / "play.npz").ends.tolist() == [False, True] * 2


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"dones": [True]}, "dones has 1 values.*expected 2"),
        ({"dones": [False, False, True]}, "dones has 3 values.*expected 2"),
        ({"dones": ["no", "yes"]}, "dones has 2 values of type <U3"),
        ({"rewards": [0, 1, 2]}, "rewards has 3 values; expected 2"),
        ({"rewards": [0, np.nan]}, r"rewards\[1\] is nan"),
    ],
)
def test_npz_requires_one_flag_and_one_reward_per_action(tmp_path, arrays, message):
    np.savez(tmp_path / "play.npz", obs=[1, 2, 3], actions=[0, 1], **arrays)
    with pytest.raises(ValueError, match=f"play.npz: {message}"):
        tiercel.read_recording(tmp_path / "play.npz")


def test_godot_episodes_keep_their_own_observations_and_ends(read_log):
    episodes = [[[[1], [2], [3]], [[0], [1]]], [[[4]], []], [[[5], [6]], [[2]]]]
    recording = read_log(json.dumps(episodes), "play.json")
    assert recording.observations.ravel().tolist() == [1, 2, 5]
    assert (recording.actions.tolist(), recording.ends.tolist()) == ([0, 1, 2], [False, True, True])


@pytest.mark.parametrize("pairing", ["next", "same"])
def test_pairing_is_rejected_for_other_formats(read_log, pairing):
    with pytest.raises(ValueError, match=f"pairing is '{pairing}', but .*log.csv is not a Unity"):
        read_log(CLEAN, pairing=pairing)


def test_mixed_formats_are_rejected(tmp_path):
    (tmp_path / "log.csv").write_text(CLEAN)
    np.savez(tmp_path / "play.npz", obs=[1, 2], actions=[0, 1])
    with pytest.raises(ValueError, match="expected recordings of one format"):
        tiercel.read_recording([tmp_path / "log.csv", tmp_path / "play.npz"])


def test_npz_and_godot_drop_the_last_observation(read_log, tmp_path):
    np.savez(tmp_path / "play.npz", obs=[[0.5, 1], [2, 3], [4, 5]], acts=[2, 0])
    godot_recording = read_log(json.dumps([[[[0.5, 1], [2, 3], [4, 5]], [[2], [0]]]]), "play.json")
    for recording in (tiercel.read_recording(tmp_path / "play.npz"), godot_recording):
        assert recording.observations.tolist() == [[0.5, 1], [2, 3]]
        assert (recording.actions.tolist(), recording.action_space) == ([2, 0], Discrete(3))


def test_continuous_actions_give_a_box_space(read_log):
    assert read_log("x,action\n1,-0.5\n2,0.25\n").action_space == Box(-0.5, 0.25)


def test_pickled_arrays_are_rejected(tmp_path):
    np.savez(tmp_path / "play.npz", observations=np.array([{}]), actions=[0])
    with pytest.raises(ValueError, match="plain NumPy arrays"):
        tiercel.read_recording(tmp_path / "play.npz")


@pytest.mark.filterwarnings("ignore")
def test_minari_data_set_pairs_observations_actions_and_rewards(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    observations = np.arange(12, dtype=np.float32).reshape(3, 4) / 100
    episode = EpisodeBuffer(
        observations=observations,
        actions=np.array([1, 0]),
        rewards=[1.0, 2.0],
        terminations=[False, True],
        truncations=[False, False],
    )
    minari.create_dataset_from_buffers("pole/own-v0", [episode], gymnasium.make("CartPole-v1"))
    recording = tiercel.read_recording(tmp_path / "pole" / "own-v0")
    assert recording.observations.tolist() == observations[:2].tolist()
    assert (recording.actions.tolist(), recording.rewards.tolist()) == ([1, 0], [1, 2])
    assert recording.ends.tolist() == [False, True]


def test_imitate_reports_held_out_agreement_and_confusions(run_command, tmp_path):
    rows = [f"{x % 10},{'Flee' if x % 10 < 3 or x >= 98 else 'Fight'}\n" for x in range(100)]
    (tmp_path / "log.csv").write_text("health,move\n" + "".join(rows))
    report = run_command("imitate", "log.csv", "--action", "move")
    assert "last 20 agrees with 90.0%" in report
    assert "chose Fight where the teacher chose Flee: 2" in report
