"""Converts the runtime's syntax trees and values to lines of another language."""

import ast
import json
import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from tiercel.export.constant_groups import ConstantGroup
from tiercel.export.languages import Language
from tiercel.export.runtime_program import is_read_only

_COMMON_TOKENS = {"Add": "+", "Sub": "-", "Mult": "*", "Div": "/", "USub": "-", "Eq": "=="}
_COMMON_TOKENS |= {"Lt": "<", "LtE": "<=", "Gt": ">", "GtE": ">="}
_WRAPPED_LINE = re.compile(r"(.{1,96})(?: |$)")  # textwrap takes seconds for a large network.


class Emitter:
    """Each method returns lines without their outer indentation.

    Args:
        constant_fields: The fields that are emitted as constants, once for all NPC objects.
        action_type: The type that the annotation ActionEnum stands for.
    """

    def __init__(
        self, language: Language, constant_fields: Collection[str], action_type: str
    ) -> None:
        self._language, self._constant_fields = language, constant_fields
        self._action_type, self._tokens = action_type, _COMMON_TOKENS | dict(language.tokens)

    def emit_comment(self, text: str) -> str:
        """Escape all but printable ASCII and drop a trailing backslash, to keep it one line."""
        escaped = re.sub(r"[^ -~]", lambda match: f"<{ord(match[0]):x}>", text).rstrip("\\ ")
        return self._language.comment.format(escaped)

    def emit_group(self, group: ConstantGroup) -> list[str]:
        language = self._language
        first, member, last = (
            language.enumeration if group.is_enumeration else language.constant_group
        )
        members = (member.format(name=name, value=value) for name, value in group.members.items())
        return [first.format(name=group.name), *self._indent(members), last]

    def emit_constant(self, name: str, annotation: str, value: Any) -> list[str]:
        language = self._language
        template = language.constant_array if isinstance(value, list) else language.constant
        return self._emit_definition(template, language.format_constant(name), annotation, value)

    def emit_field(self, name: str, annotation: str, value: Any) -> list[str]:
        return self._emit_definition(self._language.field_declaration, name, annotation, value)

    def emit_method(self, node: ast.FunctionDef) -> list[str]:
        language, arguments = self._language, node.args.args[1:]
        defaults = [*[None] * (len(arguments) - len(node.args.defaults)), *node.args.defaults]
        header = language.method.format(
            modifier="" if node.name.startswith("_") else language.public_modifier,
            type=self._get_type(ast.unparse(node.returns) if node.returns else "None", "return"),
            name=self._get_method_name(node.name),
            parameters=", ".join(map(self._emit_parameter, arguments, defaults, strict=True)),
            suffix=language.const_suffix if is_read_only(node) else "",
        )
        if docstring := ast.get_docstring(node):
            comment = self.emit_comment(docstring.splitlines()[0])
            return [comment, *self._emit_block(header, node.body[1:])]
        return self._emit_block(header, node.body)

    def _emit_definition(self, template: str, name: str, annotation: str, value: Any) -> list[str]:
        language, is_array = self._language, isinstance(value, list)
        type_name = self._get_type(annotation, "field", len(value) if is_array else 0)
        if annotation == "list[str]":  # A string cannot be wrapped.
            items = "".join(f"\n{language.indent}{self._emit_literal(text)}," for text in value)
            literal = language.array.format(items + "\n")
            return template.format(type=type_name, name=name, value=literal).splitlines()
        if is_array and language.omits_trailing_zeros:
            value = value[: max((index + 1 for index, one in enumerate(value) if one), default=0)]
        line = template.format(type=type_name, name=name, value=self._emit_literal(value))
        first, *rest = _WRAPPED_LINE.findall(line)
        return [first, *self._indent(rest)]

    def _indent(self, lines: Iterable[str]) -> list[str]:
        return [self._language.indent + line for line in lines]

    def _get_method_name(self, name: str) -> str:
        if name.startswith("_"):
            return self._language.private_method.format(name[1:])
        return self._language.public_methods[name]

    def _get_type(self, annotation: str, context: str, size: int = 0) -> str:
        if not (types := self._language.types):
            return ""
        template = types.get(f"{context} {annotation}") or types[annotation]
        return template.format(size=size, action_type=self._action_type)

    def _emit_parameter(self, node: ast.arg, default: ast.expr | None) -> str:
        assert node.annotation
        language = self._language
        key = node.arg if node.arg in language.types else ast.unparse(node.annotation)
        suffix = language.default_value.format(self._emit_expression(default)) if default else ""
        return language.parameter.format(type=self._get_type(key, ""), name=node.arg) + suffix

    def _emit_literal(self, value: Any) -> str:
        if value is None:
            return self._tokens["None"]
        if isinstance(value, str):
            return self._emit_string(value)
        if isinstance(value, list):
            return self._language.array.format(", ".join(map(self._emit_literal, value)))
        if math.isinf(value):
            return ("-" if value < 0 else "") + self._tokens["inf"]
        return repr(value).lower()

    def _emit_string(self, text: str) -> str:
        """Return a literal of printable ASCII. In C++, a question mark could begin a trigraph."""
        data = text.encode(errors="replace")
        if not (escape := self._language.byte_escape):
            return json.dumps(data.decode())
        escaped = re.sub(rb'[^ -~]|["?\\]', lambda match: escape.format(*match[0]).encode(), data)
        return f'"{escaped.decode()}"'

    def _emit_block(
        self, header: str, body: Sequence[ast.stmt], else_body: Sequence[ast.stmt] = ()
    ) -> list[str]:
        statements = (line for node in body for line in self._emit_statement(node))
        lines = [header, *self._indent(statements)]
        if else_body:
            return lines + self._emit_block(self._language.else_header, else_body)
        return lines + self._language.block_end.splitlines()

    def _emit_statement(self, node: ast.stmt) -> list[str]:
        language, emit = self._language, self._emit_expression
        match node:
            case ast.If(test, body, else_body):
                return self._emit_block(language.if_header.format(emit(test)), body, else_body)
            case ast.While(test, body, []):
                return self._emit_block(language.while_header.format(emit(test)), body)
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), bounds), body, []) if (
                len(bounds) <= 2
            ):
                start, stop = ["0", *map(emit, bounds)][-2:]
                header = language.for_header.format(name=name, start=start, stop=stop)
                return self._emit_block(header, body)
            case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value):
                type_name = self._get_type(ast.unparse(annotation), "local")
                line = language.declaration.format(type=type_name, name=name, value=emit(value))
            case ast.Assign([target], value):
                line = f"{emit(target)} = {emit(value)}"
            case ast.AugAssign(target, operator, value):  # Lua has no compound assignment.
                line = f"{emit(target)} = {emit(ast.BinOp(target, operator, value))}"
            case ast.Return(result):
                line = f"return {emit(result)}" if result else "return"
            case ast.Raise(ast.Call(ast.Name("ValueError"), [message])):
                return language.raise_error.format(emit(message)).splitlines()
            case ast.Expr(value):
                line = emit(value)
            case _:
                raise NotImplementedError(ast.unparse(node))
        return [language.statement.format(line)]

    def _emit_expression(self, node: ast.expr) -> str:
        language, emit = self._language, self._emit_expression
        match node:
            case ast.Constant(value):
                return self._emit_literal(value)
            case ast.Name(name):
                return language.format_constant(name) if name.isupper() else name
            case ast.JoinedStr(parts):
                return language.concatenation.join(map(emit, parts))
            case ast.FormattedValue(value):
                return self._emit_call("str", [value])
            case ast.Attribute(ast.Name("self"), name) if name in self._constant_fields:
                return language.format_constant(name)
            case ast.Attribute(ast.Name("self"), name):
                return language.member.format(name)
            case ast.Subscript(array, index):
                return language.subscript.format(array=emit(array), index=emit(index))
            case ast.Call(ast.Attribute(ast.Name("self"), name), arguments):
                if name in language.functions:
                    return self._emit_call(name, arguments)
                return language.method_call.format(
                    name=self._get_method_name(name), arguments=", ".join(map(emit, arguments))
                )
            case ast.Call(ast.Name(name), arguments):
                return self._emit_call(name, arguments)
            case ast.UnaryOp(operator, operand):
                return self._tokens[type(operator).__name__] + self._emit_operand(operand, node)
            case ast.BinOp(left, operator, right):
                return self._emit_infix(node, operator, left, right)
            case ast.Compare(left, [operator], [right]):
                return self._emit_infix(node, operator, left, right)
            case ast.BoolOp(operator, operands):
                return self._emit_infix(node, operator, *operands)
        raise NotImplementedError(ast.unparse(node))

    def _emit_call(self, name: str, arguments: Sequence[ast.expr]) -> str:
        texts = map(self._emit_expression, arguments)
        return self._language.functions[name].format(*texts, action_type=self._action_type)

    def _emit_infix(self, node: ast.expr, operator: ast.AST, *operands: ast.expr) -> str:
        separator = f" {self._tokens[type(operator).__name__]} "
        return separator.join(self._emit_operand(operand, node) for operand in operands)

    def _emit_operand(self, node: ast.expr, parent: ast.expr) -> str:
        """Add parentheses, unless node binds more tightly than parent in every language."""
        precedence = (ast.BoolOp, ast.Compare, ast.BinOp, ast.UnaryOp)
        needs_parentheses = isinstance(node, precedence[: precedence.index(type(parent)) + 1])
        text = self._emit_expression(node)
        return f"({text})" if needs_parentheses else text
