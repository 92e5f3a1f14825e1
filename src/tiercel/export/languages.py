"""The syntax of each language that an NPC is exported to, as `str.format` templates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from tiercel.export.identifiers import to_pascal_case, to_upper_case

# The released names of the public methods, by the runtime's name for each. Games call them.
_METHOD_NAMES = {
    "act": ("act", "Act", "act"),
    "select_action": ("select_action", "SelectAction", "selectAction"),
    "get_rule_text": ("get_rule_text", "GetRuleText", "getRuleText"),
    "is_mistake": ("is_mistake", "IsMistake", "isMistake"),
    "reward": ("reward", "Reward", "reward"),
    "end_episode": ("end_episode", "EndEpisode", "endEpisode"),
    "imitate": ("imitate", "Imitate", "imitate"),
    "set_skill": ("set_skill", "SetSkill", "setSkill"),
    "skill": ("skill", "Skill", "skill"),
    "set_reaction_delay": ("set_reaction_delay", "SetReactionDelay", "setReactionDelay"),
    "hold_win_rate": ("hold_win_rate", "HoldWinRate", "holdWinRate"),
    "match_over": ("match_over", "MatchOver", "matchOver"),
    "set_seed": ("set_seed", "SetSeed", "setSeed"),
    "save_state": ("save_state", "SaveState", "saveState"),
    "load_state": ("load_state", "LoadState", "loadState"),
}
_SNAKE_CASE_METHODS, _PASCAL_CASE_METHODS, _CAMEL_CASE_METHODS = (
    dict(zip(_METHOD_NAMES, names, strict=True))
    for names in zip(*_METHOD_NAMES.values(), strict=True)
)


@dataclass(frozen=True, kw_only=True)
class Language:
    """Templates for one language. The defaults are those of the C family.

    Attributes:
        layout: The Jinja template of the file, in `layouts/`.
        base_class: For the layout.
        reserved_names: What the layout and the templates use, and so cannot name the class.
        first_index: The index of an array's first element.
        constant_group, enumeration: A first line, a line for each member, and a last line.
        reserved_members: What cannot be a member of those.
        byte_escape: Writes a byte of a string. If it is empty, strings are as in JSON.
        omits_trailing_zeros: Whether an array's initializer is padded with zeros.
        const_suffix: Marks a method that changes nothing.
        types: The type for each annotation, or for a parameter's name. A key may begin with
            "field", "local" or "return". Empty if types are dynamic.
        tokens: Operators by the name of their `ast` class, and the constants None and inf.
        functions: A template for each function that the runtime calls. `float` and `bool` must
            accept both numbers and Booleans, unless the language's types rule one out. A key that
            names a private method replaces that method.
    """

    layout: str
    base_class: str = ""
    has_namespaces: bool = False
    reserved_names: frozenset[str] = frozenset()
    first_index: int = 0
    comment: str = "// {}"
    indent: str
    constant_group: tuple[str, str, str]
    enumeration: tuple[str, str, str]
    format_member: Callable[[str], str] = to_pascal_case
    reserved_members: frozenset[str] = frozenset()
    format_constant: Callable[[str], str] = str.upper
    constant: str
    constant_array: str
    field_declaration: str
    array: str
    byte_escape: str = ""
    omits_trailing_zeros: bool = False
    method: str
    public_modifier: str = ""
    const_suffix: str = ""
    public_methods: Mapping[str, str]
    private_method: str = "_{}"
    parameter: str
    default_value: str = " = {}"
    block_end: str = "}"
    statement: str = "{};"
    declaration: str
    if_header: str = "if ({}) {{"
    else_header: str = "} else {"
    while_header: str = "while ({}) {{"
    for_header: str = "for (int {name} = {start}; {name} < {stop}; {name}++) {{"
    raise_error: str
    concatenation: str = " + "
    member: str
    method_call: str = "{name}({arguments})"
    subscript: str = "{array}[{index}]"
    types: Mapping[str, str] = field(default_factory=dict)
    tokens: Mapping[str, str]
    functions: Mapping[str, str]


_SYMBOL_OPERATORS = {"And": "&&", "Or": "||", "Not": "!", "NotEq": "!="}
_KEYWORD_OPERATORS = {"And": "and", "Or": "or", "Not": "not ", "NotEq": "!="}
_SCALAR_TYPES = {"None": "void", "bool": "bool", "int": "int", "float": "double"}

CSHARP = Language(
    layout="csharp.jinja",
    has_namespaces=True,
    reserved_names=frozenset({"ArgumentException", "Math", "System"}),
    indent="    ",
    constant_group=("public static class {name} {{", "public const int {name} = {value};", "}"),
    enumeration=("public enum {name} {{", "{name} = {value},", "}"),
    reserved_members=frozenset(
        {"Equals", "GetHashCode", "GetType", "MemberwiseClone", "ReferenceEquals", "ToString"}
    ),
    constant="const {type} {name} = {value};",
    constant_array="static readonly {type} {name} = {value};",
    field_declaration="{type} {name} = {value};",
    array="{{{}}}",
    method="{modifier}{type} {name}({parameters}) {{",
    public_modifier="public ",
    public_methods=_PASCAL_CASE_METHODS,
    parameter="{type} {name}",
    declaration="{type} {name} = {value}",
    raise_error="throw new ArgumentException({});",
    member="this.{}",
    types={
        **_SCALAR_TYPES,
        "str": "string",
        "list[int]": "int[]",
        "list[float]": "double[]",
        "list[str]": "string[]",
        # Engines keep features and actions in single precision, but a saved state needs double.
        "Sequence[float]": "float[]",
        "FeatureArray": "float[]",
        "numbers": "double[]",
        "Sequence[bool] | None": "bool[]",
        "ActionEnum": "{action_type}",
    },
    tokens={**_SYMBOL_OPERATORS, "None": "null", "inf": "double.PositiveInfinity"},
    functions={
        "len": "{0}.Length",
        "int": "(int)({0})",
        "float": "(double)({0})",
        "bool": "({0})",
        "str": "{0}",
        "abs": "Math.Abs({0})",
        "floor": "Math.Floor({0})",
        "sqrt": "Math.Sqrt({0})",
        "cast_feature": "(float)({0})",
        "cast_action": "({action_type})({0})",
        "is_missing": "float.IsNaN({0})",
        "count_flags": "({0} == null ? 0 : {0}.Length)",
        "has_wrong_length": "{0}.Length != {1}",
        "read_index": "{0}",
    },
)
CPP = Language(
    layout="cpp.jinja",
    has_namespaces=True,
    reserved_names=frozenset({"Container", "Element", "Span", "std"}),
    indent="    ",
    constant_group=("struct {name} {{ enum : int {{", "{name} = {value},", "}; };"),
    enumeration=("enum class {name} : int {{", "{name} = {value},", "};"),
    # Upper-case names collide with macros, such as MAX_INPUT of <limits.h>.
    format_constant=lambda name: "k" + to_pascal_case(name),
    constant="static constexpr {type} {name} = {value};",
    constant_array="static constexpr {type} {name} = {value};",
    field_declaration="{type} {name}_ = {value};",
    array="{{{}}}",
    byte_escape="\\{:03o}",
    omits_trailing_zeros=True,
    method="{type} {name}({parameters}){suffix} {{",
    const_suffix=" const",
    public_methods=_SNAKE_CASE_METHODS,
    parameter="{type} {name}",
    declaration="{type} {name} = {value}",
    raise_error="_fail({});",
    member="{}_",
    types={
        **_SCALAR_TYPES,
        "str": "const char*",
        "field list[int]": "std::array<int, {size}>",
        "field list[float]": "std::array<double, {size}>",
        "field list[str]": "std::array<const char*, {size}>",
        "field FeatureArray": "std::array<float, {size}>",
        "local list[float]": "auto&",
        "return list[float]": "const auto&",
        "list[int]": "Span<int>",
        "Sequence[float]": "Span<float>",
        "numbers": "Span<double>",
        "Sequence[bool] | None": "Span<bool>",
        "ActionEnum": "{action_type}",
    },
    tokens={**_SYMBOL_OPERATORS, "None": "{}", "inf": "HUGE_VAL"},
    functions={
        "len": "static_cast<int>({0}.size())",
        "int": "static_cast<int>({0})",
        "float": "static_cast<double>({0})",
        "bool": "{0}",
        "str": "std::to_string({0})",
        "abs": "std::abs({0})",
        "floor": "std::floor({0})",
        "sqrt": "std::sqrt({0})",
        "cast_feature": "static_cast<float>({0})",
        "cast_action": "static_cast<{action_type}>(static_cast<int>({0}))",
        "is_missing": "std::isnan({0})",
        "count_flags": "static_cast<int>({0}.size())",
        "has_wrong_length": "static_cast<int>({0}.size()) != {1}",
        "read_index": "{0}",
        # Compilers fuse multiplication and subtraction, which breaks the portable method.
        "_keep_24_bits": "static_cast<double>(static_cast<float>({0}))",
    },
)
_FROZEN_OBJECT = ("static {name} = Object.freeze({{", "{name}: {value},", "});")
JAVASCRIPT = Language(
    layout="javascript.jinja",
    reserved_names=frozenset(
        {"Boolean", "Infinity", "Math", "Number", "Object", "RangeError", "String"}
    ),
    indent="  ",
    constant_group=_FROZEN_OBJECT,
    enumeration=_FROZEN_OBJECT,
    constant="const {name} = {value};",
    constant_array="const {name} = {value};",
    field_declaration="#{name} = {value};",
    array="[{}]",
    method="{name}({parameters}) {{",
    public_methods=_CAMEL_CASE_METHODS,
    private_method="#{}",
    parameter="{name}",
    declaration="let {name} = {value}",
    for_header="for (let {name} = {start}; {name} < {stop}; {name}++) {{",
    raise_error="throw new RangeError({});",
    member="this.#{}",
    method_call="this.{name}({arguments})",
    tokens={**_SYMBOL_OPERATORS, "Eq": "===", "NotEq": "!==", "None": "null", "inf": "Infinity"},
    functions={
        "len": "{0}.length",
        "int": "Math.trunc({0})",
        "float": "Number({0})",
        "bool": "Boolean({0})",
        "str": "String({0})",
        "abs": "Math.abs({0})",
        "floor": "Math.floor({0})",
        "sqrt": "Math.sqrt({0})",
        "cast_feature": "{0}",
        "cast_action": "{0}",
        "is_missing": "Number.isNaN({0} ?? NaN)",
        "count_flags": "({0}?.length ?? 0)",
        "has_wrong_length": "{0}.length !== {1}",
        "read_index": "{0}",
        "_keep_24_bits": "Math.fround({0})",
    },
)
_GDSCRIPT_ENUM = ("enum {name} {{", "{name} = {value},", "}")
GDSCRIPT = Language(
    layout="gdscript.jinja",
    base_class="RefCounted",
    comment="# {}",
    indent="\t",
    constant_group=_GDSCRIPT_ENUM,
    enumeration=_GDSCRIPT_ENUM,
    format_member=to_upper_case,
    reserved_members=frozenset({"AABB", "INF", "NAN", "PI", "RID", "TAU"}),
    constant="const {name} = {value}",
    constant_array="const {name} = {value}",
    field_declaration="var _{name} = {value}",
    array="[{}]",
    method="func {name}({parameters}):",
    public_methods=_SNAKE_CASE_METHODS,
    parameter="{name}",
    block_end="",
    statement="{}",
    declaration="var {name} = {value}",
    if_header="if {}:",
    else_header="else:",
    while_header="while {}:",
    for_header="for {name} in range({start}, {stop}):",
    raise_error="push_error({})\nreturn null",
    member="_{}",
    tokens={**_KEYWORD_OPERATORS, "None": "null", "inf": "INF"},
    functions={
        "len": "{0}.size()",
        "int": "int({0})",
        "float": "float({0})",
        "bool": "bool({0})",
        "str": "str({0})",
        "abs": "abs({0})",
        "floor": "floor({0})",
        "sqrt": "sqrt({0})",
        "cast_feature": "{0}",
        "cast_action": "int({0})",
        "is_missing": "({0} == null or is_nan(float({0})))",
        "count_flags": "(0 if {0} == null else {0}.size())",
        "has_wrong_length": "{0}.size() != {1}",
        "read_index": "{0}",
    },
)
GDSCRIPT_3 = replace(GDSCRIPT, base_class="Reference")
_LUA_TABLE = ("Npc.{name} = {{", "{name} = {value},", "}")
LUA = Language(
    layout="lua.jinja",
    first_index=1,
    comment="-- {}",
    indent="  ",
    constant_group=_LUA_TABLE,
    enumeration=_LUA_TABLE,
    constant="local {name} = {value}",
    constant_array="local {name} = {value}",
    field_declaration="self._{name} = {value}",
    array="{{{}}}",
    byte_escape="\\{:03d}",
    method="function Npc:{name}({parameters})",
    public_methods=_SNAKE_CASE_METHODS,
    parameter="{name}",
    default_value="",
    block_end="end",
    statement="{}",
    declaration="local {name} = {value}",
    if_header="if {} then",
    else_header="else",
    while_header="while {} do",
    for_header="for {name} = {start}, {stop} - 1 do",
    raise_error="error({}, 2)",
    concatenation=" .. ",
    member="self._{}",
    method_call="self:{name}({arguments})",
    subscript="{array}[{index} + 1]",
    tokens={**_KEYWORD_OPERATORS, "NotEq": "~=", "None": "nil", "inf": "math.huge"},
    functions={
        "len": "#{0}",
        "int": "math.floor({0})",
        "float": "(BOOLEAN_VALUES[{0}] or {0})",
        "bool": "(({0} or 0) ~= 0)",  # 0 is true in Lua.
        "str": "tostring({0})",
        "abs": "math.abs({0})",
        "floor": "math.floor({0})",
        "sqrt": "math.sqrt({0})",
        "cast_feature": "{0}",
        "cast_action": "math.floor({0})",
        "is_missing": "({0} == nil or {0} ~= {0})",
        "count_flags": "({0} and #{0} or 0)",
        "has_wrong_length": "{0}[{1} + 1] ~= nil or ({2} > 0 and {0}[{2}] == nil)",
        "read_index": "({0} or 1) - 1",
    },
)
