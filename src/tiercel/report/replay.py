"""The decisions that a report replays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiercel.agent import Agent
from tiercel.array_types import Bools, Floats
from tiercel.games.registry import Env
from tiercel.games.scenes import Scene
from tiercel.training.collector import NpcState
from tiercel.training.evaluation import create_greedy_collector

_MAX_FRAMES = 4000
_MAX_CELLS = 200_000  # Frames times features or rules, which determine the page's size and cost.


class ReplayFrame(NamedTuple):
    state: Floats
    env_mask: Bools
    scene: Scene | None = None


def record_replay(agent: Agent, env: Env, seed: int) -> list[ReplayFrame]:
    """Return the decisions of one episode, or of its beginning."""
    get_scene = getattr(env.unwrapped, "get_scene", lambda: None)
    frames: list[ReplayFrame] = []

    def add_frame(npc: NpcState) -> None:
        frames.append(ReplayFrame(npc.state, npc.env_mask, get_scene()))

    collector = create_greedy_collector(agent, env, seed, add_frame)
    for _ in range(_get_frame_limit(agent)):
        _, episodes = collector.step()
        if episodes:
            break
    return frames


def sample_replay(agent: Agent, max_frames: int = _MAX_FRAMES) -> list[ReplayFrame]:
    """Return states from the replay buffer or the demonstrations, where no game can be run."""
    states = agent.get_representative_states()
    states = states[:: (len(states) - 1) // min(max_frames, _get_frame_limit(agent)) + 1]
    observations = agent.state_encoder.decode_observations(states)
    env_masks = agent.encoder.encode_observations(observations)[1]
    return list(map(ReplayFrame, states, env_masks, strict=True))


def stack_frames(agent: Agent, frames: Sequence[ReplayFrame]) -> tuple[Floats, Bools]:
    """Return the states and the masks of frames, with one row for each."""
    states = np.array([frame.state for frame in frames], np.float32)
    env_masks = np.array([frame.env_mask for frame in frames], bool)
    widths = agent.state_encoder.width, agent.actions.full_mask.size
    return states.reshape(-1, widths[0]), env_masks.reshape(-1, widths[1])


def _get_frame_limit(agent: Agent) -> int:
    return min(_MAX_FRAMES, _MAX_CELLS // max(agent.state_encoder.width, len(agent)) + 1)
