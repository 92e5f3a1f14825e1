import gymnasium
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

from tiercel.games.minefield import Minefield
from tiercel.games.registry import make_env

AHEAD, RIGHT = 2, 4


def create_env(position, target, mines, reward="delayed"):
    env = Minefield(reward)
    env.reset(seed=0)
    env.position, env.target, env.mines, env.heading = position, target, set(mines), 0
    return env


def test_passes_gymnasium_env_checker():
    check_env(gymnasium.make("tiercel/Minefield-v0").unwrapped)


def test_observation_and_action_mask_at_grid_edge():
    obs, reward, *_, info = create_env((0, 4), (3, 2), [(0, 7), (4, 9)]).step(AHEAD)
    assert obs[:5] == pytest.approx([1, 1, 1 / 2, 1 / 4, 1 / 16])
    assert obs[5:].tolist() == [0, 0, 0, 1, 0, 0, 0, 0]
    assert info["action_mask"].tolist() == [0, 0, 1, 1, 1]
    assert reward == 0


def test_rewards_termination_and_truncation():
    assert create_env((5, 5), (6, 5), []).step(RIGHT)[1:4] == (1, True, False)
    assert create_env((5, 5), (9, 9), [(5, 6)], "immediate").step(AHEAD)[1:4] == (0, True, False)
    assert create_env((5, 5), (5, 9), [], "immediate").step(AHEAD)[1] == 1 / 4
    env = create_env((5, 5), (12, 12), [])
    assert [env.step(RIGHT)[3] for _ in range(30)] == [False] * 29 + [True]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("size", "size. Remove it."), ("rewards", "rewards. Did you mean 'reward'?")],
)
def test_make_env_names_only_the_unknown_setting(name, expected):
    with pytest.raises(ValueError) as raised:
        make_env("tiercel/Minefield-v0", reward="delayed", **{name: 1})
    assert str(raised.value) == f"tiercel/Minefield-v0 has no setting {expected}"


@pytest.mark.parametrize(
    ("entry_point", "expected"),
    [
        (lambda password: password + 1, "can only concatenate str"),
        (lambda password: Minefield(size=1), "unexpected keyword argument 'size'"),
        (lambda password, port: Minefield(), "missing 1 required positional argument: 'port'"),
    ],
    ids=["wrong_type", "constructor_bug", "missing_setting"],
)
def test_make_env_reports_type_error_with_valid_setting(entry_point, expected, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Faulty-v0", EnvSpec("Faulty-v0", entry_point))
    with pytest.raises(ValueError, match=expected) as raised:
        make_env("Faulty-v0", password="secret")
    assert "has no setting" not in str(raised.value) and "secret" not in str(raised.value)
