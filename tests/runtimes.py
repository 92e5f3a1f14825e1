"""Drivers that replay a list of method calls on an exported NPC in its real runtime.

A call is a method's name and its arguments, each a number, a Boolean or a list of them. In
calls.txt it is one line, with `|` between the arguments. Drivers print each result after `>`, and a
text as its UTF-8 bytes.
"""

import hashlib
import os
import subprocess
from typing import NamedTuple

import numpy as np
import pytest

import tiercel
from tiercel.export import languages
from tiercel.export.onnx_graph import build_onnx_model
from tiercel.export.transpiler import generate_source

CSHARP_DRIVER = """
using System; using System.IO; using System.Linq; using System.Text;
class Driver {
    static double Parse(string token) {
        if (token == "nan" || token == "none") return double.NaN;
        if (token.EndsWith("inf")) return (token == "inf" ? 1 : -1) * double.PositiveInfinity;
        return token == "true" ? 1 : token == "false" ? 0 : double.Parse(token);
    }
    static float[] ToFloats(double[] values) { return values.Select(x => (float)x).ToArray(); }
    static void Print(params double[] values) {
        Console.WriteLine("> " + string.Join(" ", values.Select(x => x.ToString("R"))));
    }
    static void Main() {
        var npc = new TiercelNpc();
        foreach (var line in File.ReadLines("calls.txt")) {
            var parts = line.Split('|');
            var args = parts.Skip(1).Select(
                part => part.Split(' ').Where(token => token != "").Select(Parse).ToArray()
            ).ToArray();
            switch (parts[0]) {
                case "act":
                    if (args.Length == 1) Print(npc.Act(ToFloats(args[0])));
                    else Print(npc.Act(ToFloats(args[0]), args[1].Select(x => x > 0).ToArray()));
                    break;
                case "get_rule_text":
                    var text = npc.GetRuleText((int)args[0][0]);
                    Print(Encoding.UTF8.GetBytes(text).Select(x => (double)x).ToArray());
                    break;
                case "is_mistake": Print(npc.IsMistake((int)args[0][0]) ? 1 : 0); break;
                case "set_reaction_delay": npc.SetReactionDelay((int)args[0][0]); break;
                case "reward": npc.Reward(args[0][0]); break;
                case "end_episode": npc.EndEpisode(); break;
                case "imitate": npc.Imitate(ToFloats(args[0]), ToFloats(args[1])); break;
                case "set_skill": npc.SetSkill(args[0][0]); break;
                case "skill": Print(npc.Skill()); break;
                case "hold_win_rate": npc.HoldWinRate(args[0][0]); break;
                case "match_over": npc.MatchOver(args[0][0]); break;
                case "set_seed": npc.SetSeed((int)args[0][0]); break;
                case "save_state": Print(npc.SaveState()); break;
                case "load_state": Print(npc.LoadState(args[0]) ? 1 : 0); break;
                default: throw new ArgumentException(parts[0]);
            }
        }
    }
}
"""
CPP_DRIVER = r"""
#include "npc.hpp"

template <typename Values> void print(const Values& values) {
    std::printf(">");
    for (double value : values) std::printf(" %.17g", value);
    std::printf("\n");
}
void print(double value) { std::printf("> %.17g\n", value); }

constexpr int capacity = 1 << 16;
static TiercelNpc npc;
static double numbers[2][capacity];
static float floats[2][capacity];
static bool flags[capacity];
static char line[32 * capacity];

int main() {
    std::FILE* file = std::fopen("calls.txt", "r");
    while (std::fgets(line, sizeof line, file)) {
        std::size_t sizes[2] = {0, 0};
        char* rest = line;
        const char* name = strsep(&rest, "|\n");
        for (int part = 0; part < 2 && rest; part++) {
            char* token = std::strtok(strsep(&rest, "|"), " \n");
            for (std::size_t& size = sizes[part]; token; size++) {
                double value = !std::strcmp(token, "none") ? NAN : std::atof(token);
                numbers[part][size] = *token == 't' ? 1 : value;
                floats[part][size] = static_cast<float>(numbers[part][size]);
                flags[size] = numbers[part][size] > 0;
                token = std::strtok(nullptr, " \n");
            }
        }
        auto is = [name](const char* other) { return !std::strcmp(name, other); };
        TiercelNpc::Span<float> obs(floats[0], sizes[0]);
        double number = numbers[0][0];
        if (is("act")) print(npc.act(obs, TiercelNpc::Span<bool>(flags, sizes[1])));
        else if (is("get_rule_text")) {
            std::printf(">");
            for (const char* text = npc.get_rule_text(int(number)); *text; text++)
                std::printf(" %d", static_cast<unsigned char>(*text));
            std::printf("\n");
        }
        else if (is("is_mistake")) print(double(npc.is_mistake(int(number))));
        else if (is("set_reaction_delay")) npc.set_reaction_delay(int(number));
        else if (is("reward")) npc.reward(number);
        else if (is("end_episode")) npc.end_episode();
        else if (is("imitate")) npc.imitate(obs, {floats[1], sizes[1]});
        else if (is("set_skill")) npc.set_skill(number);
        else if (is("skill")) print(npc.skill());
        else if (is("hold_win_rate")) npc.hold_win_rate(number);
        else if (is("match_over")) npc.match_over(number);
        else if (is("set_seed")) npc.set_seed(int(number));
        else if (is("save_state")) print(npc.save_state());
        else if (is("load_state")) print(double(npc.load_state({numbers[0], sizes[0]})));
        else return 1;
    }
}
"""
JAVASCRIPT_DRIVER = r"""
import { readFileSync } from "node:fs";
import Npc from "./npc.mjs";

const npc = new Npc();
const literals = { true: true, false: false, inf: Infinity, "-inf": -Infinity, none: null };
const parse = (token) => (token in literals ? literals[token] : Number(token));
const lines = [];
for (const line of readFileSync("calls.txt", "utf8").split("\n")) {
  const [name, ...parts] = line.split("|");
  const lists = parts.map((part) => part.split(" ").filter(Boolean).map(parse));
  const args = ["act", "imitate", "load_state"].includes(name) ? lists : lists.flat();
  let result = npc[name.replace(/_(.)/g, (_, letter) => letter.toUpperCase())](...args);
  if (typeof result === "string") result = [...Buffer.from(result)];
  if (result !== undefined) lines.push("> " + [result].flat().map(Number).join(" "));
}
console.log(lines.join("\n"));
"""
LUA_DRIVER = """
local npc = require("npc").new()
local literals = {["true"] = true, ["false"] = false, inf = math.huge, ["-inf"] = -math.huge}
literals.nan = 0 / 0
local takes_lists = {act = true, imitate = true, load_state = true}
for line in io.lines("calls.txt") do
  local name, args = line:match("^[^|]+"), {}
  for part in line:gmatch("|([^|]*)") do
    local values, count = {}, 0
    for token in part:gmatch("%S+") do
      count = count + 1
      values[count] = tonumber(token) or literals[token]
    end
    if takes_lists[name] then args[#args + 1] = values else args[#args + 1] = values[1] end
  end
  if name == "get_rule_text" or name == "is_mistake" then args[1] = args[1] + 1 end
  local result = npc[name](npc, args[1], args[2])
  if type(result) == "string" then result = {result:byte(1, -1)} end
  if type(result) == "boolean" then result = result and 1 or 0 end
  if type(result) == "number" then result = {result} end
  if result then print("> " .. table.concat(result, " ")) end
end
"""
GDSCRIPT_DRIVER = """extends SceneTree
const LITERALS = {"true": true, "false": false, "inf": INF, "-inf": -INF, "nan": NAN, "none": null}
func parse(token):
	if token in LITERALS:
		return LITERALS[token]
	return int(token) if token.is_valid_integer() else float(token)
func _init():
	var npc = load("res://npc.gd").new()
	var file = File.new()
	file.open("res://calls.txt", File.READ)
	for line in file.get_as_text().split("\\n", false):
		var parts = line.split("|")
		var args = []
		for index in range(1, parts.size()):
			var values = []
			for token in parts[index].split(" ", false):
				values.append(parse(token))
			args.append(values if parts[0] in ["act", "imitate", "load_state"] else values[0])
		var result = npc.callv(parts[0], args)
		if result is String:
			result = Array(result.to_utf8())
		if result != null:
			result = result if result is Array else [float(result)]
			print("> ", PoolStringArray(result).join(" "))
	quit()
"""
CPP_COMPILER = "g++ -std=c++17 -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror"
# Precompiling the standard headers saves most of the time of each build.
CPP_HEADERS = "array cmath cstddef cstdio cstdlib cstring initializer_list stdexcept string"


class Runtime(NamedTuple):
    language: languages.Language
    npc_file: str
    driver_file: str
    driver: str
    run_command: str
    build_command: str = ""


RUNTIMES = {
    "csharp": Runtime(
        languages.CSHARP,
        "npc.cs",
        "driver.cs",
        CSHARP_DRIVER,
        "mono driver.exe",
        "mcs -warnaserror -optimize driver.cs npc.cs",
    ),
    "cpp": Runtime(
        languages.CPP,
        "npc.hpp",
        "driver.cpp",
        CPP_DRIVER,
        "env ./driver",
        f"{CPP_COMPILER} -include ../standard/headers.hpp driver.cpp -o driver",
    ),
    "javascript": Runtime(
        languages.JAVASCRIPT, "npc.mjs", "driver.mjs", JAVASCRIPT_DRIVER, "node driver.mjs"
    ),
    "lua": Runtime(languages.LUA, "npc.lua", "driver.lua", LUA_DRIVER, "lua5.4 driver.lua"),
    "luajit": Runtime(languages.LUA, "npc.lua", "driver.lua", LUA_DRIVER, "luajit driver.lua"),
    "gdscript": Runtime(
        languages.GDSCRIPT_3,
        "npc.gd",
        "driver.gd",
        GDSCRIPT_DRIVER,
        "godot3-server --script driver.gd",
    ),
}


def execute(find_program, directory, *commands, includes_errors=False):
    """Run commands in turn, and return the output of the last."""
    for name, *arguments in map(str.split, commands):
        process = subprocess.run(
            [find_program(name), *arguments],
            cwd=directory,
            env=os.environ | {"HOME": str(directory)},
            capture_output=True,
            text=True,
            timeout=120,
        )
        output = process.stdout[-500:] + process.stderr[:2000]
        assert not process.returncode and "SCRIPT ERROR" not in process.stderr, output
    return process.stdout + process.stderr * includes_errors


def build_project(runtime, source, driver, find_program, directory):
    """Return a directory beside directory, with a built program. Tests of one source share it."""
    _, npc_file, driver_file, _, _, build_command = RUNTIMES[runtime]
    project = directory.parent / hashlib.sha256((source + driver).encode()).hexdigest()
    if (project / "is_built").exists():
        return project
    if runtime == "cpp" and not (standard := directory.parent / "standard").exists():
        standard.mkdir()
        includes = (f"#include <{name}>\n" for name in CPP_HEADERS.split())
        (standard / "headers.hpp").write_text("".join(includes))
        execute(find_program, standard, f"{CPP_COMPILER} headers.hpp")
    project.mkdir(exist_ok=True)
    files = {npc_file: source, driver_file: driver, "project.godot": "config_version=4"}
    for name, text in files.items():
        (project / name).write_text(text)
    if build_command:
        execute(find_program, project, build_command)
    (project / "is_built").touch()
    return project


def format_calls(calls):
    lines = ("|".join([name, *map(repr, arguments)]) for name, *arguments in calls)
    return "\n".join(lines).lower().translate(str.maketrans("", "", "[],"))


def replay_calls(runtime, agent, calls, find_program, directory):
    """Return the result of each call that has one, as a list of floats."""
    if runtime == "python":
        npc = tiercel.Shipped(agent)
        results = (getattr(npc, name)(*arguments) for name, *arguments in calls)
        results = (list(one.encode()) if isinstance(one, str) else one for one in results)
        return [np.array(one, float).ravel().tolist() for one in results if one is not None]
    source = generate_source(agent, RUNTIMES[runtime].language)
    project = build_project(runtime, source, RUNTIMES[runtime].driver, find_program, directory)
    (project / "calls.txt").write_text(format_calls(calls))
    lines = execute(find_program, project, RUNTIMES[runtime].run_command).splitlines()
    return [list(map(float, line.split()[1:])) for line in lines if line.startswith(">")]


def compute_actions(runtime, agent, states, masks, find_program, directory):
    """Return (rows, branches) of actions. The dtypes of states and masks reach the runtime."""
    inputs = {"obs": np.asarray(states)} | ({} if masks is None else {"mask": np.asarray(masks)})
    if runtime == "onnx":
        model = build_onnx_model(agent, needs_mask=masks is not None)
        session = pytest.importorskip("onnxruntime").InferenceSession(model)
        inputs = {name: array.astype(np.float32) for name, array in inputs.items()}
        return session.run(["action"], inputs)[0].reshape(len(states), -1)
    rows = zip(*(array.tolist() for array in inputs.values()), strict=True)
    calls = [("act", *row) for row in rows]
    return np.array(replay_calls(runtime, agent, calls, find_program, directory))
