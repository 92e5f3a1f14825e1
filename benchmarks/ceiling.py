"""Find the best kill margin over the Hunter that a tabular policy reaches in the deathmatch.

A table holds one behavior for each of the 2,048 observations. A local search starts from the
Hunter's table and optimizes the kill margin only. Each iteration evaluates every edit of the form
"where the table selects A, and optionally one attribute is in a given range, select B", eliminates
edits in stages, and applies those that still improve the margin on further matches. The result is
evaluated on held-out matches. With the argument `styles`, the script instead evaluates two
modifications of the Hunter's table, which show that kill margin and reward diverge.
"""

import itertools
import sys

import numba
import numpy as np

from tiercel.experiments.statistics import estimate_mean
from tiercel.games import shooter
from tiercel.games.deathmatch import state
from tiercel.games.deathmatch.match import Match
from tiercel.games.deathmatch.simulation import simulate_step
from tiercel.games.shooter import Behavior

ITERATION_COUNT = 8
# For each stage, the matches played with each edit and the number of edits retained.
ELIMINATION_STAGES = ((2, 120), (12, 40), (50, 12), (150, 6))
VALIDATION_MATCH_COUNT, TEST_MATCH_COUNT = 400, 2000
MIN_VISIT_FRACTION = 0.005  # Of the steps, for the rows that an edit changes.
MIN_IMPROVEMENT = 0.3  # In kills, for an edit to be applied.
ATTRIBUTE_VALUES = [[0, 1]] * 8 + [[0.25, 0.5, 0.75, 1], [0, 1]]
OBSERVATIONS = np.array(list(itertools.product(*ATTRIBUTE_VALUES)), np.float32)
HUNTER_TABLE = np.array([shooter.hunter(observation) for observation in OBSERVATIONS])
ACTION_MASKS = np.array(list(map(shooter.compute_action_mask, OBSERVATIONS)), bool)


@numba.njit
def get_row_index(observation):
    row_index = 0
    for flag in observation[:8]:
        row_index = 2 * row_index + int(flag)
    return (4 * row_index + int(4 * observation[8]) - 1) * 2 + int(observation[9])


@numba.njit
def play_match(kernel_arrays, observations, rewards, table, visit_counts):
    """Return the total reward and the step count, and increment visit_counts."""
    total_reward = step_count = 0.0
    for _ in range(state.MAX_STEPS):
        row_index = get_row_index(observations[0])
        visit_counts[row_index] += 1
        action, opponent_action = table[row_index], HUNTER_TABLE[get_row_index(observations[1])]
        max_kills = simulate_step(*kernel_arrays, action, opponent_action, state.TICKS_PER_STEP)
        total_reward, step_count = total_reward + rewards[0], step_count + 1
        if max_kills >= shooter.KILLS_TO_WIN:
            break
    return total_reward, step_count


def evaluate_table(table, match_count, generator):
    """Return each match's (kill margin, reward per 1,000 steps), and each row's visit fraction."""
    visit_counts, results = np.zeros(len(table)), []
    for _ in range(match_count):
        match = Match(generator)
        total_reward, step_count = play_match(
            match.kernel_arrays, match.observations, match.rewards, table, visit_counts
        )
        results.append((match.get_info(0)["score_difference"], 1000 * total_reward / step_count))
    return np.array(results), visit_counts / visit_counts.sum()


def generate_edits(table, visit_fractions):
    """Return the distinct edits that reach MIN_VISIT_FRACTION, as (row_mask, new_behavior)."""
    conditions = [np.ones(len(table), bool)]
    for column, values in zip(OBSERVATIONS.T, ATTRIBUTE_VALUES, strict=True):
        for threshold in values[1:]:
            conditions += [column < threshold, column >= threshold]
    distinct_masks = {}
    for old_behavior, condition in itertools.product(range(len(Behavior)), conditions):
        row_mask = (table == old_behavior) & condition
        if (visit_fraction := visit_fractions[row_mask].sum()) >= MIN_VISIT_FRACTION:
            distinct_masks.setdefault(round(visit_fraction, 4), (row_mask, old_behavior))
    return [
        (row_mask, new_behavior)
        for row_mask, old_behavior in distinct_masks.values()
        for new_behavior in range(len(Behavior))
        if new_behavior != old_behavior
    ]


def optimize_table(seed):
    generator, table = np.random.default_rng(seed), HUNTER_TABLE

    def estimate_margin(table, match_count):
        return evaluate_table(table, match_count, generator)[0][:, 0].mean()

    for _ in range(ITERATION_COUNT):
        results, visit_fractions = evaluate_table(table, VALIDATION_MATCH_COUNT, generator)
        edits = generate_edits(table, visit_fractions)
        for match_count, retained_count in ELIMINATION_STAGES:
            margins = [estimate_margin(np.where(*edit, table), match_count) for edit in edits]
            edits = [edits[index] for index in np.argsort(margins)[::-1][:retained_count]]
        best_margin = results[:, 0].mean()
        for edit in edits:
            edited_table = np.where(*edit, table)
            margin = estimate_margin(edited_table, VALIDATION_MATCH_COUNT)
            if margin > best_margin + MIN_IMPROVEMENT:
                table, best_margin = edited_table, margin
    return table


def report_table(label, table):
    results, _ = evaluate_table(table, TEST_MATCH_COUNT, np.random.default_rng(1000))
    margin, reward = map(estimate_mean, results.T)
    print(f"{label}: margin {margin:+.2f}, reward in 1,000 steps {reward:+.2f}")


def replace_behaviors(table, new_behavior, old_behaviors):
    """Return table with new_behavior wherever it is valid and the Hunter selects old_behaviors."""
    row_mask = np.isin(HUNTER_TABLE, old_behaviors) & ACTION_MASKS[:, new_behavior]
    return np.where(row_mask, new_behavior, table)


def report_modified_hunters():
    idle_behaviors = [Behavior.Walk, Behavior.GrabItem]
    table = replace_behaviors(HUNTER_TABLE, Behavior.GetMedicalKit, idle_behaviors)
    table = replace_behaviors(
        table, Behavior.ChangeToBetterWeapon, [*idle_behaviors, Behavior.GetMedicalKit]
    )
    report_table("Heals and changes weapon whenever idle", table)
    table = replace_behaviors(table, Behavior.GetMedicalKit, [Behavior.Pursue])
    report_table("Also heals instead of pursuing", table)


if __name__ == "__main__":
    report_table("The Hunter's table", HUNTER_TABLE)
    if sys.argv[1:] == ["styles"]:
        report_modified_hunters()
    else:
        report_table("The best table found", optimize_table(seed=0))
