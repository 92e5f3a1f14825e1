"""The runtime as syntax trees: its layers flattened, without the code that a policy never runs."""

import ast
import inspect
import sys
from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

from tiercel.export.runtime import Runtime

type _Flags = tuple[tuple[str, bool], ...]  # The name and the value of each ExportFlag.


class Program(NamedTuple):
    """tables and fields hold annotations by name. No method modifies a table."""

    constants: dict[str, int | float]
    tables: dict[str, str]
    fields: dict[str, str]
    methods: list[ast.FunctionDef]


def specialize_runtime(runtime: Runtime, omitted_methods: Collection[str]) -> Program:
    """Return the members that the public methods can reach, given runtime's ExportFlag fields."""
    flags = (
        (name, getattr(runtime, name))
        for name, annotation in _parse_runtime(()).fields.items()
        if annotation == "ExportFlag"
    )
    return _prune_runtime(tuple(flags), frozenset(omitted_methods))


@cache
def _prune_runtime(flags: _Flags, omitted_methods: frozenset[str]) -> Program:
    program = _parse_runtime(flags)
    candidates = [method for method in program.methods if method.name not in omitted_methods]
    names = {method.name for method in candidates if not method.name.startswith("_")}
    new_names = set(names)
    while new_names:
        new_names = _collect_references(one for one in candidates if one.name in new_names) - names
        names |= new_names
    methods = [method for method in candidates if method.name in names]
    modified = _collect_references(target for one in methods for target in _find_targets(one))
    fields = {name: kind for name, kind in program.fields.items() if name in names}
    return Program(
        {name: value for name, value in program.constants.items() if name in names},
        {name: kind for name, kind in fields.items() if name not in modified},
        {name: kind for name, kind in fields.items() if name in modified},
        methods,
    )


@cache
def is_read_only(method: ast.FunctionDef) -> bool:
    """Return whether method assigns only to local variables, and calls no other method."""
    calls = (node.func for node in ast.walk(method) if isinstance(node, ast.Call))
    return not (_find_targets(method) or any(isinstance(one, ast.Attribute) for one in calls))


def _find_targets(method: ast.FunctionDef) -> list[ast.expr]:
    """Return the fields that method assigns to, and the arrays whose elements it assigns to."""
    return [
        node.value if isinstance(node, ast.Subscript) else node
        for node in ast.walk(method)
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
    ]


@cache
def _parse_runtime(flags: _Flags) -> Program:
    """Collect every layer's members and module constants."""
    program = Program({}, {}, {}, [])
    for layer in Runtime.__mro__[:-1]:
        module_globals = vars(sys.modules[layer.__module__])
        [definition] = _FlagFolder(dict(flags)).visit(ast.parse(inspect.getsource(layer))).body
        program.fields.update(
            (ast.unparse(node.target), ast.unparse(node.annotation))
            for node in definition.body
            if isinstance(node, ast.AnnAssign)
        )
        program.methods.extend(
            node for node in definition.body if isinstance(node, ast.FunctionDef)
        )
        for name in filter(str.isupper, sorted(_collect_references([definition]))):
            if program.constants.setdefault(name, module_globals[name]) != module_globals[name]:
                raise NotImplementedError(f"Two layers define the constant {name} differently.")
    return program


def _collect_references(trees: Iterable[ast.AST]) -> set[str]:
    """Return the names of the members and constants that trees use."""
    names = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.Name) and node.id.isupper():
            names.add(node.id)
    return names


class _FlagFolder(ast.NodeTransformer):
    """Replaces each `if` on a flag with the branch that the flag's value selects."""

    def __init__(self, flags: dict[str, bool]) -> None:
        self._flags = flags

    def visit_If(self, node: ast.If) -> ast.If | list[ast.stmt]:
        self.generic_visit(node)
        if isinstance(node.test, ast.Attribute) and node.test.attr in self._flags:
            return node.body if self._flags[node.test.attr] else node.orelse
        return node
