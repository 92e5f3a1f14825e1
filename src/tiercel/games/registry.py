"""Creation of environments from their ids."""

import importlib
import re
from collections.abc import Callable
from typing import Any

import gymnasium

DEATHMATCH_ID, DOOM_ID, FIGHTER_ID = (
    "tiercel/Deathmatch-v0",
    "tiercel/Doom-v0",
    "tiercel/Fighter-v0",
)

Env = gymnasium.Env[Any, Any]


def make_env(env_id: str, **settings: Any) -> Env:
    """Create an environment. Raise ValueError for a bad env_id or setting, or a missing package."""
    try:
        return gymnasium.make(env_id, disable_env_checker=True, **settings)
    except TypeError as error:
        if not settings:
            raise
        raise ValueError(_format_type_error(error, env_id, settings)) from error
    except gymnasium.error.DependencyNotInstalled as error:
        raise ValueError(f"{env_id} requires a package that is not installed. {error}") from None
    except (gymnasium.error.Error, ImportError) as error:
        builtin_ids = ", ".join(name for name in gymnasium.registry if name.startswith("tiercel/"))
        raise ValueError(
            f"Unknown game {env_id!r}: {str(error).rstrip('.')}. "
            f"Expected a Gymnasium id, such as CartPole-v1, {builtin_ids}."
        ) from None


def find_parallel_factory(env_id: str) -> Callable[..., Any] | None:
    """Return the constructor that a PettingZoo id names, or None for any other id.

    The id is `module:callable`, or the dotted name of a module that has `parallel_env`.
    """
    if not re.fullmatch(r"\w+(\.\w+)*[.:]\w+", env_id):
        return None
    module_name, _, attribute = env_id.partition(":")
    try:
        module = importlib.import_module(module_name)
    except ImportError:
        return None  # make_env reports it.
    if any(spec.name == (attribute or module_name) for spec in gymnasium.registry.values()):
        return None  # A Gymnasium id without its version.
    factory = getattr(module, attribute or "parallel_env", None)
    return factory if callable(factory) else None


def make_parallel_env(env_id: str, factory: Callable[..., Any], **settings: Any) -> Any:
    """Call factory. Raise ValueError for a bad setting, or a result of another type."""
    from pettingzoo import ParallelEnv

    try:
        env = factory(**settings)
    except TypeError as error:
        raise ValueError(_format_type_error(error, env_id, settings)) from error
    if not isinstance(env, ParallelEnv):
        raise ValueError(
            f"{env_id} returned a {type(env).__name__}; expected a PettingZoo ParallelEnv. "
            "A Gymnasium environment must be registered, and given by its id."
        )
    return env


def _format_type_error(error: TypeError, env_id: str, settings: dict[str, Any]) -> str:
    """Return a message that names the unknown setting, or else the constructor's own error."""
    # Gymnasium appends all keyword arguments with their values, which may include a password.
    cause = str(error).partition(" was raised from the environment creator")[0]
    match = re.search(r"unexpected keyword argument '(.+?)'(\. Did you mean '.+?'\?)?", cause)
    if match and match[1] in settings:
        return f"{env_id} has no setting {match[1]}{match[2] or '. Remove it.'}"
    return f"Creating {env_id} with the settings {', '.join(settings)} raised TypeError: {cause}"
