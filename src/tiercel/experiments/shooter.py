"""The experiment of Feng and Tan 2016, section 7: sets of matches against the Hunter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from joblib import Parallel, delayed

from tiercel.agent import Agent
from tiercel.array_types import Doubles, Floats, Ints
from tiercel.experiments.result_cache import SingleVersionCache
from tiercel.experiments.statistics import Finding, estimate_mean, evaluate_claim
from tiercel.games import shooter
from tiercel.games.registry import DEATHMATCH_ID, make_env
from tiercel.training.demonstrations import record_teacher
from tiercel.training.strategies import find_strategy

PAPER_BOTS = ("il", "oil", "rl", "ql", "dsl", "mml")
BOTS = (*PAPER_BOTS, "default")

# A bot is equivalent to the Hunter within this many kills. The largest mean that the paper's
# Table 7 calls "similar" is 1.19.
_EQUIVALENCE_MARGIN = 2
_TD_FALCON_BOTS = ("rl", "dsl", "mml")


class _Demonstrations(NamedTuple):
    observations: Floats
    actions: Ints


@dataclass(frozen=True)
class ShooterResults:
    """The results of every set.

    Attributes:
        score_differences: By bot, of shape (set_count, match_count).
        rule_counts: The same for the number of rules (the paper's codes) after each match.
        imitation_accuracy: IL's accuracy on held-out decisions of the Hunter, for each set.
    """

    score_differences: dict[str, Doubles]
    rule_counts: dict[str, Doubles]
    imitation_accuracy: Doubles

    def check_findings(self) -> list[Finding]:
        """Test each of the paper's claims."""
        overall, first_five, last_five = (
            {bot: sets[:, matches].mean(axis=1) for bot, sets in self.score_differences.items()}
            for matches in (np.s_[:], np.s_[:5], np.s_[-5:])
        )
        weakest_bot = min(_TD_FALCON_BOTS, key=lambda bot: last_five[bot].mean())
        return [
            *(
                evaluate_claim(
                    f"{bot.upper()} plays level with the Hunter "
                    f"(within {_EQUIVALENCE_MARGIN} kills)",
                    "all matches",
                    overall[bot],
                    lower_bound=-_EQUIVALENCE_MARGIN,
                    upper_bound=_EQUIVALENCE_MARGIN,
                )
                for bot in ("il", "oil")
            ),
            *(
                evaluate_claim(
                    f"{bot.upper()} beats the Hunter", "last five matches", last_five[bot]
                )
                for bot in _TD_FALCON_BOTS
            ),
            *(
                evaluate_claim(
                    f"{bot.upper()} leads RL at first",
                    "lead over the first five matches",
                    first_five[bot] - first_five["rl"],
                )
                for bot in ("dsl", "mml")
            ),
            evaluate_claim(
                "QL trails RL, DSL and MML",
                f"gap to {weakest_bot.upper()}, last five matches",
                last_five[weakest_bot] - last_five["ql"],
            ),
            *(
                evaluate_claim(
                    f"{bot.upper()} ends near a hundred codes (50 to 200)",
                    "codes",
                    self.rule_counts[bot][:, -1],
                    lower_bound=50,
                    upper_bound=200,
                    format_spec=".0f",
                )
                for bot in _TD_FALCON_BOTS
            ),
            evaluate_claim(
                "IL makes 99% of the Hunter's decisions",
                "% of unseen decisions",
                100 * self.imitation_accuracy,
                lower_bound=99,
                format_spec=".2f",
            ),
        ]

    def to_json(self) -> dict[str, Any]:
        scores = {bot: estimate_mean(sets) for bot, sets in self.score_differences.items()}
        counts = {bot: estimate_mean(sets) for bot, sets in self.rule_counts.items()}
        return {
            "score_difference": {bot: score.mean.tolist() for bot, score in scores.items()},
            "codes": {bot: count.mean.tolist() for bot, count in counts.items()},
            "score_difference_margin": {
                bot: score.margin.tolist() for bot, score in scores.items()
            },
            "codes_margin": {bot: count.margin.tolist() for bot, count in counts.items()},
            "findings": [finding.to_json() for finding in self.check_findings()],
        }


@dataclass(frozen=True)
class ShooterConfig:
    """The parameters that all sets share.

    Attributes:
        use_action_masks: If False, bots may select behaviors whose precondition is false.
        cache: Stores each finished set and its agent. A stored set is not played again.
    """

    env_id: str = DEATHMATCH_ID
    match_count: int = 20
    use_action_masks: bool = True
    cache: SingleVersionCache | None = None

    def get_set_name(self, bot: str, seed: int) -> str:
        """Return the stem of a set's files in the cache."""
        return f"{bot}-{seed}-{self.match_count}{'' if self.use_action_masks else '-unmasked'}"

    def count_cached_sets(self, seeds: range) -> int:
        names = [self.get_set_name(bot, seed) for bot in BOTS for seed in seeds]
        return sum(name in self.cache for name in names) if self.cache else 0


def reproduce_shooter(
    config: ShooterConfig, seeds: range = range(10), on_set: Callable[[], object] = lambda: None
) -> ShooterResults:
    """Play one set for every bot and seed, on all cores."""
    with Parallel(n_jobs=-1, return_as="generator") as parallel:
        demonstration_sets = list(parallel(delayed(_record_hunter)(config, seed) for seed in seeds))
        tasks = [
            (bot, seed, demonstrations)
            for seed, demonstrations in zip(seeds, demonstration_sets, strict=True)
            for bot in BOTS[::-1]
        ]
        sets_by_bot: dict[str, list[Doubles]] = {bot: [] for bot in BOTS}
        results = parallel(delayed(_play_set)(config, *task) for task in tasks)
        for (bot, *_), result in zip(tasks, results, strict=True):
            sets_by_bot[bot].append(result)
            on_set()
    score_differences, rule_counts = (
        {bot: np.array(sets_by_bot[bot])[:, :, column] for bot in BOTS} for column in range(2)
    )
    # Each set's bot is tested on the next set's demonstrations.
    test_sets = [*demonstration_sets[1:], demonstration_sets[0]]
    accuracy = [
        np.mean(_create_bot("il", seeds[0], training).act_batch(test.observations) == test.actions)
        for training, test in zip(demonstration_sets, test_sets, strict=True)
    ]
    return ShooterResults(score_differences, rule_counts, np.array(accuracy))


class _RemoveActionMask(gymnasium.Wrapper[Any, Any, Any, Any]):
    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**options)
        return obs, info | {"action_mask": None}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, info | {"action_mask": None}


def _record_hunter(config: ShooterConfig, seed: int) -> _Demonstrations:
    name = f"hunter-{seed}"
    columns = config.cache.load(name) if config.cache else None
    if columns is None:
        with make_env(config.env_id) as env:
            recording = record_teacher(shooter.hunter, env, seed)
        columns = (
            np.asarray(recording.observations).tolist(),
            np.asarray(recording.actions).tolist(),
        )
        if config.cache:
            columns = config.cache.store(name, columns)
    observations, actions = columns
    return _Demonstrations(np.array(observations, np.float32), np.array(actions))


def _create_bot(bot: str, seed: int, demonstrations: _Demonstrations) -> Agent:
    agent = Agent(
        shooter.create_observation_space(), shooter.create_action_space(), seed, strategy=bot
    )
    if find_strategy(bot).demonstrations != "unused":
        agent.imitate(*demonstrations)
    return agent


def _play_set(
    config: ShooterConfig, bot: str, seed: int, demonstrations: _Demonstrations
) -> Doubles:
    """Return the score difference and the rule count after each match, shape (match_count, 2)."""
    name = config.get_set_name(bot, seed)
    rows = config.cache.load(name) if config.cache else None
    if rows is None:
        agent, rows = _create_bot(bot, seed, demonstrations), []
        with make_env(config.env_id) as env:
            for _ in range(config.match_count):
                training_env = env if config.use_action_masks else _RemoveActionMask(env)
                [episode] = agent.learn(training_env, episodes=1)
                rows.append((episode.info["score_difference"], len(agent)))
        if config.cache:
            rows = config.cache.store(name, rows, agent)
    return np.array(rows, float)
