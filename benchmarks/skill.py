"""The default learner's returns against its targets, and on tasks held out from tuning.

Name sections to run only those: tuned, minefield, teachers, untuned, imitation.
"""

import sys
from pathlib import Path

import numpy as np
from gymnasium.vector import SyncVectorEnv
from joblib import Parallel, delayed
from tasks import (
    EVALUATION_SEED_OFFSET,
    HELD_OUT_TASKS,
    SEEDS,
    TEACHER_TASKS,
    TUNING_TASKS,
    Task,
    create_agent,
    format_median,
    measure_return,
    run_task,
)

import tiercel
from tiercel.games.shooter import hunter
from tiercel.training.demonstrations import record_teacher

RECORDINGS_DIRECTORY = Path(__file__).parents[2] / "shared" / "recordings"
MINEFIELD_EPISODES = 1000
TEACHER_RUNS = (  # The task, the NPC count and the steps over all NPCs.
    ("MountainCar", 1, 20_000),
    ("MountainCar", 16, 30_000),
    ("MountainCar", 1600, 640_000),
    ("LunarLander", 1, 100_000),
    ("LunarLander", 16, 100_000),
)


def run_seeds(function, *arguments, seeds=SEEDS):
    return np.array(Parallel(-1)(delayed(function)(*arguments, seed) for seed in seeds))


def report_tasks(tasks):
    for name, task in tasks.items():
        returns, rule_counts, microseconds_per_step = run_seeds(run_task, task).T
        format_spec = ".0f" if abs(np.median(returns)) > 20 else ".3f"
        print(
            f"| {name} | {task.steps:,} | {task.target_return or ''} "
            f"| {format_median(returns, format_spec)} "
            f"| {np.median(rule_counts):.0f} | {np.median(microseconds_per_step):.0f} |",
            flush=True,
        )


def measure_minefield_success(seed):
    task = Task("tiercel/Minefield-v0", 0, episodes=MINEFIELD_EPISODES)
    agent, env = create_agent(task, seed)
    agent.learn(env, episodes=MINEFIELD_EPISODES)
    return 100 * measure_return(agent, task, seed)


def report_minefield():
    print(f"Minefield: {format_median(run_seeds(measure_minefield_success), '.1f')}%")


def evaluate_teacher(task, seed):
    """Return the teacher's mean return, with the seeding that measure_return uses for an agent."""
    env, total_reward = task.make(), 0.0
    for episode in range(task.episodes):
        obs, _ = env.reset(seed=None if episode else seed + EVALUATION_SEED_OFFSET)
        terminated = truncated = False
        while not (terminated or truncated):
            obs, reward, terminated, truncated, _ = env.step(task.teacher(obs))
            total_reward += reward
    return total_reward / task.episodes


def measure_fine_tuning(task, npc_count, seed):
    """Return four mean returns: the teacher's, after imitation, the minimum and the final one."""
    agent, env = create_agent(task, seed)
    if npc_count > 1:
        env = SyncVectorEnv([task.make] * npc_count)
    returns = [measure_return(agent, task, seed)]
    for _ in range(10):
        agent.learn(env, task.steps // 10)
        returns.append(measure_return(agent, task, seed))
    return evaluate_teacher(task, seed), returns[0], min(returns[1:]), returns[-1]


def report_fine_tuning():
    for name, npc_count, steps in TEACHER_RUNS:
        task = TEACHER_TASKS[name]._replace(steps=steps)
        seeds = SEEDS[:2] if npc_count > 100 else SEEDS
        results = run_seeds(measure_fine_tuning, task, npc_count, seeds=seeds)
        cells = " | ".join(map(format_median, results.T))
        print(f"| {name} | {npc_count:,} | {steps:,} | {cells} |", flush=True)


def imitate_noisy_hunter(seed):
    """Return the test accuracy in percent, and the rule count, with 10% label noise."""
    env, generator = Task("tiercel/Deathmatch-v0", 0).make(), np.random.default_rng(seed)
    training_set = record_teacher(hunter, env, seed)
    test_set = record_teacher(hunter, env, seed + EVALUATION_SEED_OFFSET)
    row_count = len(training_set.actions)
    random_actions = generator.integers(8, size=row_count)
    actions = np.where(generator.random(row_count) < 0.1, random_actions, training_set.actions)
    agent = tiercel.Agent(env.observation_space, env.action_space, seed)
    agent.imitate(training_set.observations, actions)
    return 100 * np.mean(agent.act_batch(test_set.observations) == test_set.actions), len(agent)


def imitate_unity_recording(name, seed):
    """Return the accuracy on the last 20% of a recording, and the rule count."""
    recording = tiercel.read_recording(RECORDINGS_DIRECTORY / f"Expert{name}.demo")
    split_index = int(0.8 * len(recording))
    agent = tiercel.Agent(recording.observation_space, recording.action_space, seed)
    agent.imitate(recording.observations[:split_index], recording.actions[:split_index])
    predicted_actions = agent.act_batch(recording.observations[split_index:])
    return np.mean(predicted_actions == recording.actions[split_index:]), len(agent)


def report_imitation():
    accuracy, rule_counts = run_seeds(imitate_noisy_hunter).T
    print(f"Noisy Hunter: {format_median(accuracy, '.2f')}%, {format_median(rule_counts)} rules")
    for name in ("Hallway", "Pyramid") if RECORDINGS_DIRECTORY.is_dir() else ():
        accuracy, rule_counts = run_seeds(imitate_unity_recording, name).T
        print(f"{name}: {format_median(accuracy, '.3f')}, {format_median(rule_counts)} rules")


SECTIONS = {
    "tuned": lambda: report_tasks(TUNING_TASKS),
    "minefield": report_minefield,
    "teachers": report_fine_tuning,
    "untuned": lambda: report_tasks(HELD_OUT_TASKS),
    "imitation": report_imitation,
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
