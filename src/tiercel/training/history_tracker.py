"""The memory of NPCs whose caller owns the loop, as in `act` and `observe`."""

from typing import Any, NamedTuple

import numpy as np

from tiercel.array_types import Floats, StateDict
from tiercel.encoding.states import StateEncoder
from tiercel.state_dict import read_array

OWN, OPPONENT = 0, 1  # The first axis of a memory: an NPC's opponent has its own history.


class TrackedStep(NamedTuple):
    """One step of each NPC. memory, (2, npc_count, memory_size), already includes it."""

    observations: Floats
    states: Floats
    memory: Floats


class HistoryTracker:
    """Holds the history of a batch of NPCs, in which each NPC keeps its row.

    Only the `finish_` methods change it, so a call that fails validation leaves no trace.
    """

    def __init__(self, encoder: StateEncoder) -> None:
        self._encoder = encoder
        self.clear()

    def clear(self) -> None:
        self.last_step: TrackedStep | None = None
        self._awaits_result = False  # Whether `observe` may still report on last_step.
        self._is_training = False

    def clear_rows(self, rows: Any) -> None:
        """Begin new episodes for some NPCs. rows holds indices, or one Boolean for each NPC."""
        if self.last_step and self._encoder.history.features and np.size(rows):
            try:
                self.last_step.memory[:, rows] = 0
            except IndexError as error:
                raise ValueError(f"npcs is {rows!r}: {error}.") from None

    def begin_step(self, observations: Floats) -> TrackedStep:
        """Return the step that follows the last one."""
        encoder, npc_count = self._encoder, len(observations)
        if not (self.last_step and encoder.history.features):
            memory = np.zeros((2, npc_count, encoder.memory_size), np.float32)
        elif (previous_count := len(self.last_step.states)) == npc_count:
            memory = self.last_step.memory.copy()
        else:
            raise ValueError(
                f"There are {npc_count} observations, and the history is of {previous_count} NPCs. "
                "Keep each NPC in the same row, call reset() first, or use predict's state."
            )
        return TrackedStep(observations, encoder.encode_step(observations, memory[OWN]), memory)

    def recall_step(self, observations: Floats) -> TrackedStep:
        """Return the last step if it had these observations, and otherwise the next."""
        step = self.last_step
        if step and np.array_equal(step.observations, observations, equal_nan=True):
            return step._replace(memory=step.memory.copy())
        return self.begin_step(observations)

    def resume_step(self, observations: Floats) -> TrackedStep:
        """Return the step on which `observe` reports, whether or not `act` has seen it."""
        return (self.recall_step if self._awaits_result else self.begin_step)(observations)

    def finish_decision(self, step: TrackedStep, encoded_actions: Floats) -> None:
        self._encoder.record_actions(step.memory[OWN], encoded_actions)
        self.last_step, self._awaits_result = step, True

    def compute_next_states(
        self, step: TrackedStep, encoded_actions: Floats, next_observations: Floats
    ) -> Floats:
        """Record the actions that were taken in step, and return the states that follow."""
        self._encoder.record_actions(step.memory[OWN], encoded_actions)
        return self._encoder.encode_step(next_observations, step.memory[OWN].copy())

    def finish_transition(self, step: TrackedStep, has_ended: Any) -> None:
        """has_ended has one Boolean for each NPC."""
        step.memory[:, has_ended] = 0
        self.last_step, self._awaits_result, self._is_training = step, False, True

    def get_state(self) -> StateDict:
        """Return the episodes that `observe` is in. Those that were only played are not saved."""
        if not (self.last_step and self._is_training and self._encoder.history.features):
            return {}
        memory = self.last_step.memory
        return {
            "states": self.last_step.states.copy(),
            "memory": np.where(np.isnan(memory), np.float32(np.inf), memory),
            "awaits_result": np.array([self._awaits_result]),
        }

    def set_state(self, state: StateDict) -> None:
        self.clear()
        if not state:
            return
        encoder = self._encoder
        states = encoder.vectors.encode_batch(
            read_array(state, "states", np.float32, None, encoder.width)
        )
        memory = read_array(state, "memory", np.float32, 2, len(states), encoder.memory_size)
        memory[memory == np.inf] = np.nan
        observations = encoder.decode_observations(states)
        for part in memory.copy():  # It is valid if it leads to valid states.
            encoder.vectors.encode_batch(encoder.encode_step(observations, part))
        self.last_step, self._is_training = TrackedStep(observations, states, memory), True
        self._awaits_result = read_array(state, "awaits_result", bool, 1).item()
