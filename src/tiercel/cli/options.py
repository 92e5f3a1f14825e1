"""Options that several commands share. Each flag is spelled out, as it is a public name."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

DEFAULT_OUTPUT = Path("npc.tiercel")

AgentFile = Annotated[Path, Argument(metavar="FILE", help="A saved agent.")]
EnvId = Annotated[str, Argument(metavar="GAME", help="A Gymnasium id.")]
Seed = Annotated[int, Option("--seed", min=0, help="The same seed gives the same result.")]
AsJson = Annotated[bool, Option("--json", help="Print the results as JSON.")]
Output = Annotated[Path, Option("--out", help="Where to save the agent.")]
Force = Annotated[bool, Option("--force", help="Replace existing output files, but no input.")]
Gif = Annotated[Path | None, Option("--gif", help="Record the first 1,500 frames in this GIF.")]
Opponent = Annotated[
    str | None, Option("--opponent", help="An opponent's name in the game, or a saved agent.")
]
EnvSettings = Annotated[
    list[str] | None, Option("--setting", help="A setting of the game, as name=value.")
]
Strategy = Annotated[
    str | None,
    Option(
        "--strategy",
        help="How it learns: default, il, oil, rl, ql, dsl, mml, on-policy, off-policy, "
        "on-policy-adaptation or off-policy-adaptation. A saved agent keeps its own unless this "
        "is given.",
    ),
]
PolicyKind = Annotated[
    Literal["rules", "network"] | None,
    Option("--policy", help="What acts. By default rules, or a saved agent's setting."),
]
MaxRules = Annotated[
    int | None, Option("--max-rules", min=2, max=10**8, help="The maximum number of learned rules.")
]
History = Annotated[
    bool, Option("--history", help="Let rules use PREVIOUS, DELTA and STEPS_SINCE.")
]
Discount = Annotated[
    float | None,
    Option("--discount", help="The discount factor, from 0 to 1. By default it adapts."),
]

ActionColumns = Annotated[
    list[str] | None, Option("--action", help="A table's action column. Repeat it for several.")
]
IgnoredColumns = Annotated[
    list[str] | None, Option("--ignore", help="A column that is not a feature.")
]
EpisodeColumns = Annotated[
    list[str] | None,
    Option(
        "--episode",
        metavar="COLUMN",
        help="Identifies an episode. By default, match_id or the like.",
    ),
]
AgentColumns = Annotated[
    list[str] | None,
    Option(
        "--agent-id", metavar="COLUMN", help="Identifies an NPC. By default, npc_id or the like."
    ),
]
RowConditions = Annotated[
    list[str] | None,
    Option("--where", metavar="COLUMN=VALUE", help="Use only the rows that match."),
]
KeptColumns = Annotated[
    list[str] | None,
    Option("--keep", metavar="COLUMN", help="A clock or an id to use as a feature."),
]
WeightByReward = Annotated[
    bool, Option("--weight-by-reward", help="Favor the steps that were followed by reward.")
]
Pairing = Annotated[
    Literal["auto", "next", "same"],
    Option("--pairing", help="In a Unity .demo, which record holds an observation's action."),
]

TotalSteps = Annotated[int, Option("--steps", min=0, help="The total number of training steps.")]
Resume = Annotated[bool, Option("--resume", help="Continue the run that is saved in --out.")]
CheckpointInterval = Annotated[
    float, Option("--checkpoint", min=0, help="The seconds between checkpoints.")
]
TensorboardDirectory = Annotated[
    Path | None, Option("--tensorboard", help="A directory for a TensorBoard copy of the metrics.")
]
