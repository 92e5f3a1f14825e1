"""`tiercel train` in a PettingZoo parallel environment."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tiercel
from tiercel.cli.console import progress_bar
from tiercel.cli.eval import format_summary, summarize_episodes
from tiercel.cli.run_setup import RunOptions
from tiercel.cli.team_setup import TeamSetup


def train_team(
    parallel_env: Any,
    env_id: str,
    options: RunOptions,
    starts: Sequence[Path] | None,
    frozen: Sequence[Path] | None,
    total_steps: int,
    evaluation_seeds: range,
) -> None:
    """Train, save and evaluate one agent for each role."""
    from tiercel.training.parallel_adapter import ParallelEnvAdapter

    setup = TeamSetup(options, starts, frozen, print)
    env, run = ParallelEnvAdapter(parallel_env, separate_ids=setup.role_names), setup.run
    setup.check_game(env)
    run.open_roles(env)
    if env.has_all_roles and not run.runs:
        raise ValueError("--frozen covers every role, so nothing would learn.")
    with setup.suggest_resume(), progress_bar("Training", total_steps - run.step_count) as advance:
        run.train(env, total_steps, advance)
    setup.finish_runs(f"{env_id}, in states from the replay buffer")
    roles = {agent_id: env.roles[index].name for agent_id, index in env.policy_ids.items()}
    results = tiercel.evaluate_agents(
        parallel_env, run.agents, len(evaluation_seeds), evaluation_seeds.start, roles=roles
    )
    for name, episodes in results.items():
        print(f"{name}: {format_summary(summarize_episodes(episodes))}")
