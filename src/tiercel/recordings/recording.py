"""The result of every reader."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiercel.array_types import Bools, Doubles, Floats
from tiercel.encoding.alignment import Alignment
from tiercel.encoding.named_spaces import NamedBox
from tiercel.encoding.spaces import Space
from tiercel.encoding.vectors import VectorEncoder
from tiercel.jit import kernel
from tiercel.text import normalize_name

_DISCOUNTS = (0.0, 0.9, 0.99)  # A reward may follow its cause at once, soon or late.
_MAX_ADVANTAGE = 1.5  # In standard deviations.


@dataclass(frozen=True)
class Recording:
    """A teacher's demonstrations, with one observation for each action.

    Attributes:
        dropped: The number of records lost because a file was truncated.
        rewards: What each action earned, if that was recorded.
        ends: Which actions were the last of an episode, if that was recorded.
        notices: The reader's decisions that the user should know of. The commands print them.
        column_roles: For a table, what each column was taken for.
        unused_columns: The numeric clocks and ids of a table, for an environment that has them.
        weight_by_reward: Whether `weights` favors the steps that were followed by reward.
    """

    observations: NDArray[Any]
    actions: Any
    observation_space: Space
    action_space: Space
    dropped: int = 0
    rewards: Floats | None = None
    ends: Bools | None = None
    notices: tuple[str, ...] = ()
    column_roles: Mapping[str, str] = field(default_factory=dict)
    unused_columns: Mapping[str, Floats] = field(default_factory=dict)
    weight_by_reward: bool = False

    def __len__(self) -> int:
        return len(self.observations)

    @property
    def episode_starts(self) -> Bools | None:
        """Which observations were the first of an episode, for `Agent.imitate`."""
        return None if self.ends is None else np.r_[True, self.ends[:-1]]

    @property
    def weights(self) -> Doubles | None:
        """Sample weights for `Agent.imitate` that grow with the return, if `weight_by_reward`."""
        if self.rewards is None or not self.weight_by_reward:
            return None
        ends = np.zeros(len(self), bool) if self.ends is None else self.ends
        advantages, returns = np.zeros(len(self)), np.empty(len(self))
        for discount in _DISCOUNTS:
            _compute_returns(self.rewards, ends, discount, returns)
            advantages += (returns - returns.mean()) / (returns.std() or 1)
        advantages /= advantages.std() or 1
        weights: Doubles = np.exp(advantages.clip(-_MAX_ADVANTAGE, _MAX_ADVANTAGE))
        return weights

    def align(self, observation_space: Space, action_space: Space) -> Recording:
        """Return the same demonstrations in other spaces, with names and labels matched."""
        source = self._add_unused_columns(observation_space)
        features, actions = source._build_encoders()
        return replace(
            source,
            observations=_convert(source.observations, features, observation_space),
            actions=_convert(self.actions, actions, action_space),
            observation_space=observation_space,
            action_space=action_space,
        )

    def _add_unused_columns(self, target_space: Space) -> Recording:
        """Return a recording in which the unused columns that target_space names are features."""
        space, target = self.observation_space, VectorEncoder(target_space, "observation", "obs")
        keys = {normalize_name(column.name) for column in target.columns}
        added = {
            name: values
            for name, values in self.unused_columns.items()
            if normalize_name(name) in keys
        }
        if not (added and isinstance(space, NamedBox)):
            return replace(self, unused_columns={})
        extended = NamedBox(
            [*space.names, *added],
            flags=space.flags,
            labels=space.labels,
            optional=[*space.optional, *added],
        )
        extended.has_inferred_labels = space.has_inferred_labels
        observations = np.column_stack([self.observations, *added.values()])
        return replace(
            self, observations=observations, observation_space=extended, unused_columns={}
        )

    def _build_encoders(self) -> tuple[VectorEncoder, VectorEncoder]:
        return (
            VectorEncoder(self.observation_space, "observation", "obs"),
            VectorEncoder(self.action_space, "action", "action"),
        )


def join(files: Sequence[Path], parts: Sequence[Recording]) -> Recording:
    """Concatenate recordings that each declare their spaces."""
    first, encoders = parts[0], parts[0]._build_encoders()
    for file, part in zip(files, parts, strict=True):
        for encoder, other in zip(encoders, part._build_encoders(), strict=True):
            try:
                mismatch = Alignment(encoder, other.space).find_mismatch()
            except ValueError as error:
                mismatch = str(error)
            # Rows may be flat, so even a Dict's keys must be in the same order.
            paths = ([leaf.path for leaf in one.leaves] for one in (encoder, other))
            if mismatch or next(paths) != next(paths):
                raise ValueError(
                    f"{file} has other features or actions than {files[0]}. "
                    "Give recordings of one game."
                )
    if len(parts) == 1:
        return first
    return replace(
        first,
        observations=np.concatenate([part.observations for part in parts]),
        actions=np.concatenate([part.actions for part in parts]),
        dropped=sum(part.dropped for part in parts),
        rewards=_concatenate([part.rewards for part in parts]),
        ends=_concatenate([part.ends for part in parts]),
        notices=tuple(notice for part in parts for notice in part.notices),
    )


def _concatenate(arrays: Sequence[Any]) -> Any:
    return None if any(array is None for array in arrays) else np.concatenate(arrays)


def _convert(values: Any, source: VectorEncoder, target_space: Space) -> Floats:
    return Alignment(source, target_space).convert_rows(source.encode_batch(values))


@kernel
def _compute_returns(rewards: Floats, ends: Bools, discount: float, out: Doubles) -> None:
    next_return = 0.0
    for step in range(rewards.size - 1, -1, -1):
        next_return = out[step] = rewards[step] + (0.0 if ends[step] else discount * next_return)
