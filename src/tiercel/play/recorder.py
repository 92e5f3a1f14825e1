"""Writes the user's decisions to a CSV recording as they are made."""

import csv
import io
from typing import Any

from tiercel.agent import Agent
from tiercel.encoding.naming import format_value
from tiercel.output_files import OutputFile


class DecisionRecorder:
    """The file is created at the first decision, and each row is appended at once."""

    def __init__(self, output: OutputFile, agent: Agent) -> None:
        self._output, self.row_count = output, 0
        self._columns = [*agent.features.columns, *agent.actions.columns]

    def add_decision(self, episode_index: int, obs: Any, action: int) -> None:
        if not self.row_count:
            self._output.write(_format_row(["episode", *(column.name for column in self._columns)]))
        cells = map(format_value, self._columns, [*obs.tolist(), action], strict=True)
        self._output.append(_format_row([episode_index, *cells]))
        self.row_count += 1


def _format_row(cells: list[Any]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode()
