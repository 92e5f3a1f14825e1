"""`tiercel export`."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import tiercel
from tiercel.cli import options
from tiercel.cli.console import print_notice
from tiercel.output_files import OutputFile

_ENGINE_TARGETS = ("onnx-unity", "onnx-godot")  # The engine's scene declares their numbers.
_MAX_LISTED_CHANGES = 8

_Target = Annotated[
    Literal["csharp", "cpp", "gdscript", "javascript", "lua", "onnx", "onnx-unity", "onnx-godot"],
    Option("--to", help="The format."),
]
_ClassName = Annotated[str, Option("--name", help="The class name, in C#, C++ and JavaScript.")]
_Namespace = Annotated[
    str | None, Option("--namespace", help="For C# and C++, as in Game.AI or game::ai.")
]
_HasMaskInput = Annotated[bool, Option("--mask", help="For onnx and onnx-godot: add a mask input.")]
_Sensors = Annotated[
    list[str] | None,
    Option("--sensor", help="For onnx-unity: a shape, as in 21 or 10x3. Repeat it in name order."),
]
_ObservationKey = Annotated[
    str | None, Option("--obs-key", help="For onnx-godot: the only key of get_obs, if not obs.")
]
_NumbersFrom = Annotated[
    Path | None,
    Option("--numbers-from", help="An earlier export or agent, whose numbers and order to keep."),
]
_Renumber = Annotated[
    bool, Option("--renumber", help="Use the agent's own numbers, not those of the replaced file.")
]


def export(
    path: options.AgentFile,
    target: _Target,
    output: Annotated[Path, Option("--out", help="The file to write.")],
    class_name: _ClassName = "TiercelNpc",
    namespace: _Namespace = None,
    godot_version: Annotated[int, Option("--godot", min=3, max=4, help="For GDScript.")] = 4,
    has_mask_input: _HasMaskInput = False,
    sensors: _Sensors = None,
    observation_key: _ObservationKey = None,
    numbers_path: _NumbersFrom = None,
    renumber: _Renumber = False,
    force: options.Force = False,
) -> None:
    """Write an NPC that runs without Python."""
    from tiercel.export import languages, onnx_engines
    from tiercel.export.onnx_graph import build_onnx_model
    from tiercel.export.transpiler import generate_source

    for flag, value, targets in (
        ("--namespace", namespace, ("csharp", "cpp")),
        ("--sensor", sensors, ("onnx-unity",)),
        ("--obs-key", observation_key, ("onnx-godot",)),
    ):
        if value is not None and target not in targets:
            raise ValueError(f"{flag} applies only to --to {' and '.join(targets)}.")
    if numbers_path and renumber:
        raise ValueError("--numbers-from and --renumber contradict each other. Remove one.")
    agent = tiercel.load(path)
    output_file = OutputFile(output, force, [path])
    keeps_numbers = not (renumber or target in _ENGINE_TARGETS)
    agent, notices = _choose_numbers(agent, output, numbers_path, keeps_numbers)
    branch_names = ", ".join(column.name for column in agent.actions.columns)
    if target == "onnx":
        content = build_onnx_model(agent, has_mask_input)
    elif target == "onnx-unity":
        shapes = list(map(_parse_shape, sensors or ())) or onnx_engines.list_sensor_shapes(agent)
        content = onnx_engines.build_unity_model(agent, shapes)
        notices.append(
            f"Its sensors, in name order: {', '.join(str(list(shape)) for shape in shapes)}. "
            "If the scene has others, give each with --sensor."
        )
    elif target == "onnx-godot":
        sizes = onnx_engines.list_godot_inputs(agent, observation_key)
        content = onnx_engines.build_godot_model(agent, sizes, has_mask_input)
        notices.append(
            f"get_obs must return {', '.join(f'{key} [{sizes[key]}]' for key in sizes)}, and "
            f"get_action_space must have this order: {branch_names}."
        )
    else:
        language = {
            "csharp": languages.CSHARP,
            "cpp": languages.CPP,
            "gdscript": languages.GDSCRIPT if godot_version == 4 else languages.GDSCRIPT_3,
            "javascript": languages.JAVASCRIPT,
            "lua": languages.LUA,
        }[target]
        content = generate_source(agent, language, class_name, namespace).encode()
    output_file.write(content)
    print(
        f"Wrote {'a network' if agent.has_network_policy else f'{len(agent)} rules'} to {output}."
    )
    for notice in notices:
        print_notice(notice)


def _choose_numbers(
    agent: tiercel.Agent, output: Path, numbers_path: Path | None, keeps_numbers: bool
) -> tuple[tiercel.Agent, list[str]]:
    """Return the agent to export, and notices of the numbers that were kept or have changed."""
    from tiercel.export.numbering import (
        apply_numbering,
        list_changes,
        load_numbering,
        read_numbering,
    )

    if numbers_path:
        numbering = load_numbering(numbers_path)
    elif output.exists() and (recorded := read_numbering(output)):
        numbering = recorded
    else:
        return agent, []
    source, notices = numbers_path or output, []
    if numbers_path or (keeps_numbers and numbering.is_arbitrary):
        own_columns = agent.features.columns, agent.actions.columns
        agent = apply_numbering(agent, numbering)
        if (agent.features.columns, agent.actions.columns) != own_columns:
            notices.append(
                f"It has the numbers and the order of {source}, which differ from the agent's "
                "own. --renumber gives those."
            )
    if changes := list_changes(agent, numbering):
        listed = ", ".join(changes[:_MAX_LISTED_CHANGES])
        notices.append(
            f"Compared with the earlier {source}, these have changed: {listed}"
            f"{', and more' if len(changes) > _MAX_LISTED_CHANGES else ''}. "
            "Update any code that uses numbers in place of the export's constants."
        )
    return agent, notices


def _parse_shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9][0-9]{0,8}(x[1-9][0-9]{0,8})?", text):
        raise ValueError(f"--sensor is {text!r}; expected a size such as 21, or two as in 10x3.")
    return tuple(map(int, text.split("x")))
