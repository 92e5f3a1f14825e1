"""Spreads a long computation over environment steps, so that no frame stalls."""

from collections.abc import Generator

type Computation[Result] = Generator[None, None, Result]


class IncrementalTask[Result]:
    """Runs one slice of a computation in each step, so a seed determines when the result arrives.

    After its first yield, the computation must read nothing that training changes.
    """

    def __init__(self, computation: Computation[Result]) -> None:
        self._computation: Computation[Result] | None = computation
        self._result: Result | None = None
        self._delay = 0
        self._run_slice()

    @classmethod
    def restore(cls, result: Result, delay: int) -> IncrementalTask[Result]:
        """Invert `finish`."""
        task = cls.__new__(cls)
        task._computation, task._result, task._delay = None, result, delay
        return task

    def advance(self) -> Result | None:
        """Run one slice. Return the result if it is due in this step."""
        if self._computation:
            self._run_slice()
        else:
            self._delay -= 1
        return None if self._computation or self._delay > 0 else self._result

    def finish(self) -> tuple[Result, int]:
        """Compute the result now, for saving. Return it and the steps until it is still due."""
        while self._computation:
            self._run_slice()
            self._delay += 1
        assert self._result is not None
        return self._result, self._delay

    def _run_slice(self) -> None:
        assert self._computation
        try:
            next(self._computation)
        except StopIteration as stop:
            self._computation, self._result = None, stop.value
