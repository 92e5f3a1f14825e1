"""The NPCs of a connected game, as an environment for the collector."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tiercel.encoding.masks import MASK_KEY
from tiercel.serve.connection import Connection
from tiercel.serve.server import HANDSHAKE_TIMEOUT, MAX_NPCS
from tiercel.serve.space_parser import check_size, parse_action_space, parse_observation_space
from tiercel.training.env_adapters import EpisodeStart, SeedSource, StepResult
from tiercel.training.roles import Role, RoleEnv
from tiercel.training.step_encoder import convert_flag

_DEFAULT_POLICY_NAME = "shared_policy"  # The plugin's.


class RemoteEnv(RoleEnv):
    """Each policy name is a role. observation_space and action_space are those of the first.

    Args:
        timeout: The number of seconds that the game may take for a step.
    """

    def __init__(self, connection: Connection, timeout: float) -> None:
        super().__init__()
        self._connection, self._timeout = connection, timeout
        self._starts: list[EpisodeStart] | None = None
        self._only_keys: list[str | None] = []  # For each role, the key that rules leave out.
        connection.send({"type": "handshake", "major_version": "0", "minor_version": "7"})
        with self._request({"type": "env_info"}, "env_info", HANDSHAKE_TIMEOUT) as reply:
            self.num_envs = check_size(reply["n_agents"], MAX_NPCS, "n_agents")
            self._policy_ids = self._read_roles(reply)
        self.observation_space = self.roles[0].observation_space
        self.action_space = self.roles[0].action_space

    def start_episodes(self, draw_seed: SeedSource) -> Sequence[EpisodeStart]:
        if self._starts is None:
            with self._request({"type": "reset"}, "reset", self._timeout) as reply:
                rows = zip(self._read_observations(reply), self._read_infos(reply), strict=True)
                self._starts = [
                    EpisodeStart(index, obs, info.get(MASK_KEY), self._policy_ids[index])
                    for index, (obs, info) in enumerate(rows)
                ]
        starts, self._starts = self._starts, []
        return starts

    def step(self, actions: dict[int, Any]) -> Sequence[StepResult]:
        message = {"type": "action", "action": [actions[index] for index in range(self.num_envs)]}
        results, self._starts = [], []
        with self._request(message, "step", self._timeout) as reply:
            reply.setdefault("truncated", [False] * self.num_envs)
            columns = (self._read_list(reply, key) for key in ("reward", "done", "truncated"))
            rows = zip(
                self._read_observations(reply), self._read_infos(reply), *columns, strict=True
            )
            for index, (obs, info, reward, done, truncated) in enumerate(rows):
                done, truncated = convert_flag(done, "done"), convert_flag(truncated, "truncated")
                mask, terminated = info.get(MASK_KEY), done and not truncated
                results.append(StepResult(index, obs, mask, reward, terminated, truncated, info))
                if done or truncated:
                    # Truncation or an empty mask shows that obs belongs to the old episode.
                    is_observed = not (truncated or _has_empty_branch(mask))
                    policy_id = self._policy_ids[index]
                    self._starts.append(EpisodeStart(index, obs, mask, policy_id, is_observed))
        return results

    def close(self) -> None:
        self._connection.send({"type": "close"})

    @contextmanager
    def _request(
        self, message: dict[str, Any], reply_type: str, timeout: float
    ) -> Iterator[dict[str, Any]]:
        self._connection.send(message)
        reply = self._connection.receive(reply_type, timeout)
        try:
            yield reply
        except (LookupError, TypeError, AttributeError, OverflowError) as error:
            raise ValueError(
                f"The game's {reply_type} message lacks a field, or has one of the wrong type "
                f"({error!r}). docs/protocol.md lists them."
            ) from None

    def _read_roles(self, reply: dict[str, Any]) -> list[int]:
        """Add the roles of an env_info message, and return each NPC's policy_id."""
        names = reply.get("agent_policy_names") or [_DEFAULT_POLICY_NAME]
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise ValueError("agent_policy_names must be a list of strings: one per NPC.")
        columns = (
            self._expand_declaration(value, key)
            for key, value in (
                ("agent_policy_names", names),
                ("observation_space", reply["observation_space"]),
                ("action_space", reply["action_space"]),
            )
        )
        policy_ids: list[int] = []
        known: dict[str, tuple[int, list[Any]]] = {}
        for name, *declarations in zip(*columns, strict=True):
            if name not in known:
                known[name] = self.add_role(self._parse_role(name, *declarations)), declarations
            if declarations != known[name][1]:
                raise ValueError(
                    f"The NPCs with the policy name {name!r:.50} differ in their features or "
                    "actions. Give each kind of NPC its own name in agent_policy_names."
                )
            policy_ids.append(known[name][0])
        return policy_ids

    def _expand_declaration(self, value: Any, key: str) -> list[Any]:
        """The plugin sends one entry for each NPC; its older versions send one for all."""
        entries = value if isinstance(value, list) else [value]
        if all(entry == entries[0] for entry in entries):
            return [entries[0]] * self.num_envs
        return self._read_list({key: entries}, key)

    def _parse_role(self, name: str, observations: Any, actions: Any) -> Role:
        space = parse_observation_space(observations)
        # A single key, as most games have, need not appear in the rules.
        (key, first_space), *others = space.items()
        is_only_key = first_space.shape and not others
        self._only_keys.append(key if is_only_key else None)
        return Role(name, first_space if is_only_key else space, parse_action_space(actions))

    def _read_list(self, reply: dict[str, Any], key: str) -> list[Any]:
        values = reply[key]
        if not isinstance(values, list) or len(values) != self.num_envs:
            raise ValueError(f"The game's {key} must be a list of {self.num_envs}: one per NPC.")
        return values

    def _read_observations(self, reply: dict[str, Any]) -> list[Any]:
        return list(map(self._unwrap, self._read_list(reply, "obs"), self._policy_ids, strict=True))

    def _read_infos(self, reply: dict[str, Any]) -> list[dict[str, Any]]:
        if not reply.get("info"):
            return [{}] * self.num_envs
        infos = [info or {} for info in self._read_list(reply, "info")]
        for info, policy_id in zip(infos, self._policy_ids, strict=True):
            if info.get("opponent_observation") is not None:
                info["opponent_observation"] = self._unwrap(info["opponent_observation"], policy_id)
        return infos

    def _unwrap(self, obs: Any, policy_id: int) -> Any:
        if (key := self._only_keys[policy_id]) is None:
            return obs
        if obs.get(MASK_KEY) is None or key == MASK_KEY:
            return obs[key]
        return {"observation": obs[key], MASK_KEY: obs[MASK_KEY]}


def _has_empty_branch(mask: Any) -> bool:
    if isinstance(mask, dict) and not all(isinstance(flag, int) for flag in mask.values()):
        return any(map(_has_empty_branch, mask.values()))
    return mask is not None and not any(mask.values() if isinstance(mask, dict) else mask)
