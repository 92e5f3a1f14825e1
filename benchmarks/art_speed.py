"""Benchmark fusion ART against artlib, on the same inputs in one process."""

import timeit

import numpy as np
from artlib import FALCON, FuzzyART
from artlib.optimized.backends.cpp.FuzzyART import FuzzyART as CppFuzzyART

from tiercel import Falcon

ACTION_COUNT = 8


def complement_code(rows):
    return np.hstack([rows, 1 - rows])


def measure_seconds(call, number=1, repeat=3):
    return min(timeit.repeat(call, number=number, repeat=repeat)) / number


def benchmark_fit(generator, row_count, feature_count, rho):
    data = complement_code(generator.random((row_count, feature_count)))
    code_count = Falcon([2 * feature_count], alpha=0.01, rho=rho).fit(data).max() + 1
    artlib_code_count = CppFuzzyART(rho=rho, alpha=0.01, beta=1.0).fit(data).n_clusters
    tiercel_seconds = measure_seconds(
        lambda: Falcon([2 * feature_count], alpha=0.01, rho=rho).fit(data)
    )
    artlib_seconds = measure_seconds(lambda: CppFuzzyART(rho=rho, alpha=0.01, beta=1.0).fit(data))
    print(
        f"fit {row_count} rows of {2 * feature_count}, "
        f"{code_count} codes (artlib {artlib_code_count}): "
        f"{row_count / tiercel_seconds:,.0f} rows/s against {row_count / artlib_seconds:,.0f}, "
        f"{artlib_seconds / tiercel_seconds:.1f} times"
    )


def benchmark_access(generator, code_count):
    actions = np.linspace(0, 1, ACTION_COUNT)[:, None]
    raw_channels = (
        generator.random((code_count, 10)),
        generator.choice(actions, code_count),
        generator.random((code_count, 1)),
    )
    artlib_net = FALCON(*(FuzzyART(1.0, 0.1, 1.0) for _ in raw_channels), channel_dims=[20, 2, 2])
    channels = artlib_net.prepare_data(*raw_channels)
    artlib_net.fit(*channels)
    net = Falcon([20, 2, 2], rho=[0.5, 1, 0])
    net._codes.set_codes(np.hstack(channels).T.astype(np.float32), np.ones(code_count, np.int64))
    state, best_reward = channels[0][0], np.array([1.0, 0.0])
    tiercel_seconds = measure_seconds(lambda: net.access(state, None, best_reward), 2000)
    artlib_seconds = measure_seconds(lambda: artlib_net.get_action(state, actions))
    print(
        f"decide among {len(net)} codes (artlib {artlib_net.fusion_art.n_clusters}): "
        f"{tiercel_seconds * 1e6:.1f} µs against {artlib_seconds * 1e3:.1f} ms, "
        f"{artlib_seconds / tiercel_seconds:,.0f} times"
    )


if __name__ == "__main__":
    generator = np.random.default_rng(1000)
    for row_count, feature_count, rho in ((2000, 4, 0.75), (10_000, 10, 0.7), (10_000, 50, 0.5)):
        benchmark_fit(generator, row_count, feature_count, rho)
    for code_count in (100, 1000):
        benchmark_access(generator, code_count)
