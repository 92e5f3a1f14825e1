"""Follows each NPC through its episodes and through the segments of the promotion test."""

from dataclasses import dataclass

import numpy as np

from tiercel.array_types import Floats, Ints, StateDict
from tiercel.encoding.actions import ActionEncoder
from tiercel.learners.base import Transition
from tiercel.learners.default.promotion_test import (
    EXPLORING_ROLES,
    FIRST,
    LATER,
    Decision,
    PromotionTest,
    Role,
    Segment,
    Status,
)
from tiercel.learners.default.replay_buffer import NO_STATE
from tiercel.policy.validation import MAX_COUNT, check_range
from tiercel.state_dict import MAX_STATISTIC, read_array

_NO_SEGMENT = _NO_ACTION = -1
_IDLE_CHECK_INTERVAL = 4096  # In steps. It grows to at least 8 steps for each NPC.


@dataclass(slots=True)
class Npc:
    """An episode in progress."""

    repeats: Ints  # (branch_count, 2): see `exploration.explore`.
    noise_seeds: Ints  # (branch_count,): see `AdvantageModel.select_action`.
    state_number: int = NO_STATE  # Of its current state, in the replay buffer.
    episode_steps: int = 0
    idle_count: int = 0  # The checks by `remove_idle` since its last step.
    segment: Segment | None = None
    selected_action: Floats | None = None  # Until the step is recorded.


class NpcTracker:
    def __init__(self, actions: ActionEncoder, test: PromotionTest) -> None:
        self._actions, self._test = actions, test
        self._npcs: dict[int, Npc] = {}

    def __len__(self) -> int:
        return len(self._npcs)

    def get_npc(self, env_index: int) -> Npc:
        if not (npc := self._npcs.get(env_index)):
            branch_count = len(self._actions.columns)
            npc = Npc(np.zeros((branch_count, 2), np.int64), np.zeros(branch_count, np.int64))
            self._npcs[env_index] = npc
        return npc

    def record_step(
        self, npc: Npc, transition: Transition, is_consecutive: bool
    ) -> Decision | None:
        """Count a transition. is_consecutive is False if it does not follow npc's last one."""
        segment, decision = npc.segment, None
        if not is_consecutive:
            npc.episode_steps = 0
        if not (segment and is_consecutive and self._is_selected_action(npc, transition)):
            # The caller reset the environment, or played another policy.
            decision = self._test.end_segment(segment, is_valid=False) if segment else None
            if not segment or segment.role not in EXPLORING_ROLES:
                segment = npc.segment = Segment(Role.EXPLORER, LATER, Status.DISCARDED)
        segment.total_reward += transition.reward
        segment.step_count += 1
        npc.episode_steps, npc.idle_count, npc.selected_action = npc.episode_steps + 1, 0, None
        is_full = segment.step_count >= self._test.get_max_steps(segment)
        if is_full or transition.terminated or transition.truncated:
            is_valid = is_full or transition.terminated or segment.stratum == FIRST
            decision, npc.segment = self._test.end_segment(segment, is_valid) or decision, None
        if transition.terminated or transition.truncated:
            del self._npcs[transition.env_index]
        return decision

    def remove_idle(self, step_count: int) -> Decision | None:
        """At intervals, forget the NPCs that took no step in the last, so that no test waits."""
        if step_count % (_IDLE_CHECK_INTERVAL << (len(self._npcs) // 512).bit_length()):
            return None
        decision = None
        for env_index, npc in list(self._npcs.items()):
            npc.idle_count += 1
            if npc.idle_count > 1:
                del self._npcs[env_index]
                if npc.segment:
                    decision = self._test.end_segment(npc.segment, is_valid=False) or decision
        return decision

    def get_state(self) -> StateDict:
        """The segments are the test's pending ones, then the others that NPCs are playing."""
        npcs, branch_count = self._npcs.values(), len(self._actions.columns)
        segments = dict.fromkeys([*self._test.pending, *(n.segment for n in npcs if n.segment)])
        indices = {segment: index for index, segment in enumerate(segments)} | {None: _NO_SEGMENT}
        counters = [
            (env_index, npc.state_number, npc.episode_steps, npc.idle_count, indices[npc.segment])
            for env_index, npc in self._npcs.items()
        ]
        repeats = np.array([npc.repeats for npc in npcs], np.int64).reshape(-1, branch_count, 2)
        seeds = np.array([npc.noise_seeds for npc in npcs], np.int64).reshape(-1, branch_count)
        selected_actions = np.full((len(npcs), branch_count), _NO_ACTION, np.float32)
        for index, npc in enumerate(npcs):
            if npc.selected_action is not None:
                selected_actions[index] = npc.selected_action
        segment_rows = [(s.role, s.stratum, s.status, s.step_count) for s in segments]
        return {
            "counters": np.array(counters, np.int64).reshape(-1, 5),
            "repeats": repeats,
            "noise_seeds": seeds,
            "selected_actions": selected_actions,
            "segments": np.array(segment_rows, np.int64).reshape(-1, 4),
            "segment_rewards": np.array([segment.total_reward for segment in segments], np.float64),
            "pending_count": np.array([len(self._test.pending)], np.int64),
        }

    def set_state(self, state: StateDict) -> None:
        counters = read_array(state, "counters", np.int64, None, 5)
        shape = len(counters), len(self._actions.columns)
        repeats = read_array(state, "repeats", np.int64, *shape, 2)
        seeds = read_array(state, "noise_seeds", np.int64, *shape)
        selected_actions = read_array(state, "selected_actions", np.float32, *shape)
        has_action = (selected_actions != _NO_ACTION).any(axis=1)
        rows = read_array(state, "segments", np.int64, None, 4)
        rewards = read_array(state, "segment_rewards", np.float64, len(rows))
        pending_count = read_array(state, "pending_count", np.int64, 1)
        self._actions.check_encoded_actions(repeats[..., 0])
        self._actions.check_encoded_actions(selected_actions[has_action])
        check_range("repeats", repeats, 0, MAX_COUNT)
        check_range("noise_seeds", seeds, 0, MAX_COUNT)
        check_range("counters", counters, [0, -1, 0, 0, -1], [*[MAX_COUNT] * 4, len(rows) - 1])
        check_range("segments", rows, 0, [Role.TEACHER - 1, LATER, Status.DISCARDED, MAX_COUNT])
        check_range("pending_count", pending_count, 0, len(rows))
        check_range("segment_rewards", rewards, -MAX_STATISTIC, MAX_STATISTIC)
        segments: list[Segment | None] = [
            Segment(Role(role), stratum, Status(status), reward, step_count)
            for (role, stratum, status, step_count), reward in zip(
                rows.tolist(), rewards.tolist(), strict=True
            )
        ]
        self._test.pending.clear()
        self._test.pending += filter(None, segments[: pending_count.item()])
        segments.append(None)  # At the index _NO_SEGMENT.
        self._npcs = {
            row[0]: Npc(repeats[index], seeds[index], row[1], row[2], row[3], segments[row[4]])
            for index, row in enumerate(counters.tolist())
        }
        for env_index, action in zip(
            counters[has_action, 0].tolist(), selected_actions[has_action], strict=True
        ):
            self._npcs[env_index].selected_action = action
        played = {npc.segment for npc in self._npcs.values()}
        for index, segment in enumerate(self._test.pending):
            if segment.status == Status.RUNNING and segment not in played:
                raise ValueError(f"segments[{index}] is running; expected an NPC that plays it")

    def _is_selected_action(self, npc: Npc, transition: Transition) -> bool:
        """A continuous action comes back with rounding errors, or is replaced by a pin."""
        selected, played = npc.selected_action, transition.encoded_action
        if selected is None:
            return False
        if selected is played or selected.tobytes() == played.tobytes():
            return True
        allowed_counts = np.add.reduceat(
            transition.action_mask, self._actions.offsets[:-1], dtype=int
        )
        return bool((self._actions.are_close(selected, played) | (allowed_counts == 1)).all())
