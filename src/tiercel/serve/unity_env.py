"""The agents of a connected Unity scene, as an environment for the collector."""

import heapq
import re
import struct
import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from tiercel.recordings.unity_schema import UnityMessage
from tiercel.serve.server import MAX_NPCS
from tiercel.serve.unity_behavior import Behavior
from tiercel.serve.unity_names import BehaviorNames
from tiercel.serve.unity_transport import UnityTransport
from tiercel.training.env_adapters import EpisodeStart, SeedSource, StepResult
from tiercel.training.roles import Role, RoleEnv

DEFAULT_PORT = 5004  # The editor's.

_PROTOCOL_VERSION = "1.5.0"
_RESET_COMMAND = 1
_MAX_BEHAVIORS = 1024  # Each team of a behavior counts.
_TEAM_SUFFIX = re.compile(r"\?team=(-?\d+)$")
_ENGINE_CHANNEL = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
_TIME_SCALE, _TARGET_FRAME_RATE, _CAPTURE_FRAME_RATE = 2, 3, 4


@dataclass(frozen=True, kw_only=True)
class UnityOptions:
    seed: int  # For UnityEngine.Random.
    time_scale: float
    names: Mapping[str, BehaviorNames]
    separate_roles: Collection[str]  # A team that is in here, as "Guard.team1", has its own role.


class UnityListener:
    """timeout is the number of seconds that the game may take for a step."""

    def __init__(
        self, port: int, timeout: float, options: UnityOptions, log: Callable[[str], object]
    ) -> None:
        self._transport, self._options, self._log = UnityTransport(port, timeout), options, log
        self.port, self._session_count = self._transport.port, 0

    @contextmanager
    def accept(self) -> Iterator[UnityEnv]:
        try:
            initialization = self._transport.accept()
            major_version = _PROTOCOL_VERSION.partition(".")[0]
            if initialization.communication_version.partition(".")[0] != major_version:
                raise ValueError(
                    f"The game speaks version {initialization.communication_version!r:.20} of "
                    f"ML-Agents' protocol; expected {major_version}.x."
                )
            # With one seed, each session would repeat the episodes of the first.
            seed = (self._options.seed + self._session_count) % 2**31
            self._session_count += 1
            self._transport.exchange(_create_handshake(seed))
            yield UnityEnv(self._transport.exchange, self._options, self._log)
        finally:
            self._transport.disconnect()

    def close(self) -> None:
        self._transport.close()


class UnityEnv(RoleEnv):
    """Each behavior is a role, which its teams share.

    Args:
        exchange: Sends a UnityMessage, and returns the UnityOutput that follows it.

    Attributes:
        num_envs: The number of agents in the first step.
    """

    has_all_roles = False

    def __init__(
        self, exchange: Callable[[Any], Any], options: UnityOptions, log: Callable[[str], object]
    ) -> None:
        super().__init__()
        self._exchange, self._options, self._log = exchange, options, log
        self._action_specs: dict[str, Any] = {}
        self._behaviors: dict[str, tuple[Behavior, int]] = {}  # With its policy_id.
        self._env_indices: dict[tuple[str, int], int] = {}  # By behavior name and agent id.
        self._free_indices: list[int] = []
        self._unread: deque[tuple[str, Any]] = deque()  # The rest of Unity's last message.
        self._starts: list[EpisodeStart] = []
        self._reply = UnityMessage()
        self._reply_entries: dict[str, Any] = {}
        self._empty_actions: dict[int, tuple[Behavior, Any]] = {}  # The parts of reply to fill.
        self._reply.input.step.command = _RESET_COMMAND
        self._reply.input.step.side_channel = _encode_engine_settings(options.time_scale)
        while not self._starts:
            self.step({})
        self.num_envs = len(self._starts)

    def start_episodes(self, draw_seed: SeedSource) -> Sequence[EpisodeStart]:
        starts, self._starts = self._starts, []
        return starts

    def step(self, actions: dict[int, Any]) -> Sequence[StepResult]:
        for env_index, action in actions.items():
            behavior, message = self._empty_actions.pop(env_index)
            behavior.write_action(action, message)
        if not self._unread:
            self._exchange_messages()
        results = []
        # An agent may decide and end in one message. Its second entry waits for the next step.
        while self._unread and not self._awaits_action(*self._unread[0]):
            name, info = self._unread.popleft()
            try:
                if result := self._read_info(name, info):
                    results.append(result)
            except ValueError as error:
                raise ValueError(f"The behavior {name!r:.80}: {error}") from None
        return results

    def _exchange_messages(self) -> None:
        output = self._exchange(self._reply)
        self._reply, self._reply_entries = UnityMessage(), {}
        self._reply.input.step.SetInParent()
        if not output.HasField("step"):
            raise ValueError("The game sent a message without rl_output; expected a step.")
        for parameters in output.initialization.brain_parameters:
            # A copy, as a part of a message keeps all of it in memory.
            action_spec = type(parameters.action_spec)()
            action_spec.CopyFrom(parameters.action_spec)
            self._action_specs.setdefault(parameters.behavior_name, action_spec)
            if len(self._action_specs) > _MAX_BEHAVIORS:
                raise ValueError(f"The game has more than {_MAX_BEHAVIORS:,} behaviors and teams.")
        for entry in output.step.agent_infos:
            if len(self._unread) + len(entry.value.infos) > 2 * MAX_NPCS:
                raise ValueError(f"The game has more than {MAX_NPCS:,} agents, which is the limit.")
            self._unread.extend((entry.key, info) for info in entry.value.infos)

    def _awaits_action(self, name: str, info: Any) -> bool:
        return self._env_indices.get((name, info.agent_id)) in self._empty_actions

    def _read_info(self, name: str, info: Any) -> StepResult | None:
        """Return the result of the agent's last action, if it has acted in this episode."""
        behavior, policy_id = self._behaviors.get(name) or self._add_behavior(name, info)
        key, obs = (name, info.agent_id), behavior.read_observation(info)
        env_index, reward = self._env_indices.get(key), info.reward + info.group_reward
        if info.done:
            if env_index is None:
                return None
            heapq.heappush(self._free_indices, self._env_indices.pop(key))
            # Unity does not update the mask for the last observation.
            truncated = info.max_step_reached
            return StepResult(env_index, obs, None, reward, not truncated, truncated, {})
        mask, result = behavior.read_mask(info), None
        if env_index is None:
            env_index = self._allocate_index(key)
            self._starts.append(EpisodeStart(env_index, obs, mask, policy_id))
        else:
            result = StepResult(env_index, obs, mask, reward, False, False, {})
        if name not in self._reply_entries:
            self._reply_entries[name] = self._reply.input.step.agent_actions.add(key=name).value
        self._empty_actions[env_index] = behavior, self._reply_entries[name].actions.add()
        return result

    def _allocate_index(self, key: tuple[str, int]) -> int:
        if len(self._env_indices) == MAX_NPCS:
            raise ValueError(f"The game has more than {MAX_NPCS:,} agents, which is the limit.")
        free = self._free_indices
        self._env_indices[key] = heapq.heappop(free) if free else len(self._env_indices)
        return self._env_indices[key]

    def _add_behavior(self, name: str, first_info: Any) -> tuple[Behavior, int]:
        if name not in self._action_specs:
            raise ValueError("Its agents arrived without its BrainParameters.")
        short_name, all_names = _TEAM_SUFFIX.sub("", name), self._options.names
        names = all_names.get(short_name, BehaviorNames())
        behavior = Behavior(self._action_specs[name], first_info, names)
        team_name = _TEAM_SUFFIX.sub(r".team\1", name)
        role_name = team_name if team_name in self._options.separate_roles else short_name
        role = Role(role_name, behavior.observation_space, behavior.action_space)
        self._behaviors[name] = behavior, self.add_role(role)
        is_unnamed = all_names and short_name not in all_names
        notice = f" The names file has no [{short_name}]." if is_unnamed else ""
        self._log(f"{team_name}: {behavior.description}.{notice}")
        return self._behaviors[name]


def _create_handshake(seed: int) -> Any:
    message = UnityMessage()
    initialization = message.input.initialization
    initialization.seed, initialization.area_count = seed, 1
    initialization.communication_version = _PROTOCOL_VERSION
    initialization.package_version = version("tiercel")
    # With the two for PNG, images stay compressed, and reach their refusal within the size limit.
    for field in initialization.capabilities.DESCRIPTOR.fields:
        setattr(initialization.capabilities, field.name, True)
    return message


def _encode_engine_settings(time_scale: float) -> bytes:
    """Return side channel records. Above real time, the frame rates are mlagents-learn's."""
    payloads = [struct.pack("<if", _TIME_SCALE, time_scale)]
    if time_scale > 1:
        payloads.append(struct.pack("<ii", _TARGET_FRAME_RATE, -1))
        payloads.append(struct.pack("<ii", _CAPTURE_FRAME_RATE, 60))
    return b"".join(
        _ENGINE_CHANNEL.bytes_le + struct.pack("<i", len(payload)) + payload for payload in payloads
    )
