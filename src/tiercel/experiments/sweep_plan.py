"""Parsing and validating a sweep's TOML plan. docs/sweeps.md describes the format."""

import itertools
import math
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tiercel.agent import Agent
from tiercel.experiments.dependencies import hash_json
from tiercel.games.registry import Env, make_env
from tiercel.text import find_name, read_text

MAX_RUNS = 100_000

_MAX_PLAN_CHARACTERS = 2**20
_DEFAULT_PLAN = {
    "strategies": ["default"],
    "seeds": 10,
    "steps": 10_000,
    "episodes": 10,
    "settings": {},
}
_RESERVED_SETTINGS = {"seed", "strategy", "observation_space", "action_space"}
_TOO_MANY_RUNS = f"A sweep has at most {MAX_RUNS:,} runs. Split the plan."


class RunConfig(NamedTuple):
    """The parameters of one training run and its evaluation."""

    env_id: str
    strategy: str
    settings: dict[str, Any]
    training_steps: int
    evaluation_episodes: int
    seed: int

    def to_json(self) -> dict[str, Any]:
        return {
            "game": self.env_id,
            "strategy": self.strategy,
            "settings": self.settings,
            "steps": self.training_steps,
            "episodes": self.evaluation_episodes,
            "seed": self.seed,
        }

    def compute_hash(self) -> str:
        """Return the prefix of the run's cache files, which in 0.5.0 was their whole name."""
        return hash_json(list(self.to_json().values()))

    def create_agent(self, env: Env) -> Agent:
        if reserved := self.settings.keys() & _RESERVED_SETTINGS:
            raise ValueError(f"{min(reserved)} is not a setting of {self.strategy}. Remove it.")
        spaces = env.observation_space, env.action_space
        return Agent(*spaces, self.seed, strategy=self.strategy, **self.settings)


def read_plan(path: Path) -> list[RunConfig]:
    """Return every run that the plan at path specifies, after validating each case."""
    text = read_text(path, _MAX_PLAN_CHARACTERS)
    try:
        plan = _DEFAULT_PLAN | tomllib.loads(text)
        runs = list(itertools.islice(_expand_plan(plan), MAX_RUNS + 1))
        if len(runs) > MAX_RUNS:
            raise ValueError(_TOO_MANY_RUNS)
        for run in runs:
            if run.seed == runs[0].seed:
                with make_env(run.env_id) as env:
                    run.create_agent(env)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None
    return runs


def _expand_plan(plan: dict[str, Any]) -> Iterator[RunConfig]:
    known_keys = ["games", *_DEFAULT_PLAN]
    plan = {known_keys[find_name(key, known_keys, "key")]: value for key, value in plan.items()}
    env_ids, strategies = (_read_list(plan, key, str) for key in ("games", "strategies"))
    steps, episodes = _read_integer(plan, "steps", 0), _read_integer(plan, "episodes", 1)
    seeds = _read_list(plan, "seeds", int)
    if min(seeds) < 0:
        raise ValueError(f"seeds contains {min(seeds)}; expected integers of at least 0.")
    if isinstance(plan["seeds"], int):
        seeds = list(range(min(max(seeds[0], 1), MAX_RUNS + 1)))
    settings_tables = plan["settings"]
    if not isinstance(settings_tables, dict) or not all(
        name in strategies and isinstance(table, dict) for name, table in settings_tables.items()
    ):
        raise ValueError(
            f"settings is {settings_tables!r:.100}; expected a table for each of some of the "
            f"plan's strategies, such as [settings.{strategies[0]}]."
        )
    for env_id, strategy in itertools.product(env_ids, strategies):
        table = settings_tables.get(strategy, {})
        value_lists = [_read_list(table, name, int | float | str) for name in table]
        if math.prod(map(len, value_lists)) > MAX_RUNS:
            raise ValueError(_TOO_MANY_RUNS)
        for *values, seed in itertools.product(*value_lists, seeds):
            settings = dict(zip(table, values, strict=True))
            yield RunConfig(env_id, strategy, settings, steps, episodes, seed)


def _read_list(table: dict[str, Any], key: str, value_type: Any) -> list[Any]:
    """Return the distinct values of a key that holds one value or a list."""
    value = table.get(key, [])
    values = value if isinstance(value, list) else [value]
    if not values or not all(isinstance(item, value_type) for item in values):
        expected = {str: "strings", int: "integers"}.get(value_type, "numbers or strings")
        actual = f"{value!r:.100}" if key in table else "missing"
        raise ValueError(f"{key} is {actual}; expected one or more {expected}.")
    return list(dict.fromkeys(values))


def _read_integer(table: dict[str, Any], key: str, minimum: int) -> int:
    match table[key]:
        case int(value) | [int(value)] if value >= minimum:
            return value
    raise ValueError(f"{key} is {table[key]!r:.100}; expected one integer of at least {minimum}.")
