"""`tiercel explain`."""

from typing import Annotated

from typer import Argument

import tiercel
from tiercel.cli import options


def explain(
    path: options.AgentFile,
    assignments: Annotated[
        list[str] | None,
        Argument(
            metavar="STATE",
            help="Like health=20 armed: the features that decide. Omitted flags are false, "
            "omitted optional features are missing, and history is that of a first step.",
        ),
    ] = None,
) -> None:
    """Print the action that an agent selects in a state, and the rules behind it."""
    from tiercel.encoding.naming import format_name
    from tiercel.rules.explanations import explain_decision
    from tiercel.rules.features import parse_state
    from tiercel.rules.relevance import find_required_columns

    agent = tiercel.load(path)
    encoder, learner = agent.state_encoder, agent.trainer.learner
    state, unknown = parse_state(" ".join(assignments or ()), encoder, agent.actions.columns)
    if required := find_required_columns(agent.encoder, learner, state, unknown.keys()):
        names = [
            encoder.columns[index].name for index in sorted({unknown[one] for one in required})
        ]
        raise ValueError(
            f"The decision depends on the features {names}, which have no value. Set each, as in: "
            f"{format_name(names[0])}=0"
        )
    vector = encoder.decode_observations(state[None])[0]
    env_mask = agent.encoder.encode_observation(vector)[1]
    print(explain_decision(agent.encoder, learner, state, env_mask, unknown.keys()))
