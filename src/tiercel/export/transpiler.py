"""The runtime, with one agent's tables, as source code in another language."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import jinja2

from tiercel.agent import Agent
from tiercel.encoding.spaces import Column
from tiercel.export.constant_groups import ACTION_GROUP, list_constant_groups
from tiercel.export.emitter import Emitter
from tiercel.export.identifiers import check_class_name, split_namespace
from tiercel.export.languages import Language
from tiercel.export.numbering import format_numbering
from tiercel.export.runtime_program import specialize_runtime
from tiercel.export.tables import RuntimeTables
from tiercel.policy.network_policy import NetworkPolicy

DEFAULT_NAME = "TiercelNpc"

_LAYOUTS = jinja2.Environment(
    loader=jinja2.PackageLoader("tiercel.export", "layouts"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def generate_source(
    agent: Agent, language: Language, name: str = DEFAULT_NAME, namespace: str | None = None
) -> str:
    """Return one file with no dependencies.

    The game's names appear in comments and strings, escaped, and as sanitized identifiers.
    """
    tables, groups = RuntimeTables(agent), list_constant_groups(agent, language)
    branches = agent.actions.columns
    has_one_discrete_branch = len(branches) == 1 and branches[0].is_discrete
    omitted = {*language.functions, *(() if has_one_discrete_branch else ["select_action"])}
    program = specialize_runtime(tables, omitted)
    constants = {key: (type(value).__name__, value) for key, value in program.constants.items()}
    constants |= {key: (kind, getattr(tables, key)) for key, kind in program.tables.items()}
    check_class_name(
        name,
        {
            *language.reserved_names,
            *language.public_methods.values(),
            *map(language.format_constant, constants),
            *(group.name for group in groups),
        },
    )
    if namespace is not None and not language.has_namespaces:
        raise ValueError("A namespace applies only to C# and C++; this file is a module already.")
    emitter = Emitter(language, program.tables, ACTION_GROUP if branches[0].labels else "int")
    methods = {method.name: emitter.emit_method(method) for method in program.methods}
    description = _describe_agent(agent, tables.has_history, language.first_index)
    return _LAYOUTS.get_template(language.layout).render(
        name=name,
        namespace=[] if namespace is None else split_namespace(namespace, language.reserved_names),
        base_class=language.base_class,
        description="\n".join(map(emitter.emit_comment, description)),
        numbering=emitter.emit_comment(format_numbering(agent)),
        groups=_join_blocks(map(emitter.emit_group, groups)),
        constants=_join_lines(emitter.emit_constant(key, *constants[key]) for key in constants),
        fields=_join_lines(
            emitter.emit_field(key, kind, getattr(tables, key))
            for key, kind in program.fields.items()
        ),
        public_methods=_join_blocks(methods[key] for key in methods if key[0] != "_"),
        private_methods=_join_blocks(methods[key] for key in methods if key[0] == "_"),
    )


def _join_lines(blocks: Iterable[list[str]]) -> str:
    return "\n".join(chain.from_iterable(blocks))


def _join_blocks(blocks: Iterable[list[str]]) -> str:
    return "\n\n".join(map("\n".join, blocks))


def _describe_agent(agent: Agent, has_history: bool, first_index: int) -> Iterator[str]:
    yield "An NPC exported by Tiercel. To change it, edit its rules and export it again."
    if has_history:
        yield "It remembers earlier steps. Use one object for each NPC, and end every episode."
    yield "Features, in the order of obs:"
    yield from _describe_columns(agent.features.columns, first_index)
    yield "Action branches, in the order of the result. A mask has a flag for each of their values:"
    yield from _describe_columns(agent.actions.columns, first_index)
    if isinstance(policy := agent.get_policy(), NetworkPolicy):
        yield f"A network with layer sizes {policy.layer_sizes.tolist()} decides. Pins and bans:"
    else:
        yield "Rules. The first that matches decides:"
    yield from (f"  {rule.statement}" for rule in agent.rules())


def _describe_columns(columns: Sequence[Column], first_index: int) -> Iterator[str]:
    for index, column in enumerate(columns, first_index):
        labels = (f"{value} = {json.dumps(label)}" for value, label in enumerate(column.labels))
        remark = "(optional: NaN if it is missing) " if column.is_optional else ""
        yield f"  {index}: {json.dumps(column.name)} {remark}{', '.join(labels)}"
