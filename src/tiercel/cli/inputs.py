"""Opens the environments, agents and recordings that a command names."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import tiercel
from tiercel.cli.console import print_notice

if TYPE_CHECKING:
    from tiercel.games.registry import Env


def open_env(env_id: str, opponent: str | None, settings: list[str] | None, **kwargs: Any) -> Env:
    """settings holds name=value strings."""
    from tiercel.games.registry import make_env

    kwargs |= parse_settings(settings)
    if opponent is not None:
        with make_env(env_id, **kwargs) as env:
            kwargs["opponent"] = resolve_opponent(opponent, env)
    return make_env(env_id, **kwargs)


@contextmanager
def open_vector_env(
    env_id: str, opponent: str | None, settings: list[str] | None, env_count: int
) -> Iterator[Any]:
    """Yield a synchronous vector environment of env_count results of `open_env`."""
    from gymnasium.vector import SyncVectorEnv

    with ExitStack() as stack:
        yield SyncVectorEnv(
            [lambda: stack.enter_context(open_env(env_id, opponent, settings))] * env_count
        )


def get_opponent_file(opponent: str | None) -> Path | None:
    return Path(opponent) if opponent and Path(opponent).is_file() else None


def resolve_opponent(opponent: str, env: Env) -> Any:
    """Return a saved agent's `act`, or else the name unchanged. The game resets that agent."""
    path = get_opponent_file(opponent)
    return align_agent(tiercel.load(path), path, env).act if path else opponent


def align_agent(
    agent: tiercel.Agent, path: Path, env: Any, will_train: bool = False
) -> tiercel.Agent:
    """Return agent, which was loaded from path, in env's spaces, and say what that assumed."""
    from tiercel.encoding.alignment import Alignment

    try:
        aligned = agent.align(env)
        aligned.check_env(env)
    except ValueError as error:
        raise ValueError(f"{path} does not fit this environment. {error}") from None
    actions = Alignment(aligned.actions.vectors, env.action_space)
    for index, column in enumerate(aligned.actions.columns):
        if column.labels and not actions.target.columns[actions.get_target_index(index)].labels:
            numbers = ", ".join(f"{value} = {name}" for value, name in enumerate(column.labels))
            print_notice(f"The environment does not name its actions. They are taken as {numbers}.")
    if will_train and not agent.has_same_encoding(aligned):
        print_notice(
            f"The policy and constraints of {path} were matched to this environment by name. "
            "Its demonstrations, replay buffer and value function were not carried over."
        )
    return aligned


def collect_agent_options(**values: Any) -> dict[str, Any]:
    """Return the options whose flags were given."""
    return {name: value for name, value in values.items() if value is not None}


def check_agent_options(strategy: str, given: dict[str, Any], saved: dict[str, Any]) -> None:
    """Raise ValueError if a flag in given would have no effect, or has an invalid value.

    Args:
        saved: The options of the agent that is continued, if any.
    """
    from tiercel.training.strategies import find_strategy

    known = find_strategy(strategy).get_option_names(saved | given)
    for name in given:
        if name not in known:
            flag = "--" + name.replace("_", "-")
            raise ValueError(
                f"{flag} does not apply: the strategy {strategy} has no option {name!r}."
            )
    if "max_rules" in given and (saved | given).get("policy") == "network":
        raise ValueError(
            "--max-rules does not apply to a network. Remove it, or use --policy rules."
        )
    if not 0 <= given.get("discount", 0) <= 1:
        raise ValueError(f"--discount is {given['discount']}; expected a number from 0 to 1.")


class ReaderOptions(NamedTuple):
    """The command-line options that apply to a recording."""

    action_columns: list[str] | None = None
    ignored_columns: list[str] | None = None
    episode_columns: list[str] | None = None
    agent_columns: list[str] | None = None
    conditions: list[str] | None = None
    kept_columns: list[str] | None = None
    pairing: Literal["auto", "next", "same"] = "auto"
    weight_by_reward: bool = False


def read_recordings(paths: list[Path], options: ReaderOptions) -> tiercel.Recording:
    """Call `read_recording`, and print its notices."""
    recording = tiercel.read_recording(
        paths,
        action=options.action_columns,
        ignore=options.ignored_columns,
        episode=options.episode_columns,
        agent_id=options.agent_columns,
        where=options.conditions,
        keep=options.kept_columns,
        pairing=options.pairing,
        weight_by_reward=options.weight_by_reward,
    )
    for notice in recording.notices:
        print_notice(notice)
    if recording.dropped:
        print_notice(f"A recording is cut off. Records dropped: {recording.dropped:,}.")
    return recording


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Convert name=value strings to keyword arguments."""
    return dict(map(_parse_setting, settings or ()))


def _parse_setting(text: str) -> tuple[str, Any]:
    name, separator, value = map(str.strip, text.partition("="))
    if not separator:
        raise ValueError(f"--setting is {text!r}; expected name=value, like map_name=MAP01.")
    try:
        return name, json.loads(value.lower() if value.lower() in ("true", "false") else value)
    except ValueError:
        return name, value
