"""The experiments of Cho and others: learning from scratch, and adapting to a new opponent."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from tiercel.agent import Agent
from tiercel.array_types import Doubles
from tiercel.experiments.statistics import Estimate, Finding, estimate_mean, evaluate_claim
from tiercel.games.fighter.envs import Fighter
from tiercel.games.fighter.scripted_opponents import OPPONENT_NAMES
from tiercel.training.evaluation import evaluate

BEHAVIOR_POLICIES = ("on-policy", "off-policy")
STRATEGIES = (*BEHAVIOR_POLICIES, "default")
OPPONENT_CHANGES = tuple(itertools.permutations(OPPONENT_NAMES, 2))
DEFAULT_GAMMA = 0.5
GAMMAS = (0.0, 0.25, DEFAULT_GAMMA, 0.75, 1.0)
EVALUATION_FRACTIONS = np.array([0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1])  # Of a run's steps.

_JSON_KEYS = {"on-policy": "on_policy", "off-policy": "off_policy", "default": "default"}
_EVALUATION_EPISODES, _FINAL_EVALUATION_EPISODES = 2, 8
_GAMMA_SWEEP_SEED_COUNT = 3
_RECOVERY_FRACTION = 0.9  # Of the better behavior policy's final score difference.

# Mean points per episode. The last axis is (scored, conceded).
type Points = Doubles


def compute_score_ratio(points: Points) -> Doubles:
    """Return scored / conceded, with conceded raised to at least 1 to keep the ratio finite."""
    return np.asarray(points[..., 0] / np.maximum(points[..., 1], 1))


def compute_score_difference(points: Points) -> Doubles:
    return np.asarray(points[..., 0] - points[..., 1])


@dataclass(frozen=True)
class FighterResults:
    """The points from each evaluation.

    Attributes:
        step_count: The training steps (the paper's decisions) in each run.
        from_scratch: By strategy, of shape (patterns, seeds, evaluations, 2).
        adaptation: By strategy, of shape (opponent changes, seeds, evaluations, 2).
        gamma_sweep: Final points by (behavior policy, gamma), of shape (changes, seeds, 2).
    """

    step_count: int
    from_scratch: dict[str, Points]
    adaptation: dict[str, Points]
    gamma_sweep: dict[tuple[str, float], Points]

    def compute_recovery_steps(self, strategy: str) -> Doubles:
        """Return the steps to reach 90% of the better behavior policy's final score difference.

        The shape is (opponent changes, seeds). A run that never does counts as step_count.
        """
        final_differences = [
            compute_score_difference(self.adaptation[name])[:, :, -1].mean(axis=1)
            for name in BEHAVIOR_POLICIES
        ]
        thresholds = _RECOVERY_FRACTION * np.max(final_differences, axis=0)[:, None, None]
        is_recovered = compute_score_difference(self.adaptation[strategy]) >= thresholds
        is_recovered[:, :, -1] = True
        return np.asarray(self.step_count * EVALUATION_FRACTIONS[is_recovered.argmax(axis=2)])

    def evaluate_claims(self) -> list[Finding]:
        """Test each of the paper's claims."""
        on_policy, off_policy = (
            compute_score_difference(self.from_scratch[name])[:, :, -1]
            for name in BEHAVIOR_POLICIES
        )
        ratio_differences = np.subtract(
            *(compute_score_ratio(self.adaptation[name])[:, :, -1] for name in BEHAVIOR_POLICIES)
        )
        win_count = int((estimate_mean(ratio_differences.T).low > 0).sum())
        loss_count = int((estimate_mean(ratio_differences.T).high < 0).sum())
        return [
            *(
                evaluate_claim(
                    f"From scratch, off-policy beats on-policy against the {pattern}",
                    "lead in score difference",
                    differences,
                    format_spec="+.0f",
                )
                for pattern, differences in zip(OPPONENT_NAMES, off_policy - on_policy, strict=True)
            ),
            evaluate_claim(
                "Its score difference is 2 to 2.5 times as large",
                "times, over all patterns",
                off_policy.mean(axis=0) / on_policy.mean(axis=0),
                lower_bound=2,
                upper_bound=2.5,
                format_spec=".2f",
            ),
            Finding(
                "On-policy wins most adaptations",
                2 * win_count > len(OPPONENT_CHANGES),
                f"clearly ahead in {win_count} of {len(OPPONENT_CHANGES)} and behind in "
                f"{loss_count}; lead in score ratio: "
                f"{estimate_mean(ratio_differences.mean(axis=0)):+.2f}",
            ),
        ]

    def to_json(self) -> dict[str, Any]:
        from_scratch, adaptation = map(_estimate_final_ratios, (self.from_scratch, self.adaptation))
        return {
            "tabula_rasa": {key: ratio.mean.tolist() for key, ratio in from_scratch.items()},
            "adaptation": {key: ratio.mean.tolist() for key, ratio in adaptation.items()},
            "tabula_rasa_margin": {
                key: ratio.margin.tolist() for key, ratio in from_scratch.items()
            },
            "adaptation_margin": {key: ratio.margin.tolist() for key, ratio in adaptation.items()},
            "patterns": OPPONENT_NAMES,
            "changes": OPPONENT_CHANGES,
            "recovery": {
                key: self.compute_recovery_steps(strategy).mean(axis=1).tolist()
                for strategy, key in _JSON_KEYS.items()
            },
            "findings": [finding.to_json() for finding in self.evaluate_claims()],
        }


def reproduce_fighter(
    seed_count: int = 10,
    step_count: int = 5000,
    first_seed: int = 0,
    on_run: Callable[[], object] = lambda: None,
) -> FighterResults:
    """Run every pattern and seed on all cores."""
    points_by_seed = defaultdict(list)
    for results in Parallel(n_jobs=-1, return_as="generator")(
        delayed(_train_and_adapt)(
            pattern, first_seed + index, step_count, index < _GAMMA_SWEEP_SEED_COUNT
        )
        for pattern, index in itertools.product(OPPONENT_NAMES, range(seed_count))
    ):
        for key, points in results.items():
            points_by_seed[key].append(points)
        on_run()

    def stack_cases(variant: object, cases: tuple[Any, ...]) -> Points:
        return np.array([points_by_seed[variant, case] for case in cases])

    return FighterResults(
        step_count,
        {strategy: stack_cases(strategy, OPPONENT_NAMES) for strategy in STRATEGIES},
        {strategy: stack_cases(strategy, OPPONENT_CHANGES) for strategy in STRATEGIES},
        {
            variant: stack_cases(variant, OPPONENT_CHANGES)
            for variant in itertools.product(BEHAVIOR_POLICIES, GAMMAS)
        },
    )


def _estimate_final_ratios(points_by_strategy: dict[str, Points]) -> dict[str, Estimate]:
    """Return each case's final score ratio, by the strategy's JSON key."""
    return {
        _JSON_KEYS[strategy]: estimate_mean(compute_score_ratio(points)[:, :, -1].T)
        for strategy, points in points_by_strategy.items()
    }


def _train_and_adapt(
    pattern: str, seed: int, step_count: int, sweep_gamma: bool
) -> dict[Any, Points]:
    """Train against pattern from scratch, then adapt to each other pattern.

    Returns:
        Points by (strategy or (behavior policy, gamma), pattern or opponent change).
    """
    env = Fighter(pattern)
    agents = {
        strategy: Agent(env.observation_space, env.action_space, seed, strategy=strategy)
        for strategy in STRATEGIES
    }
    evaluation_steps = (EVALUATION_FRACTIONS * step_count).astype(int).tolist()
    points: dict[Any, Points] = {
        (strategy, pattern): _measure_learning_curve(agent, pattern, evaluation_steps, seed)
        for strategy, agent in agents.items()
    }
    gammas = GAMMAS if sweep_gamma else (DEFAULT_GAMMA,)
    for change in (change for change in OPPONENT_CHANGES if change[0] == pattern):
        # The default learner must detect the change. Both behavior policies start from one network.
        points["default", change] = _measure_learning_curve(
            agents["default"].copy(), change[1], evaluation_steps, seed
        )
        for behavior_policy, gamma in itertools.product(BEHAVIOR_POLICIES, gammas):
            strategy = f"{behavior_policy}-adaptation"
            agent = agents["off-policy"].copy(strategy, gamma=gamma, period=step_count)
            steps = evaluation_steps if gamma == DEFAULT_GAMMA else evaluation_steps[-1:]
            curve = _measure_learning_curve(agent, change[1], steps, seed)
            if gamma == DEFAULT_GAMMA:
                points[behavior_policy, change] = curve
            if sweep_gamma:
                points[(behavior_policy, gamma), change] = curve[-1]
    return points


def _measure_learning_curve(
    agent: Agent, pattern: str, evaluation_steps: list[int], seed: int
) -> Points:
    """Train agent, and evaluate its greedy policy in new episodes at each of evaluation_steps."""
    training_env, evaluation_env, points = Fighter(pattern), Fighter(pattern), []
    for start, stop in itertools.pairwise([0, *evaluation_steps]):
        agent.learn(training_env, stop - start)
        is_final = stop == evaluation_steps[-1]
        episode_count = _FINAL_EVALUATION_EPISODES if is_final else _EVALUATION_EPISODES
        episodes = evaluate(agent, evaluation_env, episode_count, seed + stop)
        scores = [(episode.info["scored"], episode.info["conceded"]) for episode in episodes]
        points.append(np.mean(scores, axis=0))
    return np.array(points)
