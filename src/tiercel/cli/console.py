"""Terminal output that several commands share."""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import Progress


def print_notice(text: str) -> None:
    """Print to standard error, which keeps piped results clean."""
    print(text, file=sys.stderr, flush=True)


def print_saved(path: Path, has_network_policy: bool = False) -> None:
    command = f"tiercel rules {shlex.quote(str(path))}"
    if has_network_policy:
        print(f"Saved. Distill rules from its network with: {command} --summary 20")
    else:
        print(f"Saved. Read its rules with: {command}")


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar on standard error, if that is a terminal. Yield the function that advances it."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(description, total=total)
        yield lambda amount: progress.advance(task, amount)
