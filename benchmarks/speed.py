"""Time the public calls and commands against other libraries.

Name sections to run only those: deciding, observing, fitting, reviewing, history, networks, teams,
commands, workflow, csharp, art, lifetime.
Needs: pip install stable-baselines3, and Mono for the section `csharp`.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import psutil
import torch
from gymnasium.spaces import Box, Discrete
from sklearn.tree import DecisionTreeClassifier
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger

import tiercel
from tiercel.art.kernels import compute_bound_violations
from tiercel.export import languages
from tiercel.export.onnx_graph import build_onnx_model
from tiercel.export.transpiler import generate_source
from tiercel.jit import kernel
from tiercel.policy.box_rule import BoxRule

FEATURE_COUNT, ACTION_COUNT = 20, 8
REVIEW_FEATURE_COUNT = 30
EXAMPLES_DIRECTORY = Path(__file__).resolve().parents[1] / "examples"
GENERATOR = np.random.default_rng(1000)
CLUSTER_CENTERS = GENERATOR.random((200, FEATURE_COUNT))


class StubEnv(gymnasium.Env):
    observation_space, action_space = Box(-1, 2, (FEATURE_COUNT,)), Discrete(ACTION_COUNT)


def sample_states(count):
    centers = CLUSTER_CENTERS[GENERATOR.integers(len(CLUSTER_CENTERS), size=count)]
    return np.float32(centers + GENERATOR.normal(0, 0.03, centers.shape))


def create_agent(rule_count):
    """Return an agent whose rules bound every feature on both sides, which is the worst case."""
    radii = np.full((rule_count, 1), 0.06, np.float32)
    radii[-1] = np.inf
    centers, actions = sample_states(rule_count), GENERATOR.integers(ACTION_COUNT, size=rule_count)
    rules = [
        BoxRule(center - radius, center + radius, 0, action, 0, 0)
        for center, radius, action in zip(centers, radii, actions, strict=True)
    ]
    agent = tiercel.Agent(StubEnv.observation_space, StubEnv.action_space)
    agent.set_rules(rules, [])
    return agent


def time_calls(function, inputs):
    """Return the microseconds that function takes on each input, after one warm-up call."""
    function(inputs[0])
    seconds = []
    for argument in inputs:
        start_time = time.perf_counter()
        function(argument)
        seconds.append(time.perf_counter() - start_time)
    return 1e6 * np.array(seconds)


def print_latency(label, latencies):
    median, p99, maximum = np.percentile(latencies, [50, 99, 100])
    print(f"| {label} | {median:,.3f} | {p99:,.3f} | {maximum:,.1f} |", flush=True)


def create_onnx_predictor(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    run = onnxruntime.InferenceSession(model, options).run
    return lambda state: run(None, {"obs": state[None]})


def create_mlp_predictor():
    network = DQN("MlpPolicy", StubEnv()).q_net.q_net  # Two hidden layers of 64 units.
    example_input = torch.zeros(1, FEATURE_COUNT)
    torch.onnx.export(network, example_input, "mlp", input_names=["obs"], dynamo=False)
    return create_onnx_predictor("mlp")


@kernel
def scan_rules(rows, weights, out):
    for row in rows:
        compute_bound_violations(row, weights, 0, row.size, out.size, out)


def benchmark_inference():
    """Microseconds per decision: median, 99th percentile, maximum."""
    states, agent, dqn = sample_states(10_000), create_agent(1000), DQN("MlpPolicy", StubEnv())
    tree = DecisionTreeClassifier().fit(states, GENERATOR.integers(ACTION_COUNT, size=len(states)))
    mask, exported_policy = np.ones(ACTION_COUNT, bool), tiercel.Shipped(agent)
    for label, function in {
        "act, 1,000 rules": agent.act,
        "act with a mask": lambda state: agent.act(state, mask),
        "predict": agent.predict,
        "act, 10 rules": create_agent(10).act,
        "act, 10,000 rules": create_agent(10_000).act,
        "act, 100,000 rules": create_agent(100_000).act,
        "DQN predict": lambda state: dqn.predict(state, deterministic=True),
        "onnxruntime, 64x64 MLP": create_mlp_predictor(),
        "scikit-learn tree": lambda state: tree.predict(state[None]),
    }.items():
        print_latency(label, time_calls(function, states))
    onnx_predictor = create_onnx_predictor(build_onnx_model(agent))
    print_latency("exported ONNX", time_calls(onnx_predictor, states[:500]))
    print_latency("Shipped.play", time_calls(exported_policy.play, states[:200]))
    print_latency("explain", time_calls(agent.explain, states[:50]))

    batches, table = [states] * 50, agent.get_rule_list().table
    print_latency("act_batch, per row", time_calls(agent.act_batch, batches) / len(states))
    masks = np.tile(mask, (len(states), 1))
    latencies = time_calls(lambda rows: agent.act_batch(rows, masks), batches)
    print_latency("act_batch with masks, per row", latencies / len(states))
    with ThreadPoolExecutor(2) as pool:
        split_batches = [np.split(states, 2)] * 50
        latencies = time_calls(lambda parts: list(pool.map(agent.act_batch, parts)), split_batches)
    print_latency("act_batch on two threads, per row", latencies / len(states))
    weights, out = np.hstack([table.lower, -table.upper]).T.copy(), np.zeros(1000, np.float32)
    latencies = time_calls(
        lambda rows: scan_rules(rows, weights, out), [np.c_[states, -states]] * 20
    )
    print_latency("linear scan, per row", latencies / len(states))


def benchmark_updates():
    """Microseconds of learning per step of Acrobot: median, 99th percentile, maximum."""
    env = gymnasium.make("Acrobot-v1")
    spaces = env.observation_space, env.action_space
    tiercel.Agent(*spaces).learn(env, 3000)
    dqn = DQN("MlpPolicy", env)
    dqn.set_logger(Logger(None, []))

    def update_dqn(obs, action, reward, next_obs, terminated, truncated):
        dqn.replay_buffer.add(obs, next_obs, np.array([action]), reward, terminated, [{}])
        if dqn.replay_buffer.pos % dqn.train_freq.frequency == 0:
            dqn.train(1, dqn.batch_size)

    agent, transitions, latencies = tiercel.Agent(*spaces), [], []
    obs, _ = env.reset(seed=1000)
    for _ in range(30_000):
        action = agent.act(obs, explore=True)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        transitions.append((obs, action, reward, next_obs, terminated, truncated))
        start_time = time.perf_counter()
        agent.observe(*transitions[-1])
        latencies.append(1e6 * (time.perf_counter() - start_time))
        obs = env.reset()[0] if terminated or truncated else next_obs
    print_latency("observe", latencies)
    print(f"Steps over a millisecond: {np.sum(np.array(latencies) > 1000)} of {len(latencies)}")
    td_falcon = tiercel.Agent(*spaces, strategy="rl")
    latencies = time_calls(lambda transition: td_falcon.observe(*transition), transitions)
    print_latency("observe, strategy rl", latencies)
    print_latency("DQN", time_calls(lambda transition: update_dqn(*transition), transitions))


def generate_dataset(row_count):
    states = GENERATOR.random((row_count, FEATURE_COUNT), np.float32).round(3)
    return states, 4 * (states[:, 0] > states[:, 1]) + (4 * states[:, 2]).astype(int).clip(0, 3)


def benchmark_imitation_and_files():
    """Microseconds per call: median, 99th percentile, maximum."""

    def fit_agent(dataset):
        tiercel.Agent(StubEnv.observation_space, StubEnv.action_space).imitate(*dataset)

    def fit_tree(dataset):
        DecisionTreeClassifier().fit(*dataset)

    for row_count in (1000, 10_000, 100_000):
        datasets = [generate_dataset(row_count)] * 3
        print_latency(f"imitate, {row_count:,} rows", time_calls(fit_agent, datasets))
        print_latency("scikit-learn tree", time_calls(fit_tree, datasets))
    for rule_count in (100, 1000):
        agent = create_agent(rule_count)
        print_latency(f"save, {rule_count:,} rules", time_calls(agent.save, ["npc"] * 9))
        print_latency("load", time_calls(tiercel.load, ["npc"] * 9))
        print_latency("rules_text", time_calls(tiercel.Agent.rules_text, [agent] * 3))
        print_latency("compile_rules", time_calls(tiercel.compile_rules, [agent.rules_text()] * 3))


def generate_rule_lines(rule_count, sum_fraction):
    """Return declarations and random rules of two to four conditions, of which one may be a sum."""
    lines = [f"SENSE f{index} FROM 0 TO 1" for index in range(REVIEW_FEATURE_COUNT)]
    lines.append(f"ACTIONS {ACTION_COUNT}")
    for _ in range(rule_count - 1):
        features = GENERATOR.permutation(REVIEW_FEATURE_COUNT)
        conditions = [
            f"f{feature} {GENERATOR.choice(['<', '>'])} {GENERATOR.uniform(0.2, 0.8):.2f}"
            for feature in features[: GENERATOR.integers(2, 5)]
        ]
        if GENERATOR.random() < sum_fraction:
            weights = GENERATOR.normal(size=3)
            terms = map("{:.3g} * f{}".format, weights, features[-3:], strict=True)
            conditions[0] = f"{' + '.join(terms)} > {weights.sum() / 2 + 0.3:.2f}"
        action = GENERATOR.integers(ACTION_COUNT)
        lines.append(f"IF {' AND '.join(conditions)} THEN action = {action}")
    return [*lines, "OTHERWISE action = 0"]


def benchmark_review():
    """Milliseconds per call, over 30 features, and whether any result was undecided."""

    def measure_call(label, function, *arguments):
        start_time = time.process_time()
        result = function(*arguments)
        text = result.format_text(20) if function is tiercel.diff else str(result)
        milliseconds = 1e3 * (time.process_time() - start_time)
        is_undecided = "work limit" in text or "undecided" in text
        if label:
            print(f"| {label} | {milliseconds:,.0f} | {'undecided' * is_undecided} |", flush=True)

    # These lines are refuted. As many others are added that can be proved.
    specification = [f"EXPECT NOT {action} IF f0 > 0.5" for action in range(ACTION_COUNT // 2)]
    for rule_count, sum_fraction in ((16, 1), (8, 0), (64, 0), (64, 0.25), (64, 1), (512, 0)):
        lines, other_lines = (generate_rule_lines(rule_count, sum_fraction) for _ in range(2))
        rules = lines[-rule_count:]
        proofs = []
        for index, rule in enumerate(rules[: ACTION_COUNT // 2]):
            actions = ", ".join(one[-1] for one in rules[: index + 1])
            proofs.append(f"EXPECT {actions} {rule.partition(' THEN')[0]}")
        edited_lines = [line for line in lines if line != rules[len(rules) // 8]]
        agent, edited, other = (
            tiercel.compile_rules("\n".join(one)) for one in (lines, edited_lines, other_lines)
        )
        is_warm_up = rule_count == 16
        for label, *call in (
            ("verify, 8 lines", tiercel.verify, agent, "\n".join(specification + proofs)),
            ("diff, one rule deleted", tiercel.diff, agent, edited),
            ("diff, unrelated rules", tiercel.diff, agent, other),
            ("check_rules", tiercel.check_rules, "\n".join(lines)),
        ):
            label = f"{label}; {rule_count} rules, {sum_fraction:.0%} with a sum"
            measure_call("" if is_warm_up else label, *call)


def benchmark_history():
    """Microseconds per call with history and missing values: median, 99th percentile, maximum."""
    for feature_count, row_count in ((4, 1000), (FEATURE_COUNT, 10_000)):
        names = [f"f{index}" for index in range(feature_count)]
        states, actions = generate_dataset(row_count)
        states = states[:, :feature_count].copy()
        states[::7, -1] = np.nan
        space = tiercel.NamedBox(names, optional=names[-1:])
        agent = tiercel.Agent(space, StubEnv.action_space, history=True)
        env = StubEnv()
        env.observation_space = tiercel.NamedBox(names[::-1], optional=names[-1:])
        starts = np.arange(row_count) % 100 == 0
        agent.imitate(states, actions, episode_starts=starts)
        named = [dict(zip(names, state.tolist(), strict=True)) for state in states[:1000]]

        def fit_copy(untrained, states=states, actions=actions, starts=starts):
            untrained.imitate(states, actions, episode_starts=starts)

        for label, function, inputs in (
            (f"imitate, {row_count:,} rows", fit_copy, [agent.create_untrained() for _ in "12"]),
            ("act", agent.act, states),
            ("act on a dict", agent.act, named),
            ("predict", agent.predict, states[:1000]),
            ("act_batch, 1,000 rows", agent.act_batch, [states[:1000]] * 20),
            ("reset", agent.reset, [None] * 1000),
            ("add_history", agent.add_history, [["STEPS_SINCE(f0 > 0.5)"]] * 5),
            ("align", agent.align, [env] * 5),
        ):
            print_latency(f"{label}; {feature_count} features", time_calls(function, inputs))


def benchmark_networks():
    """Microseconds per call of a network policy: median, 99th percentile, maximum."""
    agent = tiercel.Agent(StubEnv.observation_space, StubEnv.action_space, policy="network")
    for row_count in (1000, 10_000):
        datasets = [generate_dataset(row_count)] * 2
        latencies = time_calls(lambda dataset: agent.create_untrained().imitate(*dataset), datasets)
        print_latency(f"imitate, {row_count:,} rows", latencies)
    agent.imitate(*generate_dataset(1000))
    states = sample_states(10_000)
    print_latency("act", time_calls(agent.act, states))
    print_latency("act_batch, per row", time_calls(agent.act_batch, [states] * 20) / len(states))
    print_latency("onnxruntime, 64x64 MLP", time_calls(create_mlp_predictor(), states))
    print_latency("summarise, 20 rules", time_calls(partial(tiercel.summarise, agent), [20] * 2))


def write_team_log(match_count):
    """Return the path of a log with 720 rows for each match."""
    if not (path := Path(f"fight{match_count}.csv")).exists():
        command = [sys.executable, "-m", "team_fight", path, "--matches", str(match_count)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return path


def benchmark_teams():
    """Microseconds per call in the team fight: median, 99th percentile, maximum."""
    from team_fight import ParallelTeamFight

    env = ParallelTeamFight()
    for step_count in (1000, 10_000):
        latencies = time_calls(partial(tiercel.train_agents, env), [step_count] * 2)
        print_latency(f"train_agents, {step_count:,} steps", latencies)
    evaluate = partial(tiercel.evaluate_agents, env, tiercel.train_agents(env, 1000))
    read_log = partial(tiercel.read_recording, action=["action", "aim"], where=["role=soldier"])
    for count in (1, 30):
        print_latency(f"evaluate_agents, {count} episodes", time_calls(evaluate, [count] * 2))
    for count in (2, 200):
        latencies = time_calls(read_log, [write_team_log(count)] * 3)
        print_latency(f"read_recording, {count} interleaved matches", latencies)


def measure_process(label, *arguments):
    """Measure from a small launcher, as a child's peak memory starts at its parent's."""
    launcher = (
        "import resource as r, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(time.perf_counter() - start, r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, *arguments]
    seconds, peak_mebibytes = map(float, subprocess.check_output(command).split())
    print(f"| {label} | {seconds:.2f} | {peak_mebibytes:,.0f} |", flush=True)


def benchmark_commands():
    """Seconds and peak MiB per process, with a warm kernel cache."""
    create_agent(1000).save("big")
    DQN("MlpPolicy", StubEnv()).save("dqn")
    script = f"import numpy; {{}}.predict(numpy.zeros({FEATURE_COUNT}))"
    measure_process("load and predict", "-c", script.format("import tiercel; tiercel.load('big')"))
    load_dqn = "from stable_baselines3 import DQN; DQN.load('dqn')"
    measure_process("DQN", "-c", script.format(load_dqn))
    header = ",".join([*(f"feature{index}" for index in range(FEATURE_COUNT)), "action"])
    row_counts = 10_000, 100_000, 1_000_000
    for row_count in row_counts:
        table = np.column_stack(generate_dataset(row_count))
        np.savetxt(f"{row_count}.csv", table, "%g", ",", header=header, comments="")
    Path("rules.txt").write_text(tiercel.load("big").rules_text())
    for command in (
        "--help",
        "train",
        "eval npc.tiercel tiercel/Deathmatch-v0",
        "rules npc.tiercel",
        "rules npc.tiercel --summary 5",
        "explain npc.tiercel AgentHealth=1",
        "compile rules.txt --out compiled",
        "export big --to csharp --out exported.cs",
        "export big --to onnx --out exported.onnx",
        *(f"imitate {row_count}.csv --force" for row_count in row_counts),
    ):
        measure_process(command, "-m", "tiercel", *command.split())


def benchmark_workflow():
    """Seconds and peak MiB per process, for reviews, logs, teams and engines' exports."""
    commands = []
    for rule_count in (8, 512):
        lines, name = generate_rule_lines(rule_count, 0.25), f"rules{rule_count}"
        Path(f"{name}.txt").write_text("\n".join(lines))
        premise, action = lines[-rule_count].split(" THEN ")
        Path(f"{name}.spec").write_text(f"EXPECT {action} {premise}")
        tiercel.compile_rules("\n".join(lines[:-rule_count] + lines[1 - rule_count :])).save(
            f"{name}b"
        )
        commands += [
            f"compile {name}.txt --out {name}",
            f"verify {name} {name}.spec",
            f"diff {name} {name}b",
            *(
                f"export {name} --to {target} --out {name}.{target}"
                for target in ("cpp", "javascript", "onnx-unity", "onnx-godot")
            ),
        ]
    for count in (2, 50):
        columns = "--action action --action aim --episode match_id --agent-id npc_id"
        commands.append(
            f"imitate {write_team_log(count)} {columns} --where role=soldier --history --force"
        )
    for step_count, episode_count in ((1000, 3), (20_000, 100)):
        train = f"train --force --steps {step_count}"
        commands += [
            f"{train} team_fight:ParallelTeamFight --out team",
            f"{train} CartPole-v1 --policy network --out network",
            f"{train} CartPole-v1 --num-envs 8 --history --max-rules 8 --out pole",
            f"eval pole CartPole-v1 --baseline network --fail-under 0 --episodes {episode_count}",
            f"play CartPole-v1 --npc pole --no-learn --speed 1000 --decisions {step_count // 50}",
        ]
    for command in commands:
        measure_process(command, "-m", "tiercel", *command.split())


def benchmark_csharp():
    """Microseconds per decision with 200 rules, in Mono."""
    Path("npc.cs").write_text(generate_source(create_agent(200), languages.CSHARP))
    states = sample_states(1000)
    np.savetxt("rows", states)
    Path("driver.cs").write_text(
        """using System; using System.Linq;
        class Driver { static void Main() {
            var rows = System.IO.File.ReadLines("rows").Select(
                line => line.Split(' ').Select(float.Parse).ToArray()).ToArray();
            var npc = new TiercelNpc();
            for (int iteration = 0; iteration < 200; iteration++) {
                var stopwatch = System.Diagnostics.Stopwatch.StartNew();
                foreach (var row in rows) npc.Act(row);
                Console.WriteLine(stopwatch.Elapsed.TotalMilliseconds * 1000 / rows.Length);
            }
        } }"""
    )
    subprocess.run(["mcs", "-optimize", "driver.cs", "npc.cs"], check=True)
    print_latency("C#", np.array(subprocess.check_output(["mono", "driver.exe"]).split(), float))
    print_latency("onnxruntime, 64x64 MLP", time_calls(create_mlp_predictor(), states))


def benchmark_long_run():
    """Millions of deathmatch steps, CPU microseconds per step, resident MiB and rule count."""
    env = gymnasium.make("tiercel/Deathmatch-v0")
    agent = tiercel.Agent(env.observation_space, env.action_space, 1000)
    for millions in range(1, 11):
        start_time = time.process_time()
        agent.learn(env, 10**6)
        seconds = time.process_time() - start_time
        resident_mebibytes = psutil.Process().memory_info().rss >> 20
        print(f"| {millions} | {seconds:.1f} | {resident_mebibytes} | {len(agent)} |", flush=True)


def benchmark_art():
    """The Falcon network against artlib."""
    subprocess.run([sys.executable, Path(__file__).with_name("art_speed.py")], check=True)


SECTIONS = {
    "deciding": benchmark_inference,
    "observing": benchmark_updates,
    "fitting": benchmark_imitation_and_files,
    "reviewing": benchmark_review,
    "history": benchmark_history,
    "networks": benchmark_networks,
    "teams": benchmark_teams,
    "commands": benchmark_commands,
    "workflow": benchmark_workflow,
    "csharp": benchmark_csharp,
    "art": benchmark_art,
    "lifetime": benchmark_long_run,
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    sys.path.append(str(EXAMPLES_DIRECTORY))
    search_path = filter(None, (os.environ.get("PYTHONPATH"), str(EXAMPLES_DIRECTORY)))
    os.environ.update(PYTHONPATH=os.pathsep.join(search_path), SDL_VIDEODRIVER="dummy")
    print(f"{os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for section in sys.argv[1:] or SECTIONS:
            print(f"\n{SECTIONS[section].__doc__}", flush=True)
            SECTIONS[section]()
