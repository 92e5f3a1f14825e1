"""`tiercel serve`."""

import math
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from tiercel.cli import options
from tiercel.cli.inputs import ReaderOptions
from tiercel.cli.run_setup import RunOptions
from tiercel.cli.team_setup import FrozenRoles, RoleRecordings, RoleStarts, TeamSetup

_DEFAULT_TIME_SCALE = 20  # That of mlagents-learn.

_Protocol = Annotated[
    Literal["godot", "unity"],
    Option("--protocol", help="Godot RL Agents' JSON, for any engine, or Unity ML-Agents' gRPC."),
]
_Port = Annotated[
    int | None,
    Option("--port", min=0, max=65535, help="11008, or 5004 for Unity. 0 takes any free port."),
]
_Timeout = Annotated[float, Option("--patience", min=0, help="The timeout for a step, in seconds.")]
_NamesFile = Annotated[
    Path | None, Option("--names", help="For Unity: a TOML file that names features and actions.")
]
_TimeScale = Annotated[
    float | None,
    Option("--time-scale", min=1, max=10**6, help="For Unity: the game's speed. By default 20."),
]


def serve(
    protocol: _Protocol = "godot",
    port: _Port = None,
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
    timeout: _Timeout = 3600,
    names_file: _NamesFile = None,
    time_scale: _TimeScale = None,
    policy: options.PolicyKind = None,
    max_rules: options.MaxRules = None,
    history: options.History = False,
    discount: options.Discount = None,
    seed: options.Seed = 0,
    output: options.Output = options.DEFAULT_OUTPUT,
    force: options.Force = False,
    resume: options.Resume = False,
    checkpoint_interval: options.CheckpointInterval = 30,
    tensorboard_directory: options.TensorboardDirectory = None,
) -> None:
    """Train against your own game, in Godot, Unity or any other engine."""
    from tiercel.extras import import_extra
    from tiercel.serve import godot_listener, server

    if protocol != "unity" and (names_file or time_scale):
        raise ValueError("--names and --time-scale apply to Unity. Add --protocol unity.")
    if time_scale and math.isnan(time_scale):
        raise ValueError("--time-scale is nan; expected a number from 1 up.")
    log = partial(print, flush=True)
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
        start=None,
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
    )
    setup = TeamSetup(run_options, starts, frozen, log, other_inputs=[names_file])
    listener: server.Listener
    if protocol == "unity":
        import_extra("grpc", "unity")
        from tiercel.serve import unity_env
        from tiercel.serve.unity_names import read_names

        unity_options = unity_env.UnityOptions(
            seed=seed,
            time_scale=time_scale or _DEFAULT_TIME_SCALE,
            names=read_names(names_file) if names_file else {},
            separate_roles=setup.role_names,
        )
        port = unity_env.DEFAULT_PORT if port is None else port
        listener = unity_env.UnityListener(port, timeout, unity_options, log)
    else:
        port = godot_listener.DEFAULT_PORT if port is None else port
        listener = godot_listener.GodotListener(port, timeout)
    with closing(listener), setup.suggest_resume():
        server.serve(listener, setup.run, total_steps, setup.check_game, log)
    setup.finish_runs("Your game, in states from the replay buffer")
