import pickle
import re

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from toy_games import measure_return

import tiercel
from tiercel.cli.policy_comparison import PolicySnapshots, evaluate_run
from tiercel.experiments.sweep_plan import read_plan
from tiercel.games.fighter.envs import TurnBasedFighter
from tiercel.learners.default.counters import ValueSource
from tiercel.learners.default.learner import DefaultLearner
from tiercel.report.page import write_report
from tiercel.report.replay import sample_replay
from tiercel.training.checkpoints import TrainingRun
from tiercel.training.run_files import RunFiles

ACTION_NAMES = ["Fight", "Flee", "Hide"]
KINDS, STANCES = ["wolf", "bear", "rat"], ["calm", "angry"]


class SpacesEnv(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space


def create_guard(is_trained=True):
    spaces = tiercel.NamedBox(["health", "distance"], 0, 100), tiercel.NamedDiscrete(ACTION_NAMES)
    guard = tiercel.Agent(*spaces, policy="network")
    states = np.random.default_rng(0).uniform(0, 100, (400, 2)).astype(np.float32)
    if is_trained:
        guard.imitate(states, (states[:, 0] < 30).astype(int))
    return guard, states


def train_cartpole(step_count=600, **options):
    env = gymnasium.make("CartPole-v1")
    agent = tiercel.Agent(env.observation_space, env.action_space, **options)
    agent.learn(env, step_count)
    return agent, env


@pytest.mark.parametrize("is_trained", [True, False])
def test_acting_masks_constraints_and_copies(is_trained):
    guard, states = create_guard(is_trained)
    actions = guard.act_batch(states).tolist()
    assert actions == [guard.act(state) for state in states] == guard.predict(states)[0].tolist()
    assert guard.act([90, 50], mask=[False, False, True]) == 2
    guard.order("PIN IF distance > 90 THEN Hide\nNEVER Fight IF distance < 10")
    assert guard.act([90, 95]) == 2 and guard.act([90, 5]) != 0
    assert [rule.kind for rule in guard.rules()] == ["ban", "pin"]
    assert "network and 2 constraints" in repr(guard)
    assert ("untrained" in repr(guard)) != is_trained
    guard.correct([70, 50], 2)
    for _ in range(3):
        guard.praise([50, 30], 1)
        guard.scold([90, 70], 0)
    assert (guard.act([70, 50]), guard.act([50, 30])) == (2, 1) and guard.act([90, 70]) != 0
    for other in (guard.copy(), pickle.loads(pickle.dumps(guard))):
        assert other.has_network_policy
        assert (other.act_batch(states) == guard.act_batch(states)).all()


def test_explanation_names_the_network_unless_a_pin_decides():
    guard, _ = create_guard()
    guard.order("PIN IF distance > 90 THEN Hide")
    assert str(guard.explain([5, 50])).startswith("Flee\nBecause: the network")
    assert "network" not in str(guard.explain([5, 95]))


@pytest.mark.parametrize("is_trained", [True, False])
def test_rules_text_does_not_compile(is_trained):
    guard, _ = create_guard(is_trained)
    guard.order("NEVER Hide")
    assert "NEVER Hide" in guard.rules_text()
    for env_id in (None, "CartPole-v1"):
        with pytest.raises(ValueError, match="is a network"):
            tiercel.compile_rules(guard.rules_text(), env_id)


def test_align_remaps_features_labels_and_branches():
    def create_env(order):
        observation_space = tiercel.NamedBox(
            ["health", "kind", "stance"][::order],
            0,
            np.array([100, 2, 1][::order]),
            labels={"kind": KINDS[::order], "stance": STANCES[::order]},
        )
        branches = [("aim", Box(-1, 1)), ("move", tiercel.NamedDiscrete(ACTION_NAMES[::order]))]
        return SpacesEnv(observation_space, Dict(branches[::order]))

    source, generator = create_env(1), np.random.default_rng(0)
    states = generator.integers(0, [100, 3, 2], (200, 3)).astype(np.float32)
    agent = tiercel.Agent(source.observation_space, source.action_space, policy="network")
    agent.imitate(
        states,
        [
            {"aim": np.float32([health / 200 - stance / 2]), "move": int(kind + stance) % 3}
            for health, kind, stance in states
        ],
    )
    aligned = agent.align(create_env(-1))
    for health, kind, stance in states:
        expected = agent.act([health, kind, stance])
        actual = aligned.act([1 - stance, 2 - kind, health])
        assert actual["move"] == 2 - expected["move"]
        assert actual["aim"] == pytest.approx(expected["aim"], abs=1e-4)


def test_align_rejects_other_actions_and_keeps_an_untrained_network():
    guard, _ = create_guard()
    with pytest.raises(ValueError, match="A network needs the same range"):
        guard.align(
            SpacesEnv(guard.observation_space, tiercel.NamedDiscrete([*ACTION_NAMES, "Run"]))
        )
    env = SpacesEnv(tiercel.NamedBox(["distance", "health"], 0, 100), guard.action_space)
    assert create_guard(False)[0].align(env).describe_policy() == "an untrained network"


@pytest.mark.parametrize(("old", "new"), [("rules", "network"), ("network", "rules")])
def test_copy_keeps_the_policy_until_a_candidate_is_tested(old, new):
    agent, env = train_cartpole(policy=old)
    other, states = agent.copy(policy=new), agent.get_representative_states()
    assert other.options.get("policy", "rules") == new and other.steps == agent.steps
    assert other.has_network_policy == (old == "network")
    assert (other.act_batch(states) == agent.act_batch(states)).all()
    assert other.trainer.learner._test.is_required
    other.learn(env, 500)
    other.serialize()


def test_network_learns_from_the_planners_exploration():
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    agent = tiercel.Agent(env.observation_space, env.action_space)
    agent.learn(env, 2000)
    assert not agent.has_network_policy
    other = agent.copy(policy="network")
    other.learn(env, 1500)
    assert other.trainer.learner.value_source == ValueSource.PLANNER
    other.set_policy(other.trainer.learner.create_network_policy())
    assert measure_return(other, env, 1) == 1


def test_dagger_and_self_play():
    agent, env = train_cartpole(0, policy="network")
    assert tiercel.dagger(agent, env, lambda obs: int(obs[2] + obs[3] > 0), 600, 3)[-1] > 0.7
    league = tiercel.SelfPlay(TurnBasedFighter(), interval=200)
    league.train(
        tiercel.Agent(league.observation_space, league.action_space, policy="network"), 500
    )
    assert league.pool[-1].agent.has_network_policy


def test_rules_command_distills_a_network(invoke):
    guard, states = create_guard()
    guard.save("guard")
    assert "is a network" in invoke("rules", "guard")
    assert "only its constraints" in invoke("rules", "guard", "--csv")
    assert "the network" in invoke("explain", "guard", "health=5", "distance=5")
    text = invoke("rules", "guard", "--summary", 4)
    assert float(re.search(r"makes ([\d.]+)%", text)[1]) > 95
    assert (tiercel.compile_rules(text).act_batch(states) == guard.act_batch(states)).mean() > 0.95
    create_guard(False)[0].save("untrained")
    assert "100.0%" in invoke("rules", "untrained", "--summary", 4)


def test_train_options_combine_with_resume_and_start(invoke, tmp_path):
    train = "train", "CartPole-v1", "--steps"
    output = invoke(*train, 400, "--policy", "network", "--discount", 0.9, "--num-envs", 3)
    assert "steps: a network." in output and "Q-network" not in output
    assert "0 rules" not in (tmp_path / "npc.tiercel.html").read_text("utf-8")
    assert "Over 2 new" in invoke("eval", "npc.tiercel", "CartPole-v1", "--episodes", 2)
    assert "to a network" in invoke(*train, 500, "--resume", "--max-rules", 4, fails=True)
    invoke(*train, 500, "--resume", "--discount", 0.95)
    assert tiercel.load("npc.tiercel").options == {"policy": "network", "discount": 0.95}
    start = "--start", "npc.tiercel", "--out", "other", "--policy", "rules", "--max-rules", 4
    assert "still has a network" in invoke(*train, 10, *start)
    assert tiercel.load("other").options == {"discount": 0.95, "max_rules": 4}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train CartPole-v1 --strategy rl --policy rules", "--policy does not apply"),
        ("serve --strategy ql --discount 0.5", "--discount does not apply"),
        ("serve --discount nan", "expected a number from 0 to 1"),
        ("imitate log.csv --policy network --max-rules 4", "does not apply to a network"),
    ],
)
def test_inapplicable_options_are_rejected(invoke, arguments, message):
    assert message in invoke(*arguments.split(), fails=True)


def test_imitate_options(invoke, tmp_path):
    rows = [f"{health},{ACTION_NAMES[health // 34]}" for health in range(100)]
    (tmp_path / "log.csv").write_text("\n".join(["health,action", *rows]))
    assert ": a network." in invoke("imitate", "log.csv", "--policy", "network")
    assert ": 2 rules." in invoke("imitate", "log.csv", "--max-rules", 2, "--force")


def test_train_prints_and_reports_the_comparison(invoke, tmp_path):
    train_cartpole(200)[0].save("start")
    output = invoke("train", "CartPole-v1", "--steps", 600, "--start", "start")
    page = (tmp_path / "npc.tiercel.html").read_text("utf-8")
    for text in (output, page):
        assert "Over 20 new episodes: mean return" in text and "of those episodes" in text
        for name in ("Starting policy", "Final rules", "Q-network"):
            assert f"{name}: mean return" in text
    assert "value source: the Q-network" in page


def test_comparison_uses_equal_seeds_constraints_and_a_step_budget(monkeypatch):
    monkeypatch.setattr("tiercel.cli.policy_comparison._BUDGET_FRACTION", 0.1)
    agent, env = train_cartpole()
    agent.order("PIN OTHERWISE 0")

    def evaluate(final, initial):
        return evaluate_run(final, initial, PolicySnapshots(final, 0), env, range(20))

    evaluation = evaluate(agent, agent.copy())
    episodes, (_, heading, *lines, change) = (
        evaluation.episodes_by_step[agent.steps],
        evaluation.lines,
    )
    episode_count = int(re.search(r"\d+", heading)[0])
    assert episode_count > 3 and sum(one.steps for one in episodes[: episode_count - 1]) <= 60
    assert len(lines) == 3 and len({line.partition(":")[2] for line in lines}) == 1
    assert "mean return +0.00 ± 0.00" in change
    assert "untrained" in evaluate(train_cartpole(0)[0], None).lines[1]
    monkeypatch.setattr(DefaultLearner, "value_source", ValueSource.PLANNER)
    assert evaluate(agent, None).lines[1:] == [
        "Q-network: not evaluated, as the value source is the tabular planner."
    ]


def test_snapshots_of_the_policy_are_evaluated_within_their_budget():
    agent, env = train_cartpole(0)
    snapshots = PolicySnapshots(agent, 4000)
    for agent.steps in range(500, 4001, 500):
        text = f"OTHERWISE {agent.steps // 1000 % 2}"
        agent.set_policy(tiercel.compile_rules(text, "CartPole-v1").get_policy())
        snapshots.record_if_due()
    episodes_by_step = evaluate_run(agent, None, snapshots, env, range(20)).episodes_by_step
    assert list(episodes_by_step) == [0, 1000, 2000, 3000, 4000]
    assert 80 < sum(episode.steps for episode in episodes_by_step[2000]) <= 100
    assert episodes_by_step[2000][:3] == episodes_by_step[4000][:3] != episodes_by_step[3000][:3]


def test_sweep_settings_give_policy_and_discount(tmp_path):
    path = tmp_path / "plan.toml"
    path.write_text(
        'games = "CartPole-v1"\nseeds = 1\n'
        '[settings.default]\npolicy = ["rules", "network"]\ndiscount = 0.9'
    )
    env = gymnasium.make("CartPole-v1")
    assert [run.create_agent(env).options for run in read_plan(path)] == [
        {"discount": 0.9},
        {"discount": 0.9, "policy": "network"},
    ]


def test_report_of_joint_rules_and_formulas(tmp_path):
    action_space = Dict(aim=Box(-1, 1, ()), move=tiercel.NamedDiscrete(ACTION_NAMES))
    agents = []
    for weight in (0.31, 0.3101):
        header = tiercel.Agent(tiercel.NamedBox(["x"], -1, 1), action_space).rules_text()
        rules = (
            f"IF x > 0 THEN aim = {weight} * x AND move = Flee\nOTHERWISE aim = 0 AND move = Hide"
        )
        agents.append(tiercel.compile_rules(f"{header}\n{rules}"))
    run = TrainingRun(agents[0], RunFiles(tmp_path / "npc"))
    write_report(run, "Test", sample_replay(agents[0]), agents[1])
    page = run.files.report.path.read_text("utf-8")
    assert "2 rules" in page and "departs from the teacher in 0 of" in page
    assert "ELSE" not in page and "Runner-up: IF" not in page


def test_play_shows_the_network(invoke, monkeypatch):
    window = pytest.importorskip("tiercel.play.window")
    pytest.importorskip("pygame")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    panels = []
    monkeypatch.setattr(window.Window, "draw", lambda _, scene, panel: panels.append(panel))
    env = gymnasium.make("tiercel/Fighter-v0")
    agent = tiercel.Agent(env.observation_space, env.action_space, policy="network")
    agent.imitate([env.reset(seed=0)[0]], [0])
    agent.save("npc")
    invoke("play", "fighter", "--npc", "npc", "--watch", "--decisions", 5, "--speed", 1000)
    assert "a network" in panels[-1].status and "the network" in panels[-1].explanation


def test_train_applies_log_options(invoke, tmp_path):
    rows = [f"{role},{x},0,0,0,{int(role == 'a')}" for role in "ab" for x in np.linspace(-1, 1, 9)]
    (tmp_path / "log.csv").write_text("\n".join(["role,obs[0],obs[1],obs[2],obs[3],action", *rows]))
    arguments = "train", "CartPole-v1", "--steps", 0, "--from", "log.csv", "--ignore", "role"
    for role, expected_action in ("a", 1), ("b", 0):
        assert "Copied 9 decisions" in invoke(*arguments, "--force", "--where", f"role={role}")
        assert tiercel.load(tmp_path / "npc.tiercel").act(np.zeros(4)) == expected_action
