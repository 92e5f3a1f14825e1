"""`tiercel train`."""

from contextlib import closing, nullcontext
from typing import Annotated

from typer import Argument, Option

from tiercel.cli import options
from tiercel.cli.console import progress_bar
from tiercel.cli.inputs import (
    ReaderOptions,
    get_opponent_file,
    open_env,
    open_vector_env,
    parse_settings,
)
from tiercel.cli.run_setup import RunOptions, RunSetup
from tiercel.cli.team_setup import FrozenRoles, RoleRecordings, RoleStarts
from tiercel.cli.train_team import train_team

_EVALUATION_EPISODES = 20
_EVALUATION_SEED_OFFSET = 2**31  # Training draws its seeds below this.

_EnvId = Annotated[
    str,
    Argument(metavar="GAME", help="A Gymnasium id, or a PettingZoo game as module:callable."),
]
_Learner = Annotated[
    str | None,
    Option("--learner", help="For an on- or off-policy strategy: network, rules, falcon or table."),
]
_EnvCount = Annotated[
    int, Option("--num-envs", min=1, help="The copies of the game to train in, in one process.")
]


def train(
    env_id: _EnvId = "tiercel/Deathmatch-v0",
    strategy: options.Strategy = None,
    recordings: RoleRecordings = None,
    action_columns: options.ActionColumns = None,
    ignored_columns: options.IgnoredColumns = None,
    episode_columns: options.EpisodeColumns = None,
    agent_columns: options.AgentColumns = None,
    conditions: options.RowConditions = None,
    kept_columns: options.KeptColumns = None,
    pairing: options.Pairing = "auto",
    weight_by_reward: options.WeightByReward = False,
    starts: RoleStarts = None,
    frozen: FrozenRoles = None,
    total_steps: options.TotalSteps = 200_000,
    opponent: options.Opponent = None,
    settings: options.EnvSettings = None,
    learner: _Learner = None,
    policy: options.PolicyKind = None,
    max_rules: options.MaxRules = None,
    history: options.History = False,
    discount: options.Discount = None,
    env_count: _EnvCount = 1,
    seed: options.Seed = 0,
    output: options.Output = options.DEFAULT_OUTPUT,
    force: options.Force = False,
    resume: options.Resume = False,
    checkpoint_interval: options.CheckpointInterval = 30,
    tensorboard_directory: options.TensorboardDirectory = None,
) -> None:
    """Imitate a teacher, if there is one, then train in a game."""
    from tiercel.cli.policy_comparison import PolicySnapshots, evaluate_run
    from tiercel.games.registry import find_parallel_factory, make_parallel_env
    from tiercel.report.page import write_report
    from tiercel.report.replay import record_replay

    run_options = RunOptions(
        strategy=strategy,
        recordings=recordings,
        reader_options=ReaderOptions(
            action_columns,
            ignored_columns,
            episode_columns,
            agent_columns,
            conditions,
            kept_columns,
            pairing,
            weight_by_reward,
        ),
        start=starts[-1] if starts else None,
        policy=policy,
        max_rules=max_rules,
        history=history,
        discount=discount,
        seed=seed,
        output=output,
        force=force,
        resume=resume,
        checkpoint_interval=checkpoint_interval,
        tensorboard_directory=tensorboard_directory,
        learner=learner,
        opponent_file=get_opponent_file(opponent),
    )
    evaluation_seed = seed + _EVALUATION_SEED_OFFSET
    seeds = range(evaluation_seed, evaluation_seed + _EVALUATION_EPISODES)
    if factory := find_parallel_factory(env_id):
        if opponent:
            raise ValueError("--opponent does not apply to a PettingZoo game. Use --frozen.")
        if env_count > 1:
            raise ValueError("--num-envs does not apply to a PettingZoo game.")
        with closing(make_parallel_env(env_id, factory, **parse_settings(settings))) as game:
            train_team(game, env_id, run_options, starts, frozen, total_steps, seeds)
        return
    if frozen:
        raise ValueError(f"--frozen applies to a PettingZoo game, and {env_id} is not one.")
    with open_env(env_id, opponent, settings) as env:
        setup = RunSetup(run_options)
        run = setup.start_run(env, use_builtin_teacher=True)
        agent, snapshots = run.agent, PolicySnapshots(run.agent, total_steps)
        if agent.trainer.strategy.learns_online:
            with (
                setup.suggest_resume(),
                (
                    open_vector_env(env_id, opponent, settings, env_count)
                    if env_count > 1
                    else nullcontext(env)
                ) as training_env,
                progress_bar("Training", total_steps - agent.steps) as advance,
            ):

                def record_progress(step_count: int) -> None:
                    advance(step_count)
                    snapshots.record_if_due()

                run.train(training_env, total_steps, record_progress)
        elif env_count > 1:
            raise ValueError(f"--num-envs does not apply: {agent.strategy} does not train online.")
        setup.finish_run(run)
        evaluation = evaluate_run(agent, setup.initial_agent, snapshots, env, seeds)
        replay = record_replay(agent, env, evaluation_seed)
        write_report(run, env_id, replay, setup.initial_agent, evaluation)
        print(*evaluation.lines, f"The report is {run.files.report.path}", sep="\n")
