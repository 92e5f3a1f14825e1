"""A training run for each role of a game, with one step budget."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from tiercel.training.checkpoints import TrainingRun
from tiercel.training.roles import Role, RoleEnv
from tiercel.training.team_trainer import RolePolicy, TeamTrainer

if TYPE_CHECKING:
    from tiercel.agent import Agent


class TeamRun:
    """Keeps its agents from one environment to the next, as when a game reconnects.

    Args:
        open_role: Returns the run of a role that learns, or the agent of a frozen one.

    Attributes:
        runs: By role name.
        agents: Those of runs, and the frozen ones.
    """

    def __init__(
        self, open_role: Callable[[Role, RoleEnv], TrainingRun | Agent], seed: int
    ) -> None:
        self._open_role, self._seed = open_role, seed
        self.runs: dict[str, TrainingRun] = {}
        self.agents: dict[str, Agent] = {}

    @property
    def step_count(self) -> int:
        return sum(run.agent.steps for run in self.runs.values())

    def open_roles(self, env: RoleEnv) -> None:
        """Open the roles that env has so far. Raise ValueError if a trained agent does not fit."""
        # Until its first step, a role may return with other spaces, or not at all.
        self.runs = {name: run for name, run in self.runs.items() if run.agent.steps}
        self.agents = {name: run.agent for name, run in self.runs.items()}
        for role in env.roles:
            self._get_policy(role, env).agent.check_env(role)

    def train(
        self, env: RoleEnv, total_steps: int, on_progress: Callable[[int], object] | None = None
    ) -> None:
        """Learn until step_count reaches total_steps. on_progress receives each increment."""
        with ExitStack() as stack:

            def create_policy(role: Role) -> RolePolicy:
                policy = self._get_policy(role, env)
                if not policy.is_frozen:
                    stack.enter_context(self.runs[role.name].save_on_failure())
                return policy

            trainer = TeamTrainer(env, create_policy, self._seed + self.step_count)
            while (first_step := self.step_count) < total_steps:
                for policy_id, episode in trainer.step():
                    if run := self.runs.get(env.roles[policy_id].name):
                        run.add_episode(episode)
                if on_progress:
                    on_progress(self.step_count - first_step)
                for run in self.runs.values():
                    run.save_if_overdue()

    def _get_policy(self, role: Role, env: RoleEnv) -> RolePolicy:
        if role.name not in self.agents:
            opened = self._open_role(role, env)
            if isinstance(opened, TrainingRun):
                self.runs[role.name], opened = opened, opened.agent
            self.agents[role.name] = opened
        return RolePolicy(self.agents[role.name], is_frozen=role.name not in self.runs)
