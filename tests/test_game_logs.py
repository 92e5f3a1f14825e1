"""Logs as games write them: ids, clocks, interleaved NPCs, missing values and coded actions."""

import json

import numpy as np
import pyarrow.parquet
import pytest
from gymnasium.spaces import Discrete
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import tiercel
from tiercel.recordings.episodes import order_episodes

SQUAD_LOG = """\
Timestamp,MatchId,frame,npc_id,role,target_id,weapon_id,reload_time,range,action
2031-05-01 10:00:00,m1,0,a,guard,7,3,0.5,,Patrol
2031-05-01 10:00:00,m1,0,b,medic,7,4,0.5,1,Heal
2031-05-01 10:00:01,m1,1,a,guard,8,3,0,2,Attack
2031-05-01 10:00:01,m1,1,b,medic,8,4,0,3,Follow
2031-05-01 10:05:00,m2,0,a,guard,9,3,1,4,Attack
"""


@pytest.fixture
def read_log(tmp_path):
    def write_and_read(text, name="log.csv", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tiercel.read_recording(tmp_path / name, **options)

    return write_and_read


def format_log(header, *columns):
    rows = (",".join(map(str, row)) for row in zip(*columns, strict=True))
    return "\n".join([header, *rows, ""])


def imitate(recording):
    agent = tiercel.Agent(recording.observation_space, recording.action_space)
    agent.imitate(recording.observations, recording.actions, recording.weights)
    return agent


def test_default_roles_of_columns(read_log):
    assert read_log(SQUAD_LOG).column_roles == {
        "Timestamp": "clock, not used",
        "MatchId": "episode",
        "frame": "clock, not used",
        "npc_id": "NPC id",
        "role": "label",
        "target_id": "id, not used",
        "weapon_id": "number",
        "reload_time": "number",
        "range": "optional number",
        "action": "action with 4 values",
    }


def test_interleaved_npcs_become_consecutive_episodes(read_log):
    recording = read_log(SQUAD_LOG)
    np.testing.assert_array_equal(recording.observations[:, -1], [np.nan, 2, 1, 3, 4])
    assert recording.ends.tolist() == [False, True, False, True, True]
    assert recording.episode_starts.tolist() == [True, False, True, False, True]


def test_named_episode_and_agent_columns(read_log):
    text = format_log("heat,car,x,action", "1111", "abab", [1, 2, 3, 4], "0101")
    recording = read_log(text, episode="heat", agent_id="car")
    assert recording.observations.tolist() == [[1], [3], [2], [4]]


@pytest.mark.parametrize("where", [{"role": "Guard"}, "role=guard", {"weapon_id": [3.0, 99]}])
def test_where_selects_rows_before_labels_are_inferred(read_log, where):
    recording = read_log(SQUAD_LOG, where=where)
    assert (len(recording), recording.action_space.names) == (3, ("Attack", "Patrol"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "role=sniper"}, "No row .* role = sniper. Its values include 'guard', 'medic'"),
        ({"where": "role"}, "expected COLUMN=VALUE"),
        ({"episode": "matchld"}, "Did you mean 'MatchId'"),
        ({"action": 11}, "no column 11; expected a number from 1 to 10"),
        ({"ignore": "action"}, "'action' is an action"),
        ({"weight_by_reward": True}, "has no rewards"),
    ],
)
def test_invalid_options_name_the_cause(read_log, options, message):
    with pytest.raises(ValueError, match=message):
        read_log(SQUAD_LOG, **options)


def test_clock_is_a_feature_if_kept_or_if_the_environment_has_it(read_log):
    assert read_log(SQUAD_LOG, keep="frame").observation_space.names[0] == "frame"
    recording = read_log(SQUAD_LOG)
    aligned = recording.align(tiercel.NamedBox(["weapon_id", "frame"]), recording.action_space)
    assert aligned.observations.tolist() == [[3, 0], [3, 1], [4, 0], [4, 1], [3, 0]]


def test_clocks_and_ids_are_recognized_by_their_values(read_log):
    rows = np.arange(1100)
    keys = [f"k{row}" for row in rows]
    text = format_log(
        "n,at,key,x,action", rows, 1_900_000_000 + rows // 3, keys, rows % 7, rows % 2
    )
    assert read_log(text).observation_space.names == ("x",)


def test_clock_reset_starts_an_episode(read_log):
    text = format_log("tick,x,action", [*range(6), *range(4)], range(10), [0, 1] * 5)
    assert np.flatnonzero(read_log(text).ends).tolist() == [5, 9]


@seed(0)
@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.booleans()), min_size=1))
def test_each_episode_has_one_npc_and_one_id_in_file_order(rows):
    npc_ids, episode_ids, dones = map(np.array, zip(*rows, strict=True))
    order, ends = order_episodes(npc_ids, episode_ids, dones, None)
    assert sorted(order) == list(range(len(rows))) and ends[-1]
    for episode in np.split(order, np.flatnonzero(ends)[:-1] + 1):
        assert len(set(zip(npc_ids[episode], episode_ids[episode], strict=True))) == 1
        assert (np.diff(episode) > 0).all() and not dones[episode[:-1]].any()


@pytest.mark.parametrize("cell", ["", "NaN", "null", "None", "N/A", "inf", "∞", "undefined"])
def test_missing_number_is_optional_and_usable_in_rules(read_log, cell):
    text = "range,action\n" + f"{cell},Patrol\n0,Attack\n9,Attack\n" * 5
    agent = imitate(read_log(text))
    assert agent.explain({"range": None}).action == "Patrol"
    assert agent.explain({"range": 0}).action == "Attack"


def test_missing_labels_and_flags_are_optional_and_none_is_a_label(read_log):
    recording = read_log("foe,armed,note,action\nNone,,,0\n,yes,,1\nwolf,no,,0\n")
    space = recording.observation_space
    assert (space.labels, space.flags) == ({"foe": ("None", "wolf")}, {"armed"})
    np.testing.assert_array_equal(recording.observations, [[0, np.nan], [np.nan, 1], [1, 0]])


def test_absent_and_null_records_are_missing(read_log, tmp_path):
    records = [{"target": None, "action": 0}, {"target": {"x": 2}, "action": 1}, {"action": 0}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "log.parquet")
    for recording in (
        read_log("\n".join(map(json.dumps, records)), "log.jsonl"),
        tiercel.read_recording(tmp_path / "log.parquet"),
    ):
        assert recording.observation_space.optional == {"target.x"}
        np.testing.assert_array_equal(recording.observations.ravel(), [np.nan, 2, np.nan])


def test_unterminated_last_row_may_end_with_a_missing_value(read_log):
    assert len(read_log("action,range\n0,\n1,5\n0,")) == 3
    assert read_log("action,range\n0,4\n1,5\n0,").dropped == 1


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("1,3,0\n2.5,4,1\n", ("column_1", "column_2")),
        ("Run 7\n1;3;left\n2,5;4;right\n", ("column_1", "column_2")),
        ("x,y,move\n1,3,0\n2.5,4,1\n", ("x", "y")),
    ],
)
def test_action_by_column_number(read_log, text, names):
    recording = read_log(text, action=3)
    assert recording.observation_space.names == names
    assert recording.observations.tolist() == [[1, 3], [2.5, 4]]
    assert recording.actions.tolist() == [0, 1]


@pytest.mark.parametrize("cell", ["N/A", "NA", "nil"])
def test_first_row_with_a_missing_value_is_not_a_header(read_log, cell):
    recording = read_log(f"{cell},3,0\n2.5,4,1\n", action=3)
    np.testing.assert_array_equal(recording.observations, [[np.nan, 3], [2.5, 4]])


def test_mostly_unreadable_numbers_do_not_become_labels(read_log):
    cells = [0.1, "(0.2)", "(0.3)", 0.4, "(0.5)", 0.6, "(0.7)"]
    with pytest.raises(ValueError, match=r"row 3, column x: '\(0.2\)' is text in a numeric"):
        read_log(format_log("x,action", cells, "0101010"))


def test_largest_float32_is_a_number(read_log):
    agent = imitate(read_log("range,action\n" + "3.4028235E+38,Patrol\n1,Attack\n9,Attack\n" * 20))
    assert agent.explain([np.finfo(np.float32).max]).action == "Patrol"
    assert agent.explain([5]).action == "Attack"


def test_count_of_zeros_and_ones_is_a_number(read_log):
    recording = read_log("wolves,is_armed,action\n" + "0,1,Rest\n1,0,Run\n1,1,Run\n" * 5)
    assert recording.observation_space.flags == {"is_armed"}
    assert imitate(recording).explain([3, 1]).action == "Run"


def test_large_ids_become_labels_and_other_rounding_is_reported(read_log):
    item_ids, positions = [2**60 + 1, 2**60], [50_000_000.25, 50_000_001.25]
    recording = read_log(format_log("item_id,x,action", item_ids, positions, "01"))
    assert recording.observation_space.labels == {"item_id": (str(2**60), str(2**60 + 1))}
    assert "item_id are too large" in recording.notices[0]
    assert "x are rounded by up to 1.25" in recording.notices[1]
    assert not read_log("x,action\n0.1,0\n1234.56789012,1\n").notices


def test_feature_that_repeats_the_action_is_reported(read_log):
    text = format_log("x,echo,action", [5] * 100, [0, 1] * 50, [0, 1] * 50)
    assert "echo equals the action" in read_log(text).notices[0]


@pytest.mark.parametrize(
    "values",
    [
        [-1, 0, 1],
        [7, 4100, 4101, 9_000_013],
        [3000 + 97 * index**2 for index in range(24)],
        [-0.3, 0, 0.7],
        [0.1, 0.25, 0.6],
    ],
)
def test_agent_returns_exactly_the_recorded_values(read_log, values):
    indices = np.random.default_rng(0).integers(len(values), size=600)
    recording = read_log(format_log("x,action", indices, np.take(values, indices)))
    agent = imitate(recording)
    states = np.arange(len(values))[:, None]
    actual = np.ravel(agent.act_batch(states))
    assert actual.tolist() == np.array(values, actual.dtype).tolist()
    compiled = tiercel.compile_rules(agent.rules_text())
    assert np.ravel(compiled.act_batch(states)) == pytest.approx(values, rel=1e-6, abs=1e-7)


def test_table_options_are_rejected_for_arrays(tmp_path):
    np.savez(tmp_path / "play.npz", obs=[1, 2], actions=[0, 1])
    assert tiercel.read_recording(tmp_path / "play.npz").action_space == Discrete(2)
    with pytest.raises(ValueError, match=r"Omit agent_id \(--agent-id\)"):
        tiercel.read_recording(tmp_path / "play.npz", agent_id="npc")


def test_imitate_prints_roles_recall_baseline_and_the_cost_of_a_cap(start_command, tmp_path):
    levels = np.tile([0, 0, 0, 1, 2], 40)
    text = format_log("frame,level,action", range(200), levels, np.take(["A", "B", "C"], levels))
    (tmp_path / "log.csv").write_text(text)
    process = start_command("imitate", "log.csv", "--max-rules", "2")
    output, notices = process.communicate()
    assert "clock, not used: frame\n  number: level\n" in output
    assert (
        "Balanced accuracy: 66.7%. Majority baseline (always the commonest action): 60.0%" in output
    )
    assert ["24", "24", "100.0%", "A"] in [line.split() for line in output.splitlines()]
    assert "costs accuracy: 3 rules agree with 100.0%" in notices


def test_labels_that_differ_in_final_punctuation_are_reported(read_log):
    assert "both 'Flee' and 'Flee.'" in read_log("x,action\n1,Flee\n2,Flee.\n").notices[0]


def test_names_that_differ_in_case_are_two_columns_unless_no_row_has_both(read_log):
    recording = read_log("Y,y\ntrue,5\nfalse,6\n", action="Y")
    assert (recording.observations.tolist(), recording.actions.tolist()) == ([[5], [6]], [1, 0])
    records = '{"x": 1, "action": 0}\n{"X": 2, "action": 1}\n'
    assert read_log(records, "log.jsonl").observations.tolist() == [[1], [2]]
    with pytest.raises(ValueError, match="two columns named 'x'"):
        read_log("x,x,action\n1,2,0\n")


def test_dead_zone_of_a_stick_is_printed_as_0(read_log):
    positions = np.random.default_rng(0).uniform(-0.9, 1, 400).round(3)
    steering = np.where(abs(positions) < 0.2, 0, positions)
    agent = imitate(read_log(format_log("x,action", positions, steering)))
    assert agent.explain([0.1]).action == "action = 0"
