"""`tiercel play`."""

import itertools
import re
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tiercel
from tiercel.cli import options
from tiercel.cli.console import print_saved
from tiercel.cli.inputs import (
    align_agent,
    check_agent_options,
    collect_agent_options,
    get_opponent_file,
    open_env,
    resolve_opponent,
)
from tiercel.output_files import OutputFile, is_same_file

_CHECKPOINT_SECONDS = 5


def play(
    game: Annotated[
        str, Argument(metavar="GAME", help="deathmatch, fighter, or a Gymnasium id to watch.")
    ] = "deathmatch",
    agent_path: Annotated[
        Path | None, Option("--npc", help="A saved agent. By default, a new one.")
    ] = None,
    watch: Annotated[bool, Option("--watch", help="Let the game's bot play for you.")] = False,
    opponent: Annotated[
        str | None, Option("--opponent", help="Let this saved agent, or pattern, play for you.")
    ] = None,
    is_training: Annotated[
        bool, Option("--learn/--no-learn", help="Whether the NPC learns as it plays.")
    ] = True,
    speed: Annotated[float, Option("--speed", min=0.05, help="1 is real time.")] = 1,
    max_decisions: Annotated[
        int | None, Option("--decisions", min=1, help="Stop after this many.")
    ] = None,
    gif: options.Gif = None,
    recording_path: Annotated[
        Path | None, Option("--record", help="The CSV file for your decisions.")
    ] = None,
    output: Annotated[Path | None, Option("--out", help="Where to save the NPC.")] = None,
    settings: options.EnvSettings = None,
    max_rules: options.MaxRules = None,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Play against a learning NPC and teach it, or watch an agent in any game."""
    from tiercel.play.controls import KEY_BINDINGS
    from tiercel.play.recorder import DecisionRecorder
    from tiercel.play.session import PlayConfig, PlaySession
    from tiercel.play.window import Window
    from tiercel.report.video import VideoRecorder, get_frame_rate
    from tiercel.training.checkpoints import TrainingRun
    from tiercel.training.run_files import RunFiles

    bindings, agent_options = KEY_BINDINGS.get(game), collect_agent_options(max_rules=max_rules)
    if recording_path and not bindings:
        raise ValueError(f"--record does not apply: {game} can be watched, but not played.")
    if max_rules and not is_training:
        raise ValueError("--max-rules does not apply with --no-learn.")
    stem = f"{re.sub(r'[^\w-]', '-', game)}-{time.strftime('%Y%m%d-%H%M%S')}"
    inputs = [agent_path, get_opponent_file(opponent)]
    files = RunFiles(output or Path(f"{stem}.tiercel"), force, inputs)
    recording_file = OutputFile(recording_path or Path(f"{stem}.csv"), force, inputs, "--record")
    gif_file = OutputFile(gif, force, inputs, "--gif") if gif else None
    outputs = filter(None, (files.agent, files.metrics, recording_file, gif_file))
    for first, second in itertools.combinations(outputs, 2):
        if is_same_file(first.path, second.path):
            raise ValueError(f"{first.option} and {second.option} would both write {first.path}.")
    with (
        open_env(bindings.env_id, None, settings)
        if bindings
        else _open_rendering_env(game, opponent, settings)
    ) as env:
        if agent_path:
            agent = align_agent(tiercel.load(agent_path), agent_path, env, is_training)
            check_agent_options(agent.strategy, agent_options, agent.options)
            agent = agent.copy(**agent_options) if agent_options else agent
        else:
            agent = tiercel.Agent(env.observation_space, env.action_space, seed, **agent_options)
        bot = None
        if bindings:
            bot = resolve_opponent(opponent, env) if opponent else bindings.bot if watch else None
        run = TrainingRun(agent, files, _CHECKPOINT_SECONDS)
        recorder, video = DecisionRecorder(recording_file, agent), VideoRecorder() if gif else None
        with closing(Window()) as window:
            config = PlayConfig(bot, is_training, speed, max_decisions, seed)
            session = PlaySession(run, env, bindings, window, recorder, config, video)
            session.play()
        if is_training or session.feedback_count:
            run.save()
            print_saved(files.agent.path, agent.has_network_policy)
        if recorder.row_count:
            print(
                f"Your {recorder.row_count:,} decisions are in {recording_file.path}. "
                "`tiercel imitate` copies them."
            )
        if video and gif_file:
            gif_file.write(video.encode_gif(get_frame_rate(env)))


def _open_rendering_env(env_id: str, opponent: str | None, settings: list[str] | None) -> Any:
    with open_env(env_id, None, settings) as env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise ValueError(f"{env_id} cannot be watched: its render_modes lack 'rgb_array'.")
    return open_env(env_id, opponent, settings, render_mode="rgb_array")
