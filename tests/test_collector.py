"""The transitions that a learner receives equal those that the environment saw."""

import copy
import socket
import threading
from collections import defaultdict
from contextlib import contextmanager

import numpy as np
import pytest
from game_client import declare_spaces, run_game
from gymnasium.spaces import Dict
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st
from logging_envs import ACTION_COUNT, MASK_FORMS, FakeVecEnv, LoggingEnv, Step

import tiercel
from tiercel.serve.connection import Connection
from tiercel.serve.remote_env import RemoteEnv
from tiercel.state_dict import select_prefix
from tiercel.storage.agent_file import read_agent_file
from tiercel.training.collector import Actor, Collector
from tiercel.training.demonstrations import record_teacher
from tiercel.training.env_adapters import EnvAdapter, EpisodeStart, StepResult
from tiercel.training.evaluation import evaluate
from tiercel.training.step_encoder import StepEncoder
from tiercel.training.strategies import STRATEGIES

CONFIGURATIONS = [
    *({"strategy": name} for name in STRATEGIES),
    *({"strategy": name, "learner": "rules"} for name in STRATEGIES if "policy" in name),
]
call_lengths = st.lists(st.integers(0, 40), min_size=1, max_size=3).map(lambda head: [*head, 20])


def create_agent(env, configuration, seed, has_teacher):
    agent = tiercel.Agent(env.observation_space, env.action_space, seed, **configuration)
    can_imitate = configuration["strategy"] != "ql" and (
        "policy" not in configuration["strategy"] or "learner" in configuration
    )
    if has_teacher and can_imitate:
        source = LoggingEnv(env.mask_form)
        demonstrations = record_teacher(source.teacher, source, seed, 30)
        agent.imitate(demonstrations.observations, demonstrations.actions)
    return agent


def learn_single(agent, envs, lengths):
    del envs[1:]
    for length in lengths:
        agent.learn(envs[0], length)


def learn_vector(mode):
    def learn(agent, envs, lengths):
        for env in envs:  # SAME_STEP would itself overwrite a reused final observation.
            env.reuses_buffers = mode != AutoresetMode.SAME_STEP
        factories = [lambda env=env: env for env in envs]
        vector_env = SyncVectorEnv(factories, copy=False, autoreset_mode=mode)
        for length in lengths:
            agent.learn(vector_env, length)

    return learn


def learn_vec_env(agent, envs, lengths):
    vec_env = FakeVecEnv(envs)
    for length in lengths:
        agent.learn(vec_env, length)


def get_mask(env, info):
    return env.action_masks() if env.mask_form == "method" else info.get("action_mask")


def observe_single(agent, envs, lengths):
    del envs[1:]
    [env] = envs
    obs, info = env.reset(seed=0)
    for _ in range(sum(lengths)):
        obs, mask = copy.deepcopy((obs, get_mask(env, info)))
        action = agent.act(obs, mask, explore=True)
        next_obs, reward, terminated, truncated, info = env.step(action)
        opponent = info["opponent_observation"], info["opponent_action"]
        extras = {"mask": mask, "next_mask": get_mask(env, info), "opponent": opponent}
        agent.observe(obs, action, reward, next_obs, terminated, truncated, **extras)
        obs, info = env.reset() if terminated or truncated else (next_obs, info)


def observe_batch(agent, envs, lengths):
    rows = [env.reset(seed=index) for index, env in enumerate(envs)]
    for _ in range(sum(lengths) // len(envs)):
        observations, infos = copy.deepcopy(list(zip(*rows, strict=True)))
        masks = list(map(get_mask, envs, infos, strict=True))
        actions = agent.act_batch(observations, masks, explore=True)
        steps = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        next_observations, rewards, terminated, truncated, infos = zip(*steps, strict=True)
        agent.observe_batch(
            *(observations, actions, rewards, next_observations, terminated, truncated),
            masks=masks,
            next_masks=list(map(get_mask, envs, infos, strict=True)),
            opponents=[(info["opponent_observation"], info["opponent_action"]) for info in infos],
        )
        rows = [
            env.reset() if step[2] or step[3] else (step[0], step[4])
            for env, step in zip(envs, steps, strict=True)
        ]


ENTRY_POINTS = {
    "learn": learn_single,
    **{f"learn-{mode.name}": learn_vector(mode) for mode in AutoresetMode},
    "learn-VecEnv": learn_vec_env,
    "observe": observe_single,
    "observe_batch": observe_batch,
}


def spy_on_updates(agent):
    """Return the list that keeps each transition as it is handed to the learner."""
    transitions, update = [], agent.trainer._update
    agent.trainer._update = lambda transition: (transitions.append(transition), update(transition))
    return transitions


def group_steps(agent, transitions):
    """Read the transitions only after the run, so that any reused buffer shows."""
    steps = defaultdict(list)
    for one in transitions:
        state, next_state = (tuple(values[-2:].tolist()) for values in (one.state, one.next_state))
        outcome = one.reward, next_state, one.terminated, one.truncated
        opponent_action = int(state[1] > 0.5)
        if agent.trainer.observes_opponent:
            assert tuple(one.opponent[0][-2:].tolist()) == state
            opponent_action = one.opponent[1].item()
        mask = tuple(one.action_mask.astype(int).tolist())
        steps[one.env_index].append(
            Step(state, one.encoded_action.item(), *outcome, mask, opponent_action)
        )
    return steps


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("configuration", CONFIGURATIONS, ids=lambda one: "-".join(one.values()))
@settings(max_examples=4)
@given(st.integers(0, 99), st.sampled_from(MASK_FORMS[:2]), st.integers(1, 3), call_lengths)
def test_transitions_equal_the_environments_log(
    configuration, entry_point, seed, mask_form, num_envs, lengths
):
    envs = [LoggingEnv(mask_form) for _ in range(num_envs)]
    agent = create_agent(envs[0], configuration, seed, has_teacher=seed % 3 != 1)
    transitions = spy_on_updates(agent)
    ENTRY_POINTS[entry_point](agent, envs, lengths)
    assert group_steps(agent, transitions) == dict(enumerate(env.log for env in envs))
    assert agent.steps == sum(len(env.log) for env in envs) >= 18


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("mask_form", MASK_FORMS)
@pytest.mark.parametrize("has_mask_features", [False, True])
def test_every_mask_form_is_obeyed_and_stored(entry_point, mask_form, has_mask_features):
    envs = [LoggingEnv(mask_form) for _ in range(3)]
    space = envs[0].observation_space if has_mask_features else envs[0].state_space
    agent = tiercel.Agent(space, envs[0].action_space, strategy="rl")
    transitions = spy_on_updates(agent)
    ENTRY_POINTS[entry_point](agent, envs, [300])
    assert group_steps(agent, transitions) == dict(enumerate(env.log for env in envs))


@contextmanager
def connect_remote_env(envs):
    server_socket, client_socket = socket.socketpair()
    env_info = declare_spaces(len(envs), 2, ACTION_COUNT)
    game = threading.Thread(target=run_game, args=(client_socket, envs, env_info))
    game.start()
    with server_socket:
        yield RemoteEnv(Connection(server_socket), 60)
    game.join()


@pytest.mark.parametrize("configuration", CONFIGURATIONS, ids=lambda one: "-".join(one.values()))
@settings(max_examples=4)
@given(st.integers(0, 99), st.integers(1, 3), call_lengths)
def test_served_transitions_equal_the_games_log(configuration, seed, num_envs, lengths):
    envs = [LoggingEnv() for _ in range(num_envs)]
    agent = create_agent(envs[0], configuration, seed, has_teacher=True)
    with connect_remote_env(envs) as remote_env:
        agent = agent.align(remote_env)
        assert agent.action_space == Dict(move=envs[0].action_space)
        transitions = spy_on_updates(agent)
        for length in lengths:
            agent.learn(remote_env, length)
    assert agent.steps == sum(len(env.log) for env in envs)
    steps = group_steps(agent, transitions)
    for index, env in enumerate(envs):
        # The protocol sends neither a terminal state nor the first state after a truncation.
        follows_truncation = [False, *(step.truncated for step in env.log)]
        expected = [
            step for step, skip in zip(env.log, follows_truncation, strict=False) if not skip
        ]
        for actual_step, expected_step in zip(steps[index], expected, strict=True):
            if expected_step.terminated:
                expected_step = expected_step._replace(next_state=actual_step.next_state)
            assert actual_step == expected_step


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@settings(max_examples=5)
@given(st.integers(0, 99), st.sampled_from([6, 200]))
def test_the_saved_replay_buffer_equals_the_environments_log(tmp_path, entry_point, seed, length):
    envs = [LoggingEnv(max_length=length) for _ in range(3)]
    agent = create_agent(envs[0], {"strategy": "default"}, seed, has_teacher=True)
    ENTRY_POINTS[entry_point](agent, envs, [100, 200])
    agent.save(tmp_path / "agent")
    _, state = read_agent_file(tmp_path / "agent")
    buffer = select_prefix("trainer.replay_buffer", state)
    states, offsets = list(map(tuple, buffer["states"].tolist())), buffer["next_offsets"]
    actions, rewards = buffer["encoded_actions"][:, 0], buffer["rewards"]
    actual = [  # A positive offset leads to the next state, and -1 marks a terminal state.
        (states[row], actions[row], rewards[row], states[row + offset], offsets[row + offset] == -1)
        for row, offset in enumerate(offsets)
        if offset > 0
    ]
    assert sorted(actual) == sorted(step[:5] for env in envs for step in env.log)


@pytest.mark.parametrize("entry_point", [name for name in ENTRY_POINTS if "learn" in name])
@settings(max_examples=8)
@given(st.lists(st.integers(0, 150), max_size=5))
def test_the_division_into_calls_does_not_change_the_result(entry_point, lengths):
    def train(lengths):
        envs = [LoggingEnv(max_length=90) for _ in range(3)]
        agent = tiercel.Agent(envs[0].observation_space, envs[0].action_space)
        ENTRY_POINTS[entry_point](agent, envs, lengths)
        return agent

    divided = train([*lengths, 50])
    assert divided.serialize() == train([divided.steps]).serialize()


@pytest.mark.parametrize("mask_form", MASK_FORMS)
def test_recording_evaluation_and_dagger_see_what_the_environment_saw(mask_form, monkeypatch):
    env = LoggingEnv(mask_form)
    demonstrations = record_teacher(env.teacher, env, 0, 200)
    assert demonstrations.observations[:, -2:].tolist() == [list(step.state) for step in env.log]
    assert demonstrations.actions.tolist() == [step.action for step in env.log]

    agent, env = tiercel.Agent(env.observation_space, env.action_space), LoggingEnv(mask_form)
    episodes = list(evaluate(agent, env, 30, seed=0))
    ends = [index + 1 for index, step in enumerate(env.log) if step.terminated or step.truncated]
    expected = np.split([step.reward for step in env.log], ends[:-1])
    assert [(one.total_reward, one.steps) for one in episodes] == [
        (sum(x), len(x)) for x in expected
    ]
    assert [one.info["opponent_observation"].tolist() for one in episodes] == [
        list(env.log[end - 1].state) for end in ends
    ]

    env, batches = LoggingEnv(mask_form), []
    monkeypatch.setattr(agent, "imitate_states", lambda *batch: batches.append(batch))
    tiercel.dagger(agent, env, lambda obs: int(env.state[0] > 0.5), steps=100, rounds=2)
    states, actions = map(np.concatenate, zip(*batches, strict=True))
    assert states[:, -2:].tolist() == [list(step.state) for step in env.log]
    assert actions.ravel().tolist() == [step.state[0] > 0.5 for step in env.log]


class StaggeredEnv(EnvAdapter):
    """NPC 0, of policy 0, decides at every step. NPC 1, of policy 1, joins later and is slower."""

    num_envs, clock = 2, 0

    def start_episodes(self, draw_seed):
        index = {0: 0, 1: 1}.get(self.clock)
        return [] if index is None else [EpisodeStart(index, [self.clock / 10, 0], None, index)]

    def step(self, actions):
        self.clock += 1
        indices = [0, 1] if self.clock in (3, 5) else [0]
        obs, is_last = [self.clock / 10, 0], self.clock == 5
        return [StepResult(index, obs, None, 1, is_last, False, {}) for index in indices]


def test_npcs_may_join_and_decide_at_different_steps():
    encoder = StepEncoder(LoggingEnv().observation_space, LoggingEnv.action_space)
    actors = [Actor(encoder, lambda npc: encoder.actions.encode(npc.policy_id + 2))] * 2
    collector = Collector(StaggeredEnv(), actors, lambda: None)
    frames = [collector.step() for _ in range(5)]
    transitions, episodes = ([item for frame in frames for item in frame[part]] for part in (0, 1))
    slow = [one for one in transitions if one.policy_id == 1]
    assert [(round(10 * one.state[0]), round(10 * one.next_state[0])) for one in slow] == [
        (1, 3),
        (3, 5),
    ]
    assert {(one.env_index, one.encoded_action.item()) for one in transitions} == {(0, 2), (1, 3)}
    assert [episode.steps for episode in episodes] == [5, 2]
