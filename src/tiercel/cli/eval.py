"""`tiercel eval`."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

import tiercel
from tiercel.cli import options
from tiercel.cli.console import print_notice, progress_bar
from tiercel.cli.inputs import align_agent, get_opponent_file, open_env
from tiercel.output_files import OutputFile

if TYPE_CHECKING:
    from tiercel.games.registry import Env
    from tiercel.training.collector import Episode

# The label, number format and JSON keys of the mean and margin of each measure.
_SCORE = "score difference", "+.1f", "mean_score_difference", "score_difference_margin"
_RETURN = "return", ".2f", "mean_return", "return_margin"
_MAX_INFO_DEPTH = 4  # An info may contain itself.

_Baseline = Annotated[
    Path | None, Option("--baseline", help="A saved agent to compare with, on the same seeds.")
]
_MinReturn = Annotated[
    float | None,
    Option("--fail-under", metavar="RETURN", help="Exit with 1 if the mean return is below this."),
]
_MaxRegression = Annotated[
    float | None,
    Option("--max-regression", help="Exit with 1 if it is more than this below the baseline's."),
]


def evaluate(
    path: options.AgentFile,
    env_id: options.EnvId,
    episode_count: Annotated[int, Option("--episodes", min=1, help="How many to play.")] = 30,
    baseline_path: _Baseline = None,
    min_return: _MinReturn = None,
    max_regression: _MaxRegression = None,
    opponent: options.Opponent = None,
    settings: options.EnvSettings = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
    gif: options.Gif = None,
    force: options.Force = False,
) -> None:
    """Score an agent in a game, without exploration or learning."""
    from tiercel.report.video import VideoRecorder, get_frame_rate

    for flag, limit in (("--fail-under", min_return), ("--max-regression", max_regression)):
        if limit is not None and not math.isfinite(limit):
            raise ValueError(f"{flag} is {limit}; expected a finite number.")
    if max_regression is not None and not baseline_path:
        raise ValueError("--max-regression needs an agent to compare with. Add --baseline.")
    inputs = [path, baseline_path, get_opponent_file(opponent)]
    gif_file = OutputFile(gif, force, inputs, "--gif") if gif else None
    video, render_options = VideoRecorder(), {"render_mode": "rgb_array"} if gif else {}
    seeds = range(seed * episode_count, (seed + 1) * episode_count)
    with open_env(env_id, opponent, settings, **render_options) as env:
        agent, *baselines = (
            align_agent(tiercel.load(one), one, env) for one in (path, baseline_path) if one
        )
        episodes = _run_episodes(
            agent, env, seeds, (lambda: video.capture_frame(env)) if gif else None
        )
        summary = _serialize_episodes(episodes, seeds)
        lines = [format_summary(summary)]
        for baseline in baselines:
            baseline_episodes = _run_episodes(baseline, env, seeds, None)
            summary["baseline"] = _serialize_episodes(baseline_episodes, seeds)
            summary["difference"] = summarize_differences(episodes, baseline_episodes)
            lines.append(f"The baseline, on the same seeds: {format_means(summary['baseline'])}.")
            lines.append(f"Difference: {format_difference(summary['difference'])}")
        summary["failures"] = list(_list_failures(summary, min_return, max_regression))
        print(json.dumps(summary) if as_json else "\n".join(lines), flush=True)
        if gif_file:
            gif_file.write(video.encode_gif(get_frame_rate(env)))
    for failure in summary["failures"]:
        print_notice(f"Failed: {failure}")
    if summary["failures"]:
        raise Exit(1)


def format_summary(summary: dict[str, Any]) -> str:
    return f"Over {summary['episodes']} new episodes: {format_means(summary)}."


def format_means(summary: dict[str, Any], is_signed: bool = False) -> str:
    phrases = []
    for label, number_format, mean_key, margin_key in (_SCORE, _RETURN):
        if mean_key in summary:
            margin, unsigned = summary[margin_key], number_format.lstrip("+")
            interval = "" if margin is None else f" ± {margin:{unsigned}}"
            mean = format(summary[mean_key], f"+{unsigned}" if is_signed else number_format)
            phrases.append(f"{label} {mean}{interval}")
    return f"mean {', '.join(phrases)}"


def format_difference(difference: dict[str, Any]) -> str:
    """Return the result of `summarize_differences`, and what its interval says of the return."""
    mean, margin = difference["mean_return"], difference["return_margin"]
    conclusion = "These episodes show no clear difference in return."
    if margin is not None and abs(mean) > margin:
        conclusion = f"The return is {'higher' if mean > 0 else 'lower'}, at 95% confidence."
    return f"{format_means(difference, is_signed=True)}. {conclusion}"


def summarize_episodes(episodes: Sequence[Episode]) -> dict[str, Any]:
    """Return means over episodes, each with the half-width of its 95% interval."""
    return _summarize_samples(_get_samples(episodes))


def summarize_differences(
    episodes: Sequence[Episode], baseline_episodes: Sequence[Episode]
) -> dict[str, Any]:
    """The form of `summarize_episodes` for the differences between episodes of the same seeds."""
    samples, baseline_samples = _get_samples(episodes), _get_samples(baseline_episodes)
    return _summarize_samples(
        {
            measure: [one - other for one, other in zip(samples[measure], values, strict=True)]
            for measure, values in baseline_samples.items()
            if measure in samples
        }
    )


def _run_episodes(
    agent: tiercel.Agent, env: Env, seeds: Sequence[int], on_frame: Callable[[], object] | None
) -> list[Episode]:
    from tiercel.training import evaluation

    episodes: list[Episode] = []
    with progress_bar("Evaluating", len(seeds)) as advance:
        for seed in seeds:
            episodes += evaluation.evaluate(agent, env, 1, seed, on_frame)
            advance(1)
    return episodes


def _list_failures(
    summary: dict[str, Any], min_return: float | None, max_regression: float | None
) -> Iterator[str]:
    if min_return is not None and (mean := summary["mean_return"]) < min_return:
        yield f"the mean return, {mean:g}, is below --fail-under {min_return:g}."
    if max_regression is not None:
        loss = -summary["difference"]["mean_return"]
        if loss > max_regression:
            yield f"the mean return is {loss:g} below the baseline's, over --max-regression."


def _get_samples(episodes: Sequence[Episode]) -> dict[tuple[str, ...], list[float]]:
    samples: dict[tuple[str, ...], list[float]] = {_RETURN: [one.total_reward for one in episodes]}
    if all("score_difference" in episode.info for episode in episodes):
        samples[_SCORE] = [float(episode.info["score_difference"]) for episode in episodes]
    return samples


def _summarize_samples(samples: Mapping[tuple[str, ...], list[float]]) -> dict[str, Any]:
    from tiercel.experiments.statistics import estimate_mean

    summary: dict[str, Any] = {"episodes": len(samples[_RETURN])}
    for (_, _, mean_key, margin_key), values in samples.items():
        mean, margin = estimate_mean(values)
        summary[mean_key] = float(mean)
        summary[margin_key] = float(margin) if len(values) > 1 else None
    return summary


def _serialize_episodes(episodes: Sequence[Episode], seeds: Sequence[int]) -> dict[str, Any]:
    """Return the summary, each episode, and the mean of each number that every last info has."""
    infos = [dict(_list_numbers(episode.info, _MAX_INFO_DEPTH)) for episode in episodes]
    keys = [key for key in infos[0] if all(key in info for info in infos)]
    return summarize_episodes(episodes) | {
        "mean_info": {key: sum(info[key] / len(infos) for info in infos) for key in keys},
        "results": [
            {"seed": seed, "return": episode.total_reward, "steps": episode.steps, "info": info}
            for seed, episode, info in zip(seeds, episodes, infos, strict=True)
        ],
    }


def _list_numbers(info: Mapping[Any, Any], depth: int) -> Iterator[tuple[str, float]]:
    """Yield the finite numbers and Booleans in info. Nested keys are joined with dots."""
    for key, value in info.items():
        if isinstance(value, Mapping) and depth:
            yield from ((f"{key}.{name}", one) for name, one in _list_numbers(value, depth - 1))
            continue
        number = value.item() if getattr(value, "shape", None) == () else value
        if isinstance(number, Real) and math.isfinite(number):
            yield str(key), float(number)
