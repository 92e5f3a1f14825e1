"""The CPU time of a decision in the C++ export, and of a 64 by 64 network in onnxruntime.

Needs g++. Both take one observation at a time, on one thread, and alternate in one run.
"""

import subprocess
import tempfile
import time
from contextlib import chdir
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import tiercel
from tiercel.export import languages
from tiercel.export.transpiler import generate_source

FEATURE_COUNT, ACTION_COUNT, RULE_COUNT, CONDITION_COUNT = 20, 8, 32, 4
ROW_COUNT, REPEAT_COUNT = 20_000, 7  # Too many rows for the branch predictor to learn.
GENERATOR = np.random.default_rng(1000)

DRIVER = f"""
#include "npc.hpp"
#include <ctime>
static float rows[{ROW_COUNT}][{FEATURE_COUNT}];
int main() {{
    std::FILE* file = std::fopen("rows", "rb");
    if (std::fread(rows, sizeof rows, 1, file) != 1) return 1;
    TiercelNpc npc;
    long checksum = 0;
    const std::clock_t start = std::clock();
    for (int pass = 0; pass < 20; pass++)
        for (const auto& row : rows) checksum += npc.select_action(row);
    const double seconds = double(std::clock() - start) / CLOCKS_PER_SEC;
    std::printf("%g %ld", seconds / 20 / {ROW_COUNT}, checksum / 20);
}}
"""


def create_agent():
    """Each condition holds for 45% of the rows, so a decision tests 18 rules on average."""
    lines = [f"SENSES {FEATURE_COUNT}", f"ACTIONS {ACTION_COUNT}"]
    for index in range(RULE_COUNT - 1):
        features = GENERATOR.choice(FEATURE_COUNT, CONDITION_COUNT, replace=False)
        conditions = (f"obs[{one}] {GENERATOR.choice(['< 0.45', '> 0.55'])}" for one in features)
        lines.append(f"IF {' AND '.join(conditions)} THEN {index % ACTION_COUNT}")
    return tiercel.compile_rules("\n".join([*lines, "OTHERWISE 0"]))


def create_network_session():
    nodes, weights, value = [], [], "obs"
    for index, shape in enumerate(pairwise([FEATURE_COUNT, 64, 64, ACTION_COUNT])):
        for name, size in ((f"weights{index}", shape), (f"biases{index}", shape[1])):
            array = GENERATOR.normal(0, 0.1, size).astype(np.float32)
            weights.append(numpy_helper.from_array(array, name))
        inputs, value = [value, f"weights{index}", f"biases{index}"], f"sums{index}"
        nodes.append(helper.make_node("Gemm", inputs, [value]))
        if index < 2:
            nodes.append(helper.make_node("Relu", [value], [value := f"units{index}"]))
    inputs = [helper.make_tensor_value_info("obs", TensorProto.FLOAT, [1, FEATURE_COUNT])]
    outputs = [helper.make_tensor_value_info(value, TensorProto.FLOAT, [1, ACTION_COUNT])]
    graph = helper.make_graph(nodes, "network", inputs, outputs, weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 15)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def time_calls(function, arguments):
    start = time.process_time()
    for argument in arguments:
        function(argument)
    return (time.process_time() - start) / len(arguments)


def main():
    agent, session = create_agent(), create_network_session()
    rows = GENERATOR.random((ROW_COUNT, FEATURE_COUNT), np.float32)
    rows.tofile("rows")
    Path("npc.hpp").write_text(generate_source(agent, languages.CPP))
    Path("driver.cpp").write_text(DRIVER)
    subprocess.run(["g++", "-std=c++17", "-O2", "driver.cpp", "-o", "driver"], check=True)
    output_name, feeds = session.get_outputs()[0].name, [{"obs": row[None]} for row in rows]
    binding, scores = session.io_binding(), np.zeros((1, ACTION_COUNT), np.float32)
    binding.bind_cpu_input("obs", rows[:1])
    binding.bind_ortvalue_output(output_name, onnxruntime.OrtValue.ortvalue_from_numpy(scores))
    samples = []
    for _ in range(REPEAT_COUNT):
        seconds, checksum = subprocess.check_output(["./driver"]).split()
        assert int(checksum) == agent.act_batch(rows).sum()
        run_seconds = time_calls(lambda feed: session.run([output_name], feed), feeds)
        bound_seconds = time_calls(session.run_with_iobinding, [binding] * ROW_COUNT)
        samples.append((float(seconds), run_seconds, bound_seconds))
    medians = np.median(samples, axis=0)
    labels = f"C++, {len(agent)} rules", "onnxruntime, `run`", "onnxruntime, bound buffers"
    for label, median in zip(labels, medians, strict=True):
        print(f"| {label} | {1e6 * median:.3g} | {median / medians[0]:.0f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        main()
