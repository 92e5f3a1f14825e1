"""The objects that Gymnasium, Stable-Baselines3 and NumPy users already have."""

import copy
import pickle
from collections import Counter, namedtuple

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array
from gymnasium.wrappers import TransformReward
from hypothesis import given
from hypothesis import strategies as st
from logging_envs import FakeVecEnv, LoggingEnv
from test_agent import nested_spaces

import tiercel


def create_agent(env, **options):
    return tiercel.Agent(env.observation_space, env.action_space, **options)


@given(nested_spaces, st.integers(1, 3))
def test_gymnasium_batches_are_read_like_lists(space, row_count):
    space.seed(0)
    rows = [space.sample() for _ in range(row_count)]
    batch = concatenate(space, rows, create_empty_array(space, row_count))
    agent = tiercel.Agent(space, Discrete(2))
    expected = [agent.features.encode(row).tolist() for row in rows]
    assert agent.features.encode_batch(batch).tolist() == expected
    assert agent.features.encode_batch(rows).tolist() == expected
    assert agent.predict(batch)[0].shape == (row_count,)
    assert agent.predict(rows[0])[0].shape == ()


def test_a_tuple_of_tuples_is_a_sequence_of_rows():
    agent = tiercel.Agent(Tuple([Discrete(5), Discrete(5)]), Discrete(2))
    assert agent.features.encode_batch(((1, 4), (2, 3))).tolist() == [[1, 4], [2, 3]]


@pytest.mark.parametrize("convert", [np.float16, np.bool_, np.array, np.atleast_1d, np.atleast_2d])
def test_rewards_may_be_numpy_scalars_or_arrays(convert):
    env = TransformReward(gymnasium.make("CartPole-v1"), convert)
    [episode] = create_agent(env).learn(env, episodes=np.int64(1))
    assert episode.total_reward == episode.steps and type(episode.total_reward) is float


def test_observe_takes_one_element_arrays():
    def train(wrap):
        agent = tiercel.Agent(Dict(x=Box(0, 1), kind=Discrete(3)), Discrete(2), strategy="ql")
        obs, next_obs = ({"x": wrap(x), "kind": wrap(2)} for x in (0.25, 0.75))
        agent.observe(obs, wrap(1), wrap(0.5), next_obs, wrap(False), wrap(True))
        return agent.serialize()

    assert train(np.atleast_1d) == train(np.array) == train(lambda value: value)


def test_predict_obeys_action_masks():
    agent = tiercel.Agent(Box(0, 1, (2,)), MultiDiscrete([2, 3]))
    masks = np.array([[0, 1, 0, 0, 1], [1, 0, 0, 1, 0]], bool)
    assert agent.predict(np.zeros(2), action_masks=masks[0])[0].tolist() == [1, 2]
    for deterministic in (True, False):
        actions, _ = agent.predict(np.zeros((2, 2)), None, None, deterministic, masks)
        assert actions.tolist() == [[1, 2], [0, 1]]


def test_a_mask_in_the_observation_and_an_argument_both_apply():
    env = LoggingEnv("rllib")
    obs = {"observations": np.zeros(2), "action_mask": np.float32([0, 1, 1, 0])}
    for space in (env.observation_space, env.state_space):
        agent = tiercel.Agent(space, env.action_space)
        assert agent.act(obs) == 1 and agent.explain(obs).action == "action = 1"
        assert agent.act(obs, [1, 0, 1, 1]) == 2
        assert agent.predict({key: [part] * 2 for key, part in obs.items()})[0].tolist() == [1, 1]


def test_a_mask_of_the_wrong_size_in_the_observation_is_refused():
    env = LoggingEnv("rllib")
    env.action_space = Discrete(3)
    with pytest.raises(ValueError, match=r"action_mask is Box.*one flag for each"):
        create_agent(env).learn(env, 5)


@pytest.mark.parametrize(
    "create_pair",
    [
        lambda buffer: (buffer, buffer),
        lambda buffer: (buffer[:], buffer.view()),
        lambda buffer: [buffer.tolist()] * 2,
    ],
)
def test_observe_refuses_an_observation_that_shares_memory(create_pair):
    agent = tiercel.Agent(Box(0, 1, (2,)), Discrete(2))
    obs, next_obs = create_pair(np.zeros(2, np.float32))
    agent.act(obs, explore=True)
    with pytest.raises(ValueError, match="shares memory"):
        agent.observe(obs, 0, 1, next_obs, False, False)
    with pytest.raises(ValueError, match="shares memory"):
        agent.observe_batch([obs], [0], [1], [next_obs], [False], [False])
    assert agent.steps == 0


def test_observe_tells_a_constant_part_from_an_overwritten_one():
    agent = tiercel.Agent(Dict(goal=Box(0, 1), x=Box(0, 1)), Discrete(2))
    goal, mask = np.float32([0.5]), np.array([True, True])
    obs, next_obs = ({"goal": goal, "x": np.float32([x])} for x in (0.1, 0.2))
    agent.observe(obs, agent.act(obs, mask), 1, next_obs, False, False, mask=mask, next_mask=mask)
    mask[1] = False
    with pytest.raises(ValueError, match="mask shares memory"):
        agent.observe(obs, 0, 1, next_obs, False, False, mask=mask, next_mask=mask)
    goal[0] = 0.9
    with pytest.raises(ValueError, match="obs shares memory"):
        agent.observe(obs, 0, 1, next_obs, False, False)
    assert agent.steps == 1


class OldGymEnv(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (2,)), Discrete(2)

    def reset(self):
        return np.zeros(2, np.float32)

    def step(self, action):
        return np.zeros(2, np.float32), 1.0, False, {}


class NoInfoEnv(OldGymEnv):
    def reset(self, **options):
        return super().reset()


class FourValuesEnv(OldGymEnv):
    def reset(self, **options):
        return super().reset(), {}


@pytest.mark.parametrize(
    ("env_class", "cause"),
    [(OldGymEnv, "unexpected keyword"), (NoInfoEnv, r"\(obs, info\)"), (FourValuesEnv, "4 values")],
)
@pytest.mark.parametrize("has_time_limit", [False, True])
def test_the_old_gym_api_is_named(env_class, cause, has_time_limit):
    env = gymnasium.wrappers.TimeLimit(env_class(), 9) if has_time_limit else env_class()
    with pytest.raises(ValueError, match=f"{cause}.*old Gym API"):
        create_agent(env).learn(env, 5)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))]
)
@pytest.mark.parametrize("strategy", ["default", "rl", "off-policy-adaptation"])
def test_an_agent_is_copied_without_its_environment(duplicate, strategy):
    env = TransformReward(gymnasium.make("CartPole-v1"), lambda reward: reward)
    env.generator = (index for index in range(3))  # Neither function can copy this.
    agent = create_agent(env, strategy=strategy)
    agent.learn(env, 205)
    agents = agent, duplicate(agent)
    for one in agents:
        one.learn(gymnasium.make("CartPole-v1"), 300)
    assert agents[0].serialize() == agents[1].serialize()


@pytest.mark.parametrize("api", ["gymnasium", "sb3"])
def test_a_vector_environment_that_others_used_is_reset(api):
    envs = [gymnasium.wrappers.TimeLimit(LoggingEnv(max_length=50), 99) for _ in range(2)]
    factories = [lambda env=env: env for env in envs]
    env = FakeVecEnv(envs) if api == "sb3" else gymnasium.vector.SyncVectorEnv(factories)
    agent = create_agent(envs[0])
    agent.learn(env, 2)
    env.reset()
    for one in envs:
        one.unwrapped.log.clear()
    [episode, *_] = agent.learn(env, episodes=1)
    assert episode.steps == len(envs[0].unwrapped.log)


def test_the_real_stable_baselines3():
    env_util = pytest.importorskip("stable_baselines3.common.env_util")
    evaluation = pytest.importorskip("sb3_contrib.common.maskable.evaluation")
    vec_env = env_util.make_vec_env(lambda: LoggingEnv("method", reuses_buffers=False), 3)
    agent = create_agent(vec_env)
    episodes = agent.learn(vec_env, 300)
    assert [one.total_reward for one in episodes] == [one.info["episode"]["r"] for one in episodes]
    returns, _ = evaluation.evaluate_policy(agent, vec_env, 9, return_episode_rewards=True)
    assert len(returns) == 9 and agent.steps == 300


ACTION_NAMES = tiercel.NamedDiscrete(["Attack", "Flee"])


@pytest.mark.parametrize(
    ("action_space", "mask_space", "mask", "expected"),
    [
        (
            Dict([("move", Discrete(3)), ("fire", Discrete(3))]),
            Dict(fire=MultiBinary(3), move=MultiBinary(3)),
            {"move": [0, 1, 0], "fire": [0, 0, 1]},
            {"move": 1, "fire": 2},
        ),
        (ACTION_NAMES, tiercel.NamedBox(["Flee", "Attack"], 0, 1), [1, 0], 1),
        (Dict(aim=Box(0, 0), move=Discrete(3)), MultiBinary(3), [0, 0, 1], {"aim": 0, "move": 2}),
    ],
)
def test_a_mask_in_the_observation_is_matched_by_name(action_space, mask_space, mask, expected):
    agent = tiercel.Agent(Dict(x=Box(0, 1), action_mask=mask_space), action_space)
    obs, npc = {"x": 0.5, "action_mask": mask}, tiercel.Shipped(agent)
    agent.encoder.check_spaces(agent.observation_space, action_space)
    assert all(agent.act(obs, explore=True) == expected for _ in range(20))
    assert agent.act_batch([obs])[0] == expected
    assert agent.actions.decode(np.float32(npc.act(agent.features.encode(obs)))) == expected


def test_named_and_columnar_masks():
    agent = tiercel.Agent(Box(0, 1), Dict(move=ACTION_NAMES))
    for mask in (namedtuple("Mask", "Flee Attack")(True, False), {"Flee": 1, "Attack": 0}):
        assert agent.act([0], mask) == agent.act([0], {"move": mask}) == {"move": 1}
    agent = tiercel.Agent(Box(0, 1), Tuple([Discrete(2), Discrete(2)]))
    masks = np.array([[1, 0], [1, 0]]), np.array([[0, 1], [0, 1]])
    assert agent.act_batch([[0], [0]], masks) == [(0, 1), (0, 1)]
    assert agent.predict(np.zeros((1, 1)), action_masks=np.array([0, 1, 0, 1]))[0] == [(1, 1)]


@pytest.mark.parametrize("api", ["single", "list_info", "sb3"])
def test_the_info_mask_and_the_mask_method_both_apply(api):
    env = inner = LoggingEnv(reuses_buffers=False)
    env.action_masks = lambda: np.arange(4) != np.argmax(inner.mask)
    if api == "list_info":
        vector_env = gymnasium.vector.SyncVectorEnv([lambda: inner], autoreset_mode="SameStep")
        env = gymnasium.wrappers.vector.DictInfoToList(vector_env)
    create_agent(inner).learn(FakeVecEnv([inner]) if api == "sb3" else env, 100)
    assert len(inner.log) == 100
    assert all(step.action != np.argmax(step.mask) for step in inner.log)


class Tensor:
    """Like PyTorch's, it has a size method, and refuses conversion while it has a gradient."""

    def __init__(self, value):
        self.item, self.size = lambda: value, lambda: ()

    def __array__(self):
        raise RuntimeError("Can't call numpy() on Tensor that requires grad.")


def test_rewards_and_flags_may_be_tensors():
    agent = tiercel.Agent(Box(0, 1), Discrete(2), strategy="ql")
    agent.observe([0], 1, Tensor(2.0), [1], Tensor(True), None)
    assert [rule.value for rule in agent.rules()] == [pytest.approx(0.7 * 2)]


def test_observe_refuses_rows_of_a_reused_batch_and_a_later_act():
    agent, buffer = tiercel.Agent(Box(0, 1, (2,)), Discrete(2)), np.zeros((2, 2), np.float32)
    with pytest.raises(ValueError, match="shares memory"):
        agent.observe_batch(list(buffer), [0, 0], [0, 0], buffer, [False] * 2, [False] * 2)
    agent = tiercel.Agent(Dict(x=Box(0, 1, (2,)), kind=Discrete(2)), Discrete(2))
    obs, next_obs = ({"x": buffer[0], "kind": 1} for _ in range(2))
    agent.act(next_obs)
    with pytest.raises(ValueError, match="shares memory"):
        agent.observe(obs, 0, 0, next_obs, False, False)


class Guard(tiercel.Agent):
    pass


def test_a_subclass_survives_pickling():
    guard = Guard(Box(0, 1), Discrete(2))
    guard.post = "gate"
    restored = pickle.loads(pickle.dumps(guard))
    assert type(restored) is Guard and restored.post == "gate"


def test_unusual_infos_and_generators():
    class UnusualEnv(gymnasium.Wrapper):
        def step(self, action):
            *outcome, info = self.env.step(action)
            self.unwrapped.np_random = np.random.RandomState(0)
            info |= {"hits": Counter(head=1)}
            info["parent"] = info
            return *outcome, info

    env = UnusualEnv(gymnasium.make("CartPole-v1"))
    agent = create_agent(env)
    [episode] = agent.learn(env, episodes=1)
    assert episode.info["hits"]["leg"] == 0

    class EventsEnv(gymnasium.vector.VectorWrapper):
        def step(self, actions):
            return *self.env.step(actions)[:4], {"events": []}

    assert agent.learn(EventsEnv(gymnasium.make_vec("CartPole-v1", 2)), episodes=1)[0].info == {
        "events": []
    }
