"""`tiercel sweep`: run every combination in a TOML plan."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from tiercel.cli.console import progress_bar
from tiercel.cli.options import AsJson


def sweep(
    plan_path: Annotated[
        Path, typer.Argument(metavar="PLAN", help="A TOML file of games, strategies and settings.")
    ],
    scheduler_address: Annotated[
        str | None, typer.Option("--cluster", help="The address of a Dask scheduler.")
    ] = None,
    output_directory: Annotated[
        Path, typer.Option("--out", help="The directory that caches each finished run.")
    ] = Path("results/sweep"),
    as_json: AsJson = False,
) -> None:
    """Compare games, strategies, settings and seeds. It resumes if stopped."""
    from tiercel.experiments.fingerprint import format_differences
    from tiercel.experiments.sweep import Sweep
    from tiercel.experiments.sweep_plan import read_plan

    runs = read_plan(plan_path)
    output_directory.mkdir(parents=True, exist_ok=True)
    experiment = Sweep(runs, output_directory)
    usage = experiment.cache_usage
    pending_count = len(runs) - usage.reused_count
    if pending_count and not os.access(output_directory, os.W_OK | os.X_OK):
        raise ValueError(f"The directory {output_directory} is read-only. Choose another --out.")
    if usage.reused_count:
        print(
            f"Reusing {usage.reused_count} of {len(runs)} runs from {output_directory}.",
            file=sys.stderr,
        )
    if usage.ignored_count:
        print(
            f"Ignoring the cached results of {usage.ignored_count} of {len(runs)} runs in "
            f"{output_directory}: they are from another version of the game or of Tiercel "
            f"(differences: {format_differences(usage.differences)}). Their files are kept.",
            file=sys.stderr,
        )
    with progress_bar("Sweeping", pending_count) as advance:
        cases = experiment.execute(scheduler_address, lambda: advance(1))
    if as_json:
        print(json.dumps(cases))
        return
    print("Interquartile mean return, with its 95% bootstrap interval:")
    for case in cases:
        settings = "".join(f" {name}={value}" for name, value in case["settings"].items())
        print("{game} {strategy}{0}: {iqm:.4g} ({low:.4g} to {high:.4g})".format(settings, **case))
