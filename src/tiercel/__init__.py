"""Game characters that learn from examples and rewards, as rules you can read."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from tiercel.agent import Agent, load
    from tiercel.agent.review import diff, verify
    from tiercel.art.falcon import Falcon
    from tiercel.authoring import check_rules, compile_rules, summarise
    from tiercel.encoding.named_spaces import NamedBox, NamedDiscrete
    from tiercel.experiments.self_play import SelfPlay
    from tiercel.experiments.teams import evaluate_agents, train_agents
    from tiercel.export.exported_policy import Shipped
    from tiercel.recordings import Recording, read_recording
    from tiercel.training.demonstrations import dagger

__all__ = [
    "Agent",
    "Falcon",
    "NamedBox",
    "NamedDiscrete",
    "Recording",
    "SelfPlay",
    "Shipped",
    "check_rules",
    "compile_rules",
    "dagger",
    "diff",
    "evaluate_agents",
    "load",
    "read_recording",
    "summarise",
    "train_agents",
    "verify",
]

# Imported on first use, so that `tiercel --help` does not wait for Numba.
_MODULE_BY_NAME = {
    "Agent": "agent",
    "load": "agent",
    "diff": "agent.review",
    "verify": "agent.review",
    "check_rules": "authoring",
    "compile_rules": "authoring",
    "dagger": "training.demonstrations",
    "summarise": "authoring",
    "Shipped": "export.exported_policy",
    "Falcon": "art.falcon",
    "NamedBox": "encoding.named_spaces",
    "NamedDiscrete": "encoding.named_spaces",
    "SelfPlay": "experiments.self_play",
    "evaluate_agents": "experiments.teams",
    "train_agents": "experiments.teams",
    "Recording": "recordings",
    "read_recording": "recordings",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'tiercel' has no attribute {name!r}")
    return getattr(import_module(f"tiercel.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__


gymnasium.register("tiercel/Minefield-v0", "tiercel.games.minefield:Minefield")
gymnasium.register("tiercel/Deathmatch-v0", "tiercel.games.deathmatch.envs:Deathmatch")
gymnasium.register("tiercel/Fighter-v0", "tiercel.games.fighter.envs:Fighter")
gymnasium.register("tiercel/Boxing-v0", "tiercel.games.boxing:Boxing")
gymnasium.register("tiercel/Doom-v0", "tiercel.games.doom.env:Doom", nondeterministic=True)
gymnasium.register("tiercel/Unreal-v0", "tiercel.games.unreal.env:Unreal", nondeterministic=True)
