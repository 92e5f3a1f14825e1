"""`tiercel imitate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import tiercel
from tiercel.cli import options
from tiercel.cli.console import print_saved
from tiercel.cli.imitation_summary import (
    group_columns,
    print_agreement,
    print_cap_cost,
    print_column_roles,
)
from tiercel.cli.inputs import (
    ReaderOptions,
    check_agent_options,
    collect_agent_options,
    read_recordings,
)
from tiercel.output_files import OutputFile

_UNCAPPED_RULE_COUNT = 4096  # Of the copy that shows what a rule cap costs.
_MIN_CAPPED_RULE_COUNT = 256  # A shorter list is not limited by the default cap.


def imitate(
    paths: Annotated[
        list[Path], Argument(metavar="RECORDINGS", help="Logs or recordings of one game.")
    ],
    action_columns: options.ActionColumns = None,
    ignored_columns: options.IgnoredColumns = None,
    episode_columns: options.EpisodeColumns = None,
    agent_columns: options.AgentColumns = None,
    conditions: options.RowConditions = None,
    kept_columns: options.KeptColumns = None,
    pairing: options.Pairing = "auto",
    weight_by_reward: options.WeightByReward = False,
    history: options.History = False,
    strategy: options.Strategy = None,
    policy: options.PolicyKind = None,
    max_rules: options.MaxRules = None,
    seed: options.Seed = 0,
    output: options.Output = options.DEFAULT_OUTPUT,
    force: options.Force = False,
) -> None:
    """Create an agent that copies recorded play."""
    from tiercel.experiments.agreement import measure_agreement
    from tiercel.report.page import render_imitation_report

    strategy = strategy or "default"
    agent_options = collect_agent_options(policy=policy, max_rules=max_rules)
    check_agent_options(strategy, agent_options, {})
    output_file = OutputFile(output, force, paths)
    report_file = OutputFile(Path(f"{output}.html"), force, paths)
    reader_options = ReaderOptions(
        action_columns,
        ignored_columns,
        episode_columns,
        agent_columns,
        conditions,
        kept_columns,
        pairing,
        weight_by_reward,
    )
    recording = read_recordings(paths, reader_options)
    print_column_roles(recording)
    spaces = recording.observation_space, recording.action_space
    agent = tiercel.Agent(*spaces, seed, strategy=strategy, history=history, **agent_options)
    agreement, uncapped = measure_agreement(agent.copy(), recording), None
    if (
        agreement
        and strategy == "default"
        and (max_rules or 0) < _UNCAPPED_RULE_COUNT
        and (max_rules or agreement.rule_count >= _MIN_CAPPED_RULE_COUNT)
    ):
        uncapped = measure_agreement(agent.copy(max_rules=_UNCAPPED_RULE_COUNT), recording)
    agent.imitate(
        recording.observations, recording.actions, recording.weights, recording.episode_starts
    )
    print(f"Copied {len(recording):,} decisions: {agent.describe_policy()}.")
    output_file.write(agent.serialize())
    if agreement:
        print_agreement(agreement, history)
        if uncapped:
            print_cap_cost(agreement, uncapped)
    print_saved(output, agent.has_network_policy)
    sources, columns = [path.name for path in paths], group_columns(recording)
    report_file.write(render_imitation_report(agent, output.name, sources, columns, agreement))
    print(f"The report is {report_file.path}")
