"""An agent as the header and arrays of its file."""

import json
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from tiercel.agent.base import AgentBase
from tiercel.agent.rule_access import EditableAgent
from tiercel.array_types import StateDict
from tiercel.encoding import alignment
from tiercel.encoding.spaces import deserialize_space, serialize_space
from tiercel.learners.default.learner import DefaultLearner
from tiercel.output_files import write_atomically
from tiercel.rules.comments import read_comments
from tiercel.state_dict import add_prefix, read_array, select_prefix
from tiercel.storage import agent_file
from tiercel.storage.migrations import Layout, infer_label_roles, migrate_state

# What restoring a malformed header or state can raise.
_STATE_ERRORS = (
    *(ValueError, LookupError, TypeError, AttributeError),
    *(AssertionError, OverflowError, RecursionError),
)


class PersistentAgent(EditableAgent):
    def __getstate__(self) -> tuple[Any, ...]:
        """Pickle and copy what `save` writes, which excludes the environment."""
        built_in = vars(AgentBase(self.observation_space, self.action_space)).keys()
        return *self._get_snapshot(), {k: v for k, v in vars(self).items() if k not in built_in}

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        header, state, extra_attributes = pickled
        vars(self).update(vars(PersistentAgent._restore(header, state)), **extra_attributes)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the agent to a file. If that fails, any old file stays intact."""
        write_atomically(Path(path), self.serialize())

    def serialize(self) -> bytes:
        """Return the content of its file. Raise ValueError if `load` would reject that."""
        header, state = self._get_snapshot()
        try:
            PersistentAgent._restore(json.loads(json.dumps(header)), state)
        except _STATE_ERRORS as error:
            raise agent_file.InvalidStateError(
                f"The agent was not saved, as it could not be loaded again ({error}). "
                "Any earlier file is unchanged."
            ) from None
        return agent_file.serialize_agent_file(header, state)

    def _get_snapshot(self) -> tuple[dict[str, Any], StateDict]:
        """Return the header and the arrays of the file. docs/files.md lists the keys."""
        header = {
            "format_version": agent_file.FORMAT_VERSION,
            "steps": self.steps,
            "strategy": self.strategy,
            "options": self._options,
            "observation_space": serialize_space(self.observation_space),
            "action_space": serialize_space(self.action_space),
            "inferred_labels": self._get_inferred_roles(),
            "history": self.history_features,
            "comments": list(self.comments),
        }
        learner_state = self._learner.get_state()
        if not isinstance(self._learner, DefaultLearner):  # Only it has a separate policy.
            learner_state = add_prefix("trainer.learner", learner_state)
        return header, {
            **learner_state,
            **add_prefix("policy", self.constraints.get_state()),
            **add_prefix("trainer.behavior_policy", self.trainer.behavior_policy.get_state()),
            **add_prefix("trainer.history", self._tracker.get_state()),
            **add_prefix("trainer.batch_history", self._batch_tracker.get_state()),
            "trainer.rng_state": self._rng_state.copy(),
        }

    def _set_state(self, state: StateDict, step_count: int) -> None:
        if step_count < 0:
            raise ValueError(f"steps is {step_count}; expected an integer from 0 up")
        is_default = isinstance(self._learner, DefaultLearner)
        self._learner.set_state(state if is_default else select_prefix("trainer.learner", state))
        self.constraints.set_state(select_prefix("policy", state))
        self.trainer.behavior_policy.set_state(select_prefix("trainer.behavior_policy", state))
        self._tracker.set_state(select_prefix("trainer.history", state))
        self._batch_tracker.set_state(select_prefix("trainer.batch_history", state))
        self._rng_state[:] = read_array(state, "trainer.rng_state", np.uint64, 1)
        self.steps = step_count

    @classmethod
    def open_file(cls, path: Path) -> Self:
        header, state = agent_file.read_agent_file(path)
        try:
            return cls._restore(header, state)
        except _STATE_ERRORS as error:
            raise agent_file.DamagedFileError(path, error) from None

    @classmethod
    def _restore(cls, header: dict[str, Any], state: StateDict) -> Self:
        agent = cls(
            deserialize_space(header["observation_space"]),
            deserialize_space(header["action_space"]),
            strategy=header["strategy"],
            history=header.get("history", ()),
            **header["options"],
        )
        if (version := header.get("format_version", 4)) < 5:  # A pickle of format 4 lacks the key.
            header = {"inferred_labels": infer_label_roles(header, state), **header}
            actions = agent.actions
            layout = Layout(agent.features.width, actions.offsets, bool(actions.continuous.any()))
            state = migrate_state(state, version, layout)
        for encoder in (agent.features, agent.actions.vectors):
            if encoder.role in header["inferred_labels"]:
                alignment.mark_labels_inferred(encoder)
        agent.comments = read_comments(header.get("comments", ()))
        agent._set_state(state, int(header["steps"]))
        return agent
