"""The latency of `observe` over 30,000 steps of Acrobot, with and without added noise features."""

import time

import numpy as np
from tasks import SEEDS, Task, add_noise_features, create_agent

STEP_COUNT = 30_000


def measure_latencies(feature_count):
    """Return microseconds for each step but the first, which loads the kernels."""
    task = Task("Acrobot-v1", 0, wrapper=lambda env: add_noise_features(env, feature_count - 6))
    (agent, env), latencies = create_agent(task, SEEDS[0]), []
    obs, _ = env.reset(seed=SEEDS[0])
    for _ in range(1 + STEP_COUNT):
        action = agent.act(obs, explore=True)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        start_time = time.perf_counter()
        agent.observe(obs, action, reward, next_obs, terminated, truncated)
        latencies.append(1e6 * (time.perf_counter() - start_time))
        obs = env.reset()[0] if terminated or truncated else next_obs
    return np.array(latencies[1:])


if __name__ == "__main__":
    print("| Features | Mean | 99th percentile | Maximum | Maximum / mean |")
    for feature_count in (6, 200):
        latencies = measure_latencies(feature_count)
        mean, percentile, maximum = latencies.mean(), np.percentile(latencies, 99), latencies.max()
        print(
            f"| {feature_count} | {mean:,.0f} | {percentile:,.0f} | {maximum:,.0f} "
            f"| {maximum / mean:.0f} |"
        )
