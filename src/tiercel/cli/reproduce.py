"""`tiercel reproduce`: repeat the papers' experiments."""

import io
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from rich.console import Console

from tiercel.cli.console import progress_bar
from tiercel.cli.options import AsJson, Force, Seed
from tiercel.output_files import OutputFile

if TYPE_CHECKING:
    from matplotlib.figure import Figure

app = typer.Typer(help="Repeat a paper's experiment, on all cores.", no_args_is_help=True)

OutputDirectory = Annotated[
    Path, typer.Option("--out", help="The directory for the tables and figures.")
]

_DEFAULT_OUTPUT_DIRECTORY = Path("results")


@app.command("shooter")
def run_shooter_experiment(
    engine: Annotated[
        Literal["arena", "doom"],
        typer.Option("--game", help="Doom takes hours, and resumes if stopped."),
    ] = "arena",
    set_count: Annotated[
        int, typer.Option("--sets", min=2, help="Independent runs of each bot.")
    ] = 10,
    match_count: Annotated[int, typer.Option("--matches", min=1, help="Matches in each set.")] = 20,
    use_action_masks: Annotated[
        bool, typer.Option("--masks/--no-masks", help="Mask the behaviors that do not apply.")
    ] = True,
    seed: Seed = 0,
    output_directory: OutputDirectory = _DEFAULT_OUTPUT_DIRECTORY,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Feng and Tan 2016: six bots and the default learner against the Hunter."""
    report = _ReportFiles(output_directory, "doom" if engine == "doom" else "shooter", force)

    from tiercel.experiments.result_cache import SingleVersionCache
    from tiercel.experiments.shooter import BOTS, ShooterConfig, reproduce_shooter
    from tiercel.experiments.shooter_report import format_shooter_tables, plot_shooter_results
    from tiercel.games.registry import DEATHMATCH_ID, DOOM_ID

    seeds, total_sets = range(seed, seed + set_count), set_count * len(BOTS)
    config = ShooterConfig(DEATHMATCH_ID, match_count, use_action_masks)
    if engine == "doom":
        cache = SingleVersionCache(output_directory / "doom-sets", DOOM_ID)
        config = ShooterConfig(DOOM_ID, match_count, use_action_masks, cache)
        if cached_count := config.count_cached_sets(seeds):
            message = f"Reusing {cached_count} of {total_sets} sets from {cache.directory}."
            print(message, file=sys.stderr)
    with progress_bar("Playing sets", total_sets) as advance:
        results = reproduce_shooter(config, seeds, lambda: advance(1))
    tables, figure = format_shooter_tables(results), plot_shooter_results(results)
    report.publish(tables, figure, results.to_json(), as_json)


@app.command("fighter")
def run_fighter_experiment(
    seed_count: Annotated[
        int, typer.Option("--seeds", min=2, help="Independent runs of each case.")
    ] = 10,
    step_count: Annotated[
        int, typer.Option("--decisions", min=20, help="Training steps in each run.")
    ] = 5000,
    seed: Seed = 0,
    output_directory: OutputDirectory = _DEFAULT_OUTPUT_DIRECTORY,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Cho and others: on-policy and off-policy fighters, from scratch and adapting."""
    report = _ReportFiles(output_directory, "fighter", force)

    from tiercel.experiments.fighter import reproduce_fighter
    from tiercel.experiments.fighter_report import format_fighter_tables, plot_fighter_results
    from tiercel.games.fighter.scripted_opponents import OPPONENT_NAMES

    with progress_bar("Training fighters", seed_count * len(OPPONENT_NAMES)) as advance:
        results = reproduce_fighter(seed_count, step_count, seed, lambda: advance(1))
    tables, figure = format_fighter_tables(results), plot_fighter_results(results)
    report.publish(tables, figure, results.to_json(), as_json)


class _ReportFiles:
    """NAME.md, NAME.png and NAME.json. Construction validates the paths, before any work."""

    def __init__(self, directory: Path, name: str, force: bool) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory, self._name = directory, name
        self._files = [
            OutputFile(directory / f"{name}.{suffix}", force) for suffix in ("md", "png", "json")
        ]

    def publish(self, tables: str, figure: Figure, data: dict[str, Any], as_json: bool) -> None:
        """Write the files and print the results. A file that fails does not stop the others."""
        from rich.markdown import Markdown

        name, image, errors = self._name, io.BytesIO(), []
        figure.savefig(image, format="png")
        page = f"# The {name} experiment\n\n![Learning curves]({name}.png)\n\n{tables}\n"
        contents = page.encode(), image.getvalue(), json.dumps(data).encode()
        for file, content in zip(self._files, contents, strict=True):
            try:
                file.write(content)
            except OSError as error:
                errors.append(str(error))
        if as_json or not sys.stdout.isatty():
            print(json.dumps(data) if as_json else tables)
        else:
            Console().print(Markdown(tables))
        if errors:
            raise OSError("\n".join(errors))
        print(f"Wrote {name}.md, {name}.png and {name}.json in {self._directory}.", file=sys.stderr)
