"""Exceed each documented limit, with 3 GiB of memory. Fails unless each rejection is fast."""

import resource
import sys
import tempfile
import time
import zipfile
from contextlib import chdir
from functools import reduce
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple

import tiercel
from tiercel.experiments.sweep_plan import read_plan

MAX_SECONDS = 3
DECLARATIONS = "SENSES 2\nACTIONS 2\n"


def make_rules_case(text):
    return lambda: tiercel.compile_rules(text)


def make_agent_case(observation_space, action_space, **options):
    return lambda: tiercel.Agent(observation_space, action_space, **options)


def make_file_case(name, text, size=None, read=tiercel.read_recording):
    with Path(name).open("w") as file:
        file.write(text)
        file.truncate(size)
    return lambda: read(Path(name))


def make_compressed_array_case():
    with (
        zipfile.ZipFile("big.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("observations.npy", "w", force_zip64=True) as file,
    ):
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**28, 3)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(3 * 2**6):
            file.write(bytes(2**24))
    return lambda: tiercel.read_recording("big.npz")


def generate_cases():
    """Yield each case's name, and a function that should raise ValueError."""
    space, indices = Discrete(2), range(200_000)
    yield "rule text length", make_rules_case("#" * 2**26)
    yield "rule line length", make_rules_case(DECLARATIONS + "IF " * 10**7)
    yield "unclosed quotes", make_rules_case(DECLARATIONS + "IF " + '"\\' * 500_000)
    yield "number length", make_rules_case(DECLARATIONS + "IF " + "1" * 10**6 + "x")
    yield "declared features", make_rules_case("".join(f"SENSE s{n} FLAG\n" for n in indices))
    yield "bans", make_rules_case(DECLARATIONS + "NEVER 1\n" * 500_000)
    wide_rules = "SENSES 4096\nACTIONS 2\n" + "IF obs[0] > 0 THEN 1\n" * 10**5
    yield "rules times features", make_rules_case(wide_rules)
    yield "nested declaration", make_rules_case("SENSES " + '{"a":' * 100_000)
    yield "features", make_agent_case(Box(0, 1, (10**7,)), space)
    yield "actions", make_agent_case(space, Discrete(10**6))
    nested_space = reduce(lambda inner, _: Tuple([inner]), range(100), space)
    yield "nested space", make_agent_case(nested_space, space)
    yield "replay buffer capacity", make_agent_case(space, space, max_memory=10**12)
    yield "rule capacity", make_agent_case(space, space, max_rules=10**12)
    yield "recording size", make_file_case("big.csv", "a,action\n", 2**32)
    yield "JSON list", make_file_case("big.json", '[{"a": 1, "action": 0},', 2**29)
    yield "log line length", make_file_case("line.csv", "a,action\n" + "1" * 10**8)
    header = ",".join(f"s{n}" for n in indices[:9000])
    yield "columns", make_file_case("wide.csv", f"{header},action\n" + "0," * 9000 + "0")
    rows = "".join(f"x{n},0\n" for n in indices)
    yield "labels", make_file_case("labels.csv", "a,action\n" + rows)
    yield "nested log", make_file_case("deep.jsonl", '{"a":' * 100_000 + "1" + "}" * 100_000)
    yield "decompressed array size", make_compressed_array_case()
    plan = 'games = ["CartPole-v1"]\nsteps = 1\nseeds = 10_000_000_000'
    yield "sweep runs", make_file_case("plan.toml", plan, read=read_plan)


def is_rejected_in_time(name, run_case):
    start_time, message = time.perf_counter(), None
    try:
        run_case()
    except ValueError as error:
        message = str(error).partition("\n")[0][:100]
    seconds = time.perf_counter() - start_time
    print(f"| {name} | {seconds:.2f} s | {message or 'Accepted'} |", flush=True)
    return bool(message) and seconds < MAX_SECONDS


if __name__ == "__main__":
    tiercel.compile_rules(DECLARATIONS + "OTHERWISE 0")
    resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, 3 * 2**30))
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        results = [is_rejected_in_time(*case) for case in generate_cases()]
    sys.exit(not all(results))
