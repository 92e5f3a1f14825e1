"""How `serve` and `train` begin and end a run in a game that may have several roles."""

import glob
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import tiercel
from tiercel.cli.console import print_notice
from tiercel.cli.inputs import ReaderOptions, align_agent
from tiercel.cli.run_setup import RunOptions, RunSetup

if TYPE_CHECKING:
    from tiercel.training.checkpoints import TrainingRun
    from tiercel.training.roles import Role, RoleEnv

_MAX_ROLE_NAME_BYTES = 100

RoleRecordings = Annotated[
    list[Path] | None,
    Option("--from", help="A recording to imitate first. ROLE=FILE gives it to one role."),
]
RoleStarts = Annotated[
    list[Path] | None,
    Option("--start", help="A saved agent to begin with. ROLE=FILE gives it to one role."),
]
FrozenRoles = Annotated[
    list[Path] | None,
    Option("--frozen", help="ROLE=FILE: a saved agent that plays a role and does not learn."),
]


class TeamSetup:
    """Gives each role its options and files. The only role of a game is saved in --out itself.

    Args:
        options: Its recordings, like starts and frozen, may have the form ROLE=FILE.

    Attributes:
        role_names: The roles that the options name.
    """

    def __init__(
        self,
        options: RunOptions,
        starts: Sequence[Path] | None,
        frozen: Sequence[Path] | None,
        log: Callable[[str], object],
        other_inputs: Sequence[Path | None] = (),
    ) -> None:
        from tiercel.training.team_run import TeamRun

        self._options, self._log = options, log
        self._recordings = _group_by_role(options.recordings)
        # Of several --start flags for one role, the last applies, as with any other flag.
        self._starts = {name: paths[-1] for name, paths in _group_by_role(starts).items()}
        frozen_paths = _group_by_role(frozen)
        if None in frozen_paths:
            raise ValueError(f"--frozen is {frozen_paths[None][0]}; expected ROLE=FILE.")
        self._frozen = {
            name: (tiercel.load(paths[-1]), paths[-1]) for name, paths in frozen_paths.items()
        }
        learning_names = {name for name in (*self._recordings, *self._starts) if name}
        if both := sorted(learning_names & self._frozen.keys()):
            raise ValueError(f"{both[0]} is in --frozen, so --from and --start do not apply to it.")
        self.role_names = learning_names | set(filter(None, self._frozen))
        groups = *self._recordings.values(), *frozen_paths.values(), self._starts.values()
        self._inputs = [path for group in (*groups, other_inputs) for path in group]
        self._setups: dict[Path, _RoleSetup] = {}
        self._outputs: dict[str, Path] = {}
        self.run = TeamRun(self._open_role, options.seed)
        # Whatever can be validated before the game connects is validated here.
        for name in sorted(learning_names):
            self._get_setup(name, self._get_role_path(name))
        if not (learning_names or (options.resume and self._has_role_files())):
            self._get_setup(None, options.output)

    def check_game(self, env: RoleEnv) -> None:
        """Raise ValueError if the options name a role that env cannot have."""
        env.check_role_names(self.role_names)
        if absent := sorted(self.role_names - {role.name for role in env.roles}):
            self._log(f"The game has no role {', '.join(absent)} so far.")

    def finish_runs(self, title: str) -> None:
        """Save each role and write its report."""
        from tiercel.report.page import write_report
        from tiercel.report.replay import sample_replay

        for run in self.run.runs.values():  # First, so that a failed report loses no agent.
            run.save()
        for name, run in self.run.runs.items():
            setup = self._setups[self._outputs[name]]
            if self._outputs[name] != self._options.output:
                print(f"{name}:")
            setup.finish_run(run)
            write_report(run, title, sample_replay(run.agent), setup.initial_agent)
            print(f"The report is {run.files.report.path}")

    @contextmanager
    def suggest_resume(self) -> Iterator[None]:
        """On Ctrl-C, say how to continue."""
        try:
            yield
        except KeyboardInterrupt:
            if paths := ", ".join(str(path) for path in self._setups if path.exists()):
                print_notice(f"Stopped. The same command with --resume continues from {paths}.")
            raise

    def _open_role(self, role: Role, env: RoleEnv) -> TrainingRun | tiercel.Agent:
        if role.name in self._frozen:
            agent, path = self._frozen[role.name]
            return align_agent(_remove_demo_keys(agent, role), path, role)
        output, is_only_role = self._get_role_path(role.name), len(env.roles) == 1
        if self._options.resume:
            # A role that was alone when the run began has --out, though others came later.
            is_only_role = not output.exists() and self._options.output.exists()
        is_taken = any(self._outputs[name] == self._options.output for name in self.run.runs)
        if is_only_role and not (is_taken or self.role_names):
            output = self._options.output
        elif self._options.resume and not output.exists():
            self._log(f"{role.name} has no run to resume, and begins one in {output}.")
        else:
            self._log(f"{role.name} is saved in {output}.")
        self._outputs[role.name] = output
        try:
            return self._get_setup(role.name, output).start_role(role)
        except ValueError as error:
            if len(env.roles) == 1:
                raise
            raise ValueError(f"The role {role.name}: {error}") from None

    def _get_setup(self, name: str | None, output: Path) -> _RoleSetup:
        from tiercel.training.run_files import RunFiles

        if output in self._setups:
            return self._setups[output]
        options = replace(
            self._options,
            recordings=self._recordings.get(name) or self._recordings.get(None),
            start=self._starts.get(name) or self._starts.get(None),
            output=output,
        )
        if output != self._options.output:
            directory = options.tensorboard_directory
            options = replace(
                options,
                seed=options.seed + zlib.crc32(str(name).encode()),  # Roles explore independently.
                resume=options.resume and (output.exists() or not self._has_saved_run()),
                tensorboard_directory=directory and directory / output.stem,
            )
        if self._recordings and not options.recordings:
            options = replace(options, reader_options=ReaderOptions())
        RunFiles(output, options.force, self._inputs, options.resume)  # Another role's inputs too.
        self._setups[output] = _RoleSetup(options)
        return self._setups[output]

    def _get_role_path(self, name: str) -> Path:
        output = self._options.output
        safe_name = re.sub(r"[^\w.\-]", lambda match: f"%{ord(match[0]):02X}", name)
        if len(safe_name.encode()) > _MAX_ROLE_NAME_BYTES:
            raise ValueError(f"The role name {name!r:.50} has over {_MAX_ROLE_NAME_BYTES} bytes.")
        return output.with_name(f"{output.stem}.{safe_name}{output.suffix or '.tiercel'}")

    def _has_role_files(self) -> bool:
        output = self._options.output
        return any(output.parent.glob(f"{glob.escape(output.stem)}.*{output.suffix or '.tiercel'}"))

    def _has_saved_run(self) -> bool:
        return self._options.output.exists() or self._has_role_files()


class _RoleSetup(RunSetup):
    def start_role(self, role: Role) -> TrainingRun:
        if self._recording and (space := _get_positional_space(self._recording, role)):
            self._recording = self._recording.align(self._recording.observation_space, space)
        if self._saved_agent and not self._options.resume:
            self._saved_agent = _remove_demo_keys(self._saved_agent, role)
        return self.start_run(role)


def _get_positional_space(source: Any, role: Role) -> Any:
    """Return source's action space without keys, if they are a .demo file's and role has others.

    The keys "continuous" and "discrete" name no action, so the actions are matched by position.
    """
    from gymnasium import spaces

    source_keys, role_keys = (
        list(space.keys()) if isinstance(space, spaces.Dict) else None
        for space in (source.action_space, role.action_space)
    )
    if source_keys == ["continuous", "discrete"] and role_keys != source_keys:
        return spaces.Tuple(source.action_space.values())
    return None


def _remove_demo_keys(agent: tiercel.Agent, role: Role) -> tiercel.Agent:
    from tiercel.training.roles import Role

    space = _get_positional_space(agent, role)
    return agent.align(Role(role.name, agent.observation_space, space)) if space else agent


def _group_by_role(arguments: Sequence[Path] | None) -> dict[str | None, list[Path]]:
    """Return the paths for each role. Those without a role are under None."""
    groups: dict[str | None, list[Path]] = {}
    for argument in arguments or ():
        name, separator, path = str(argument).partition("=")
        if name and separator and not argument.exists():
            groups.setdefault(name, []).append(Path(path))
        else:
            groups.setdefault(None, []).append(argument)
    return groups
