"""Measures imitation for docs/recordings.md.

python benchmarks/imitation.py recordings DIRECTORY...   # with the files that the page lists
python benchmarks/imitation.py teachers
python benchmarks/imitation.py scaling
python benchmarks/imitation.py million [SOURCE_DIRECTORY]   # the src/ of a release to compare
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow.csv
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from tasks import SEEDS, TEACHER_TASKS, create_agent

import tiercel
from tiercel.experiments.agreement import find_split
from tiercel.induction.action_classes import encode_classes, find_class_branches

ROOT = Path(__file__).parents[1]
BUTTONS = ("up", "down", "left", "right", "select", "start", *"YBXALR")
MIN_ROWS, MIN_AUC = 20, 0.6  # Of an action whose played frequency is checked.


def select_buttons(player, opponent):
    """Both fighting game logs repeat the player's buttons in the opponent's columns."""
    return {
        "action": [player + button for button in BUTTONS],
        "ignore": [opponent + button for button in BUTTONS],
    }


# File name -> the arguments of read_recording.
RECORDINGS = {
    "ExpertBasic.demo": {},
    "ExpertHallway.demo": {},
    "ExpertPyramid.demo": {},
    "Flappy.demo": {},
    "street_fighter.csv": select_buttons("player1_button_", "player2_button_"),
    "snake.csv": {"action": "output"},
    "pacman.csv": {},
    "plane.csv": {"action": 24},
    "ExpertPush.demo": {},
    "ExpertFood.demo": {},
    "ExpertTennis.demo": {},
    "flappy.csv": {},
    "honda.csv": select_buttons("p1_", "p2_"),
    "humanplayer.csv": {"action": [27, 28, 29], "ignore": 26},  # Column 26 echoes the action.
    "lander.csv": {"action": [3, 4]},
    "pong.csv": {"action": "left_pad_y"},
}


def compare_classes(states, recorded, played, split):
    """Return the balanced accuracy of the copy and its peers, and its count of frequent actions."""
    labels = encode_classes(np.vstack([recorded, played]))[1]
    training, expected, actual = np.split(labels, [split, len(recorded)])
    tree = DecisionTreeClassifier(max_leaf_nodes=64, random_state=0).fit(states[:split], training)
    boosting = HistGradientBoostingClassifier(l2_regularization=1, early_stopping=False)
    probabilities = boosting.fit(states[:split], training).predict_proba(states[split:])
    predictions = actual, tree.predict(states[split:]), boosting.classes_[probabilities.argmax(1)]
    ratios = [
        np.sum(actual == label) / count
        for label, scores in zip(boosting.classes_, probabilities.T, strict=False)
        if (count := np.sum(expected == label)) >= MIN_ROWS
        and roc_auc_score(expected == label, scores) > MIN_AUC
    ]
    scores = [100 * balanced_accuracy_score(expected, one) for one in predictions]
    return scores, f"{sum(0.5 <= ratio <= 2 for ratio in ratios)} of {len(ratios)}"


def compare_numbers(states, recorded, played, split):
    """Return 100 times the mean R squared of the copy and its peers."""
    models = (
        DecisionTreeRegressor(max_leaf_nodes=64, random_state=0),
        HistGradientBoostingRegressor(),
    )
    predictions = [
        np.column_stack(
            [model.fit(states[:split], y).predict(states[split:]) for y in recorded[:split].T]
        )
        for model in models
    ]
    return [100 * r2_score(recorded[split:], one) for one in (played, *predictions)], "R²"


def report_recordings(*directories):
    print("| File | Rows | Rules | Tiercel | Tree | Boosting | Frequency |")
    for name, directory in itertools.product(RECORDINGS, map(Path, directories)):
        if not (directory / name).exists():
            continue
        recording = tiercel.read_recording(directory / name, **RECORDINGS[name])
        agent = tiercel.Agent(recording.observation_space, recording.action_space)
        states, recorded = agent.encode_episodes(recording.observations, recording.actions)
        split = find_split(recording)
        agent.imitate_states(states[:split], recorded[:split])
        has_classes = find_class_branches(recorded, agent.actions).all()
        compare = compare_classes if has_classes else compare_numbers
        scores, note = compare(states, recorded, agent.select_actions(states[split:]), split)
        cells = name, f"{len(recording):,}", len(agent), *(f"{one:.1f}" for one in scores), note
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def play_episodes(env, policy, seeds):
    """Return the return of each episode. policy has `act`, and `reset` if it has a state."""
    returns = []
    for seed in seeds:
        (obs, _), is_done = env.reset(seed=seed), False
        policy.reset()
        returns.append(0.0)
        while not is_done:
            obs, reward, terminated, truncated, _ = env.step(policy.act(obs))
            returns[-1], is_done = returns[-1] + reward, terminated or truncated
    return np.array(returns)


def print_returns(name, teacher_returns, copy_returns, rule_counts):
    differences = copy_returns - teacher_returns
    error = differences.std() / len(differences) ** 0.5
    print(
        f"| {name} | {teacher_returns.mean():.2f} | {copy_returns.mean():.2f} | "
        f"{differences.mean():+.2f} ± {error:.2f} | {rule_counts} |",
        flush=True,
    )


class StatelessPolicy:
    def __init__(self, act):
        self.act = act

    def reset(self):
        pass


def report_teachers():
    sys.path.insert(0, str(ROOT / "examples"))
    import team_fight
    from team_fight.__main__ import write_log

    print("| Teacher | Its return | The copy's | Difference | Rules |")
    with tempfile.TemporaryDirectory() as directory:
        with (path := Path(directory) / "fight.csv").open("w", newline="") as file:
            write_log(file, 50, seed=1000)
        for role in ("soldier", "medic"):
            recording = tiercel.read_recording(path, ["action", "aim"], where={"role": role})
            agent = tiercel.Agent(recording.observation_space, recording.action_space, history=True)
            agent.imitate(recording.observations, recording.actions, None, recording.episode_starts)
            env = team_fight.TeamFight(role)
            policies = team_fight.Teacher(role), agent.align(env)
            returns = [play_episodes(env, policy, range(100)) for policy in policies]
            print_returns(role, *returns, len(agent))
    task, rows, rule_counts = TEACHER_TASKS["LunarLander"], [], []
    for seed in SEEDS:
        agent, env = create_agent(task, seed)
        seeds = range(1000 * seed, 1000 * seed + 100)
        rows.append(
            [play_episodes(env, one, seeds) for one in (StatelessPolicy(task.teacher), agent)]
        )
        rule_counts.append(len(agent))
    print_returns("LunarLander", *np.hstack(rows), rule_counts)


def generate_samples(row_count, feature_count, noise):
    """Return features, and the actions of a five-branch script of which some are random."""
    generator = np.random.default_rng(1000)
    states = generator.uniform(0, 100, (row_count, feature_count)).round(1)
    a, b, c, d = states[:, :4].T
    actions = np.select([a < 20, (b < 50) & (c < 40), d > 80, c > 70], [1, 2, 3, 4])
    is_random = generator.random(row_count) < noise
    return states, np.where(is_random, generator.integers(5, size=row_count), actions)


def report_scaling():
    print("| Rows | Features | CPU seconds: exact | With 10% noise |")
    sizes = (2000, 20), (10**4, 20), (10**5, 20), (10**6, 20), (10**4, 200), (10**4, 2000)
    for index, (row_count, feature_count) in enumerate([sizes[0], *sizes]):
        seconds = []
        for noise in (0, 0.1):
            samples = generate_samples(row_count, feature_count, noise)
            spaces = gymnasium.spaces.Box(0, 100, (feature_count,)), gymnasium.spaces.Discrete(5)
            start_time = time.process_time()
            tiercel.Agent(*spaces).imitate(*samples)
            seconds.append(f"{time.process_time() - start_time:.2f}")
        if index:  # The first run loads the kernels.
            print(f"| {row_count:,} | {feature_count:,} | {' | '.join(seconds)} |", flush=True)


def run_imitate(path, source_directory):
    """Return the CPU seconds and the peak resident megabytes of the command."""
    command = sys.executable, "-m", "tiercel", "imitate", path.name, "--force"
    environment = os.environ | {"PYTHONPATH": str(Path(source_directory).resolve())}
    with subprocess.Popen(
        command, cwd=path.parent, env=environment, stdout=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def write_samples(path, row_count, noise):
    states, actions = generate_samples(row_count, 20, noise)
    columns = {f"x{index}": column for index, column in enumerate(states.T)}
    names = np.array(["Patrol", "Flee", "Attack", "Reload", "Hide"])
    table = pyarrow.table(columns | {"action": names[actions]})
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))


def report_million(*other_sources):
    print("| Noise | Source | CPU seconds | Peak MB |")
    with tempfile.TemporaryDirectory() as directory:
        path, sources = Path(directory) / "log.csv", (ROOT / "src", *other_sources)
        write_samples(path, 3000, 0.1)
        for source in sources:
            run_imitate(path, source)  # Compiles the kernels.
        for noise in (0, 0.1):
            # A child inherits its parent's peak memory, so another process writes the file.
            with ProcessPoolExecutor(1) as executor:
                executor.submit(write_samples, path, 10**6, noise).result()
            for source in sources:
                seconds, megabytes = run_imitate(path, source)
                print(f"| {noise} | {source} | {seconds:.1f} | {megabytes:.0f} |", flush=True)


SECTIONS = {
    "recordings": report_recordings,
    "teachers": report_teachers,
    "scaling": report_scaling,
    "million": report_million,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if len(sys.argv) < 2 or sys.argv[1] not in SECTIONS:
        sys.exit(__doc__)
    SECTIONS[sys.argv[1]](*sys.argv[2:])
