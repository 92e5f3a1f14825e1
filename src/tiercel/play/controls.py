"""The key bindings of each playable game, by pygame's key names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tiercel.games import shooter
from tiercel.games.fighter.moves import Move
from tiercel.games.registry import DEATHMATCH_ID, FIGHTER_ID
from tiercel.games.shooter import Behavior

CONTROL_NPC, PRAISE, SCOLD, PAUSE, QUIT = "tab", "g", "b", "p", "escape"
SCROLL_UP, SCROLL_DOWN = "page up", "page down"
STEERING_HELP = "Tab: steer the NPC"
HELP = "G: good    B: bad    P: pause    Esc: save and quit"


class KeyBindings(NamedTuple):
    """An action is played while its key is held, and idle_action while none is."""

    env_id: str
    actions: Mapping[str, int]  # By key.
    idle_action: int
    bot: Any  # Controls the orange player while the user steers the NPC or watches.


KEY_BINDINGS = {
    "deathmatch": KeyBindings(
        DEATHMATCH_ID,
        {
            "space": Behavior.Engage,
            "w": Behavior.Pursue,
            "a": Behavior.RespondToHit,
            "s": Behavior.StopShooting,
            "d": Behavior.Walk,
            "q": Behavior.ChangeToBetterWeapon,
            "e": Behavior.GrabItem,
            "f": Behavior.GetMedicalKit,
        },
        Behavior.Walk,
        shooter.hunter,
    ),
    "fighter": KeyBindings(
        FIGHTER_ID,
        {
            "left": Move.Forward,
            "right": Move.Backward,
            "up": Move.GuardHigh,
            "down": Move.GuardLow,
            "a": Move.Jab,
            "s": Move.Sweep,
            "d": Move.Punch,
            "f": Move.Kick,
            "space": Move.Fireball,
            "w": Move.Wait,
        },
        Move.Wait,
        "brawler",
    ),
}
