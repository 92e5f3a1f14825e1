"""The three files of a training run: the agent, its metrics and its report."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tiercel.output_files import OutputFile

# In the order of the fields of EpisodeMetrics.
METRIC_NAMES = ("step", "total_reward", "steps", "rules", "score_difference")

_REPORT_MARKER = " · Tiercel</title>".encode()


class EpisodeMetrics(NamedTuple):
    step: int  # The agent's step count when the episode ended.
    total_reward: float
    episode_length: int
    rule_count: int
    score_difference: float | None


class RunFiles:
    """Validates all three paths before any work is done.

    Args:
        inputs: The files that the run reads, which it never replaces.
        resume: Whether to continue the run that is saved at agent_path.

    Attributes:
        saved_metrics: Those of the run that is resumed.
    """

    def __init__(
        self,
        agent_path: Path,
        force: bool = False,
        inputs: Sequence[Path | None] = (),
        resume: bool = False,
    ) -> None:
        metrics_path, report_path = Path(f"{agent_path}.csv"), Path(f"{agent_path}.html")
        self.agent = OutputFile(agent_path, force, () if resume else inputs, resume=resume)
        self.metrics = OutputFile(metrics_path, force, inputs, resume=resume)
        is_own_report = resume and report_path.is_file() and _is_report(report_path)
        self.report = OutputFile(report_path, force, inputs, resume=is_own_report)
        self.saved_metrics = _read_metrics(metrics_path) if resume and metrics_path.exists() else []

    def write_metrics(self, metrics: Sequence[EpisodeMetrics]) -> None:
        table = io.StringIO()
        csv.writer(table).writerows([METRIC_NAMES, *metrics])
        self.metrics.write(table.getvalue().encode())


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _REPORT_MARKER in file.read(4096)


def _read_metrics(path: Path) -> list[EpisodeMetrics]:
    try:
        header, *rows = csv.reader(path.read_text("utf-8-sig").splitlines())
        if tuple(header) != METRIC_NAMES:
            raise ValueError(f"its header is not {','.join(METRIC_NAMES)}")
        return [
            EpisodeMetrics(
                int(step), float(reward), int(length), int(rules), float(score) if score else None
            )
            for step, reward, length, rules, score in filter(None, rows)
        ]
    except (ValueError, csv.Error) as error:
        raise ValueError(
            f"{path} is not the metrics file of this run ({error}). Move it, and a new one is "
            "started."
        ) from None
