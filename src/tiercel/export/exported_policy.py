"""The exported NPC as a Python object."""

import copy
from typing import Any

import numpy as np

from tiercel.agent import Agent
from tiercel.export.absorption import distill_rules, encode_actions, rerank_rules
from tiercel.export.state_layout import HAS_IMPORTED_CANDIDATE, HAS_PROMOTED_POLICY
from tiercel.export.tables import RuntimeTables
from tiercel.policy.network_policy import NetworkPolicy


class Shipped(RuntimeTables):
    """The exported NPC, run in Python: the same decisions, learning and skill level.

    Its methods take flat numbers, as in the other languages; `play` takes the game's own types.

    Example:
        >>> import tiercel
        >>> guard = Shipped(tiercel.compile_rules('''
        ...     SENSE health FROM 0 TO 100
        ...     ACTIONS ONE OF Fight, Flee
        ...     IF health < 30 THEN Flee
        ...     OTHERWISE Fight'''))
        >>> guard.play({"health": 10})
        1
        >>> guard.set_skill(0)
        >>> guard.play({"health": 10})
        0
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._agent = agent
        # The agent may go on learning, so keep the policy that was exported.
        self._policy = agent.get_policy()
        self._constraint_state = agent.constraints.get_state()

    def play(self, obs: Any, mask: Any = None) -> Any:
        """Call `act` on a validated obs and mask, and return an element of the action space."""
        if isinstance(mask, list | tuple | np.ndarray) and len(mask) == 0:
            mask = None
        vector, env_mask = self._agent.encoder.encode_observation(obs, mask, allow_empty=True)
        return self._agent.actions.decode(
            encode_actions(self._agent, self.act(vector.tolist(), env_mask.tolist()))
        )

    def reward(self, amount: Any) -> None:
        """Add amount, a number or a one-element array, to the reward for the last decision."""
        if not isinstance(amount, float):
            array = np.asarray(amount)
            if array.size != 1 or array.dtype.kind not in "biuf":
                raise ValueError(f"amount is {amount!r}; expected one number.")
            amount = array.item()
        super().reward(amount)

    @property
    def has_untested_learning(self) -> bool:
        """Whether it holds what a 0.5 export learned from rewards, which it has not tested yet."""
        return bool(self.state[HAS_IMPORTED_CANDIDATE])

    def as_agent(self, untested: bool = False) -> Agent:
        """Return a copy of the agent whose rules are the policy that this NPC plays when frozen.

        The rules change only if `imitate` was called or a learned policy was promoted.

        Args:
            untested: Whether to include the learning that `has_untested_learning` reports.

        Raises:
            ValueError: The policy is a network, and `imitate` or a promotion has changed it.
        """
        if untested and self.has_untested_learning:
            promoted = self._copy_frozen()
            promoted._promote_candidate()
            return promoted.as_agent()
        agent = self._agent.copy()
        agent.constraints.set_state(self._constraint_state)
        is_imitated = self.get_baseline_scores().ravel().tolist() != self.exported_scores
        if not (is_imitated or self.state[HAS_PROMOTED_POLICY]):
            if self._agent.get_policy() is not self._policy:
                agent.set_policy(self._policy)
            return agent
        if isinstance(self._policy, NetworkPolicy):
            raise ValueError(
                "The NPC has learned from `imitate` or from rewards, and a network policy cannot "
                "absorb that. Keep the state and restore it with `load_state`, or train the agent "
                "itself with `tiercel imitate` or `tiercel serve`."
            )
        rules = rerank_rules(self._policy.box_rules, self)
        if self.state[HAS_PROMOTED_POLICY]:
            rules = distill_rules(agent, self._copy_frozen(), rules)
        agent.set_rules(rules, [])
        return agent

    def _copy_frozen(self) -> Shipped:
        """Return an independent copy at skill level 1, with no reward pending. It takes states."""
        frozen = copy.copy(self)
        frozen.state = list(self.state)
        frozen.has_derived_features = frozen.has_history = False
        frozen.observation_size = self._agent.state_encoder.width
        frozen._fill_buffers()
        frozen.set_skill(1)
        return frozen
