"""No kernel compiles in mid-run. A subprocess is needed, as other tests compile kernels too."""

import subprocess
import sys

import numpy as np
from gymnasium.spaces import Box, Discrete
from numba.core.dispatcher import Dispatcher

from tiercel import Agent


def get_signatures():
    return {
        f"{value.py_func.__module__}.{value.py_func.__name__}{signature}"
        for name, module in list(sys.modules.items())
        if name.startswith("tiercel")
        for value in vars(module).values()
        if isinstance(value, Dispatcher)
        for signature in value.signatures
    }


def print_late_signatures():
    """Print each signature that a scenario adds after its first `observe`."""
    box, generator, known = Box(-1, 1, (2,)), np.random.default_rng(0), None
    for name, observation_space, action_space, options in (
        ("discrete", box, Discrete(3), {}),
        ("continuous", box, Box(-1, 1, (1,)), {}),
        ("tabular", Discrete(5), Discrete(3), {}),
        ("network", box, Discrete(3), {"policy": "network"}),
        ("opponent", box, Discrete(3), {}),
    ):
        agent = Agent(observation_space, action_space, seed=0, **options)
        observation_space.seed(0)
        obs = observation_space.sample()
        for step in range(300):
            action, next_obs = agent.act(obs, explore=True), observation_space.sample()
            reward = float(np.sum(action) * (np.sum(obs) - 0.5) + generator.normal(0, 0.1))
            opponent = (obs, int(obs.sum() > 0)) if name == "opponent" else None
            agent.observe(obs, action, reward, next_obs, step % 10 == 9, False, opponent=opponent)
            obs = next_obs
            if step == 0:
                known = get_signatures()
                assert known
        for signature in sorted(get_signatures() - known):
            print(f"{name}: {signature}")


def test_no_kernel_compiles_after_first_observe():
    result = subprocess.run(
        [sys.executable, __file__], capture_output=True, encoding="utf-8", timeout=600, check=False
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout == ""


if __name__ == "__main__":
    print_late_signatures()
