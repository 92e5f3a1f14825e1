"""Two of POPGym's tasks that need memory, with and without history. Needs: pip install popgym.

Returns are at most 1. In RepeatPreviousEasy the answer is the card that was dealt three steps
before the current one, which is beyond the one step that PREVIOUS holds.
"""

import argparse

import numpy as np
import popgym.envs
from suite import EVALUATION_SEED_OFFSET, format_mean

import tiercel
from tiercel.training.evaluation import evaluate

TASKS = ["PositionOnlyCartPoleEasy", "RepeatPreviousEasy"]
EVALUATION_EPISODES = 50


def train_agent(task, history, step_count, seed):
    """Return the agent and its mean return in new episodes."""
    create_env = getattr(popgym.envs, task)
    env = create_env()
    agent = tiercel.Agent(env.observation_space, env.action_space, seed, history=history)
    agent.learn(env, step_count)
    episodes = evaluate(agent, create_env(), EVALUATION_EPISODES, EVALUATION_SEED_OFFSET + seed)
    return agent, np.mean([episode.total_reward for episode in episodes])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=TASKS, choices=TASKS)
    parser.add_argument("--history", nargs="+", default=["on", "off"], choices=["on", "off"])
    # Tuning used seeds below 1000.
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(3000, 3005)))
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--rules", action="store_true", help="Print each agent's rules.")
    options = parser.parse_args()
    print("| Task | History | Return | Worst seed | Rules |")
    for task in options.tasks:
        for history in options.history:
            runs = [train_agent(task, history == "on", options.steps, s) for s in options.seeds]
            agents, returns = zip(*runs, strict=True)
            rule_count = np.median(list(map(len, agents)))
            print(
                f"| {task} | {history} | {format_mean(returns)} | {min(returns):.2f} "
                f"| {rule_count:.0f} |",
                flush=True,
            )
            for agent in agents if options.rules else ():
                print(*agent.rules(), sep="\n", end="\n\n")


if __name__ == "__main__":
    main()
