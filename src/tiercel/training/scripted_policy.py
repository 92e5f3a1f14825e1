"""A user's script as the policy of one NPC."""

from typing import Any


class ScriptedPolicy:
    """Gives both forms of a script one interface.

    Args:
        script: A function from an observation to an action, or an object with `act(obs, mask)`
            and, if it has memory, `reset()`.
    """

    def __init__(self, script: Any) -> None:
        if not (hasattr(script, "act") or callable(script)):
            raise ValueError(
                f"A scripted policy is {script!r:.80}; expected a function of an observation, or "
                "an object with act(obs, mask)."
            )
        self._script = script

    def reset(self) -> None:
        if hasattr(self._script, "reset"):
            self._script.reset()

    def act(self, obs: Any, mask: Any) -> Any:
        return self._script.act(obs, mask) if hasattr(self._script, "act") else self._script(obs)
