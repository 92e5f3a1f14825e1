"""A training run that saves periodically, on Ctrl-C or SIGTERM, and on an error."""

import _thread
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiercel.extras import import_extra
from tiercel.output_files import OutputConflictError
from tiercel.training.collector import Episode
from tiercel.training.run_files import METRIC_NAMES, EpisodeMetrics, RunFiles

if TYPE_CHECKING:
    from tiercel.agent import Agent

_STEPS_PER_CALL = 1024  # Between two checks of the clock.
_GRACE_SECONDS = 2.0  # How long a save waits for the episode to end.


class TrainingRun:
    """Saves between episodes where it can, as a run resumes exactly from there.

    Args:
        checkpoint_interval: In seconds.
    """

    def __init__(self, agent: Agent, files: RunFiles, checkpoint_interval: float = 30.0) -> None:
        self.agent, self.files, self._checkpoint_interval = agent, files, checkpoint_interval
        self.metrics = [row for row in files.saved_metrics if row.step <= agent.steps]
        self._last_save_time, self._last_save_step = time.monotonic(), agent.steps
        self._is_stopping = False

    def train(
        self, env: Any, total_steps: int, on_progress: Callable[[int], object] | None = None
    ) -> None:
        """Learn until agent.steps reaches total_steps. on_progress receives each increment."""
        with self.save_on_failure():
            while (first_step := self.agent.steps) < total_steps:
                step_count = min(_STEPS_PER_CALL, total_steps - first_step)
                self.agent.learn(env, step_count, on_episode=self.add_episode)
                if on_progress:
                    on_progress(self.agent.steps - first_step)
                self.save_if_overdue()

    def add_episode(self, episode: Episode) -> None:
        score = episode.info.get("score_difference")
        counts = self.agent.steps, episode.total_reward, episode.steps, len(self.agent)
        self.metrics.append(EpisodeMetrics(*counts, None if score is None else float(score)))
        if self._is_stopping:
            raise KeyboardInterrupt
        self.save_if_due()

    def save_if_due(self) -> None:
        if time.monotonic() > self._last_save_time + self._checkpoint_interval:
            self.save()

    def save_if_overdue(self) -> None:
        """Save in mid-episode, if no episode has ended soon after a checkpoint was due."""
        if time.monotonic() > self._last_save_time + self._checkpoint_interval + _GRACE_SECONDS:
            self.save()

    def save(self) -> None:
        self.files.agent.write(self.agent.serialize())
        self.files.write_metrics(self.metrics)
        self._last_save_time, self._last_save_step = time.monotonic(), self.agent.steps

    def write_tensorboard(self, directory: Path) -> None:
        tensorboard = import_extra("tensorboardX", "tensorboard")
        with closing(tensorboard.SummaryWriter(str(directory))) as writer:
            for step, *values in self.metrics:
                for name, value in zip(METRIC_NAMES[1:], values, strict=True):
                    if value is not None:
                        writer.add_scalar(f"episode/{name}", value, step)

    @contextmanager
    def save_on_failure(self) -> Iterator[None]:
        """Save any new steps if an exception or a signal ends the block."""
        try:
            with self._defer_signals():
                yield
        except OutputConflictError:
            raise  # The output that met a conflict has been saved under another name.
        except BaseException:
            if self.agent.steps > self._last_save_step:
                self.save()
            raise

    @contextmanager
    def _defer_signals(self) -> Iterator[None]:
        """Let SIGINT and SIGTERM wait up to _GRACE_SECONDS for the episode to end."""
        timer = threading.Timer(_GRACE_SECONDS, _thread.interrupt_main)

        def request_stop(*_: object) -> None:
            if self._is_stopping:
                raise KeyboardInterrupt
            self._is_stopping = True
            timer.start()

        is_main_thread = threading.current_thread() is threading.main_thread()
        signals = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
        old_handlers = {number: signal.signal(number, request_stop) for number in signals}
        try:
            yield
        finally:
            timer.cancel()
            for number, handler in old_handlers.items():
                signal.signal(number, handler)
        if self._is_stopping:
            raise KeyboardInterrupt
