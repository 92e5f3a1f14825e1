"""How `train` and `serve` begin and end a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tiercel
from tiercel.cli.console import print_notice, print_saved
from tiercel.cli.inputs import (
    ReaderOptions,
    align_agent,
    check_agent_options,
    collect_agent_options,
    read_recordings,
)

if TYPE_CHECKING:
    from tiercel.training.checkpoints import TrainingRun


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The command-line options that the two commands share."""

    strategy: str | None
    recordings: list[Path] | None
    reader_options: ReaderOptions
    start: Path | None
    policy: str | None
    max_rules: int | None
    discount: float | None
    seed: int
    output: Path
    force: bool
    resume: bool
    checkpoint_interval: float
    tensorboard_directory: Path | None
    history: bool = False
    learner: str | None = None
    opponent_file: Path | None = None


class RunSetup:
    """Reads and validates everything that does not depend on the environment.

    Attributes:
        initial_agent: The agent before this run's training, if it had a teacher or a start.
    """

    def __init__(self, options: RunOptions) -> None:
        from tiercel.extras import import_extra
        from tiercel.training.run_files import RunFiles
        from tiercel.training.strategies import find_strategy

        self._options = options
        self._agent_options = collect_agent_options(
            learner=options.learner,
            policy=options.policy,
            max_rules=options.max_rules,
            discount=options.discount,
        )
        find_strategy(options.strategy or "default")
        if options.tensorboard_directory:
            import_extra("tensorboardX", "tensorboard")
        if options.reader_options != ReaderOptions() and not options.recordings:
            raise ValueError(
                "--action, --ignore, --episode, --agent-id, --where, --keep, --pairing and "
                "--weight-by-reward apply to a recording. Add --from."
            )
        inputs = [*(options.recordings or ()), options.start, options.opponent_file]
        self._files = RunFiles(options.output, options.force, inputs, options.resume)
        self._saved_path = options.output if options.resume else options.start
        self._saved_agent = self._load_agent(self._saved_path) if self._saved_path else None
        if not self._saved_agent:
            check_agent_options(options.strategy or "default", self._agent_options, {})
        self._recording = None
        if options.recordings and not options.resume:
            self._recording = read_recordings(options.recordings, options.reader_options)
        self.initial_agent: tiercel.Agent | None = None

    def start_run(self, env: Any, use_builtin_teacher: bool = False) -> TrainingRun:
        from tiercel.training.checkpoints import TrainingRun
        from tiercel.training.demonstrations import record_builtin_teacher

        options, agent = self._options, self._create_agent(env)
        demonstrations: tuple[Any, ...] | None = None
        if self._recording:
            recording = self._recording.align(agent.observation_space, agent.action_space)
            starts = recording.episode_starts
            demonstrations = recording.observations, recording.actions, recording.weights, starts
        elif use_builtin_teacher and not self._saved_agent:
            recorded = record_builtin_teacher(agent.strategy, env, options.seed)
            if recorded:
                demonstrations = (
                    recorded.observations,
                    recorded.actions,
                    None,
                    recorded.episode_starts,
                )
        if demonstrations:
            agent.imitate(*demonstrations)
            print(f"Copied {len(demonstrations[0]):,} decisions: {agent.describe_policy()}.")
        if (demonstrations or options.start) and not options.resume:
            self.initial_agent = agent.copy()
        return TrainingRun(agent, self._files, options.checkpoint_interval)

    def finish_run(self, run: TrainingRun) -> None:
        run.save()
        if run.agent.steps:
            print(f"Trained for {run.agent.steps:,} steps: {run.agent.describe_policy()}.")
        self._print_unmet_options(run.agent)
        print_saved(self._options.output, run.agent.has_network_policy)
        if self._options.tensorboard_directory:
            run.write_tensorboard(self._options.tensorboard_directory)

    @contextmanager
    def suggest_resume(self) -> Iterator[None]:
        """On Ctrl-C, say how to continue."""
        try:
            yield
        except KeyboardInterrupt:
            if (path := self._options.output).exists():
                print_notice(f"Stopped. The same command with --resume continues from {path}.")
            raise

    def _print_unmet_options(self, agent: tiercel.Agent) -> None:
        """Say so if a saved agent's policy still acts, and is not what the options ask for."""
        if not self._saved_agent:
            return
        kind, max_rules = agent.options.get("policy", "rules"), self._options.max_rules
        if agent.has_network_policy != (kind == "network"):
            flag = f"--policy {kind}"
        elif max_rules and len(agent.get_policy()) > max(max_rules, 2 * len(agent.actions.columns)):
            flag = f"--max-rules {max_rules}"
        else:
            return
        print_notice(
            f"The agent still has {agent.describe_policy()}: no candidate under {flag} has passed "
            "the promotion test. Train for more --steps with --resume."
        )

    def _load_agent(self, path: Path) -> tiercel.Agent:
        """Load an agent and apply --strategy and the option flags, keeping its other options."""
        from tiercel.training.strategies import find_strategy

        agent = tiercel.load(path)
        if self._options.history and self._options.resume and not agent.history:
            raise ValueError(
                f"--history does not apply: {path} was trained without it. To begin a new run "
                f"from its policy, use --start {path} with another --out."
            )
        strategy = self._options.strategy or agent.strategy
        check_agent_options(strategy, self._agent_options, agent.options)
        known = find_strategy(strategy).get_option_names(agent.options | self._agent_options)
        options = {name: value for name, value in agent.options.items() if name in known}
        options |= self._agent_options
        if (strategy, options) == (agent.strategy, agent.options):
            return agent
        return agent.copy(strategy, **options)

    def _create_agent(self, env: Any) -> tiercel.Agent:
        options, saved = self._options, self._saved_agent
        if saved is None or self._saved_path is None:
            spaces = env.observation_space, env.action_space
            strategy = options.strategy or "default"
            return tiercel.Agent(
                *spaces,
                options.seed,
                strategy=strategy,
                history=options.history,
                **self._agent_options,
            )
        if options.resume:
            try:
                saved.check_env(env)
            except ValueError as error:
                raise ValueError(
                    f"{options.output} cannot be resumed, and is unchanged. {error} To begin a new "
                    f"run from its policy, use --start {options.output} with another --out."
                ) from None
            return saved
        agent = align_agent(saved, self._saved_path, env, will_train=True)
        if options.history and not (extended := agent.add_history()).has_same_encoding(agent):
            agent = extended
            print_notice(
                f"History features were added to the policy and constraints of {self._saved_path}. "
                "Its demonstrations, replay buffer and value function were not carried over."
            )
        agent.steps = 0
        agent.set_random_seed(options.seed)
        return agent
