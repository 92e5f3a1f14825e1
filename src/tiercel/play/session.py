"""Live play. In a game with key bindings, the NPC is the blue player, and the user the orange."""

import operator
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tiercel.array_types import Floats
from tiercel.games.scenes import render_scene
from tiercel.play import controls
from tiercel.play.recorder import DecisionRecorder
from tiercel.play.window import Panel, Window
from tiercel.policy.constraints import FEEDBACK_THRESHOLD
from tiercel.report.page import format_feature_values
from tiercel.report.video import VideoRecorder, get_frame_rate, render_frame
from tiercel.rules.explanations import explain_decision, list_reasons
from tiercel.rules.formatter import format_action
from tiercel.training.checkpoints import TrainingRun
from tiercel.training.collector import Actor, Collector, NpcState, seed_first_reset
from tiercel.training.env_adapters import SingleEnvAdapter

_POLL_SECONDS = 0.01
_CURVE_POINTS = 60
_CURVE_WINDOW = 40  # Decisions.


@dataclass(frozen=True)
class PlayConfig:
    opponent: Any = None  # Controls the orange player instead of the keyboard.
    is_training: bool = True
    speed: float = 1.0
    max_decisions: int | None = None
    seed: int = 0


class _QuitError(Exception):
    pass


class PlaySession:
    """Runs until the user quits.

    Args:
        bindings: None for any other environment, which must render RGB arrays. The user can only
            watch it and give feedback.

    Attributes:
        feedback_count: The praises, scoldings and corrections so far.
    """

    def __init__(
        self,
        run: TrainingRun,
        env: Any,
        bindings: controls.KeyBindings | None,
        window: Window,
        recorder: DecisionRecorder,
        config: PlayConfig,
        video: VideoRecorder | None = None,
    ) -> None:
        self._run, self._agent, self._env, self._bindings = run, run.agent, env, bindings
        self._window, self._recorder, self._config, self._video = window, recorder, config, video
        self._controls_npc = self._is_paused = False
        self._pressed_keys: list[str] = []  # So that a press between two decisions is not lost.
        self._last_decision: tuple[Floats, Any] | None = None
        self._action_text = self._explanation_text = self._feedback_text = ""
        self._rules: list[str] = []
        self._rule_sources: tuple[object, object] = None, None  # From which _rules was made.
        self._firing_rules: list[int] = []
        self._features: list[tuple[str, str]] = []
        self._rewards: list[float] = []
        self._episode_index = 0
        self._last_draw_times = time.monotonic(), -1.0  # Real time and game time.
        self.feedback_count = 0

    def play(self) -> None:
        self._set_opponent()
        trainer, seeds = self._agent.trainer, seed_first_reset(self._config.seed)
        actor = Actor(self._agent.encoder, self._select_npc_action, trainer.observes_opponent)
        collector = Collector(SingleEnvAdapter(self._env), [actor], seeds)
        with self._run.save_on_failure(), suppress(_QuitError):
            while len(self._rewards) != self._config.max_decisions:
                transitions, episodes = collector.step()
                self._rewards += [transition.reward for transition in transitions]
                self._episode_index += len(episodes)
                if self._config.is_training:
                    trainer.add_transitions(transitions)
                    self._run.save_if_due()
                    for episode in episodes:
                        self._run.add_episode(episode)

    def _select_npc_action(self, npc: NpcState) -> Floats:
        agent, state, mask = self._agent, npc.state, npc.env_mask
        user_action = self._read_action_keys() if self._controls_npc else None
        if user_action is None:
            encoded_action = agent.select_action(state, mask, self._config.is_training).copy()
        else:
            encoded_action = agent.actions.encode(user_action)
            self._recorder.add_decision(self._episode_index, npc.obs, user_action)
            if (encoded_action != agent.select_action(state, mask)).any() and mask[user_action]:
                agent.add_feedback(state, user_action, FEEDBACK_THRESHOLD)
                self._show_feedback(f"Corrected to {format_action(agent.actions, encoded_action)}.")
        self._describe_decision(
            npc, encoded_action, "Exploring" if user_action is None else "Your action"
        )
        npc.action_mask = agent.constraints.restrict_mask(state, mask)  # A correction changes it.
        self._draw_frame()
        return encoded_action

    def _describe_decision(self, npc: NpcState, encoded_action: Floats, cause: str) -> None:
        """cause is shown if encoded_action is not that of the policy."""
        agent, learner = self._agent, self._agent.trainer.learner
        explanation = explain_decision(agent.encoder, learner, npc.state, npc.env_mask)
        self._last_decision = npc.state, agent.actions.decode(encoded_action)
        self._action_text = format_action(agent.actions, encoded_action)
        self._firing_rules, self._explanation_text = explanation.indices, ""
        if self._action_text != explanation.action:
            self._explanation_text = f"{cause}. Its policy selects {explanation.action}. "
        if agent.has_network_policy and (reasons := list_reasons(explanation)):
            self._explanation_text += f"Because: {reasons[-1]}."
        sources = learner.get_rules(), agent.constraints.active
        if any(map(operator.is_not, sources, self._rule_sources, strict=True)):
            self._rules, self._rule_sources = [rule.statement for rule in agent.rules()], sources
        names, [values] = format_feature_values(agent, npc.state[None])
        self._features = list(zip(names, values, strict=True))

    def _select_user_action(self, idle_action: int, obs: Any) -> int:
        self._draw_frame()
        action = None if self._controls_npc else self._read_action_keys()
        action = idle_action if action is None else action
        self._recorder.add_decision(self._episode_index, obs, action)
        return action

    def _read_action_keys(self) -> int | None:
        actions = self._bindings.actions if self._bindings else {}
        keys = [key for key in self._window.held_keys + self._pressed_keys if key in actions]
        self._pressed_keys = []
        return int(actions[keys[-1]]) if keys else None

    def _set_opponent(self) -> None:
        if bindings := self._bindings:
            user = partial(self._select_user_action, int(bindings.idle_action))
            policy = bindings.bot if self._controls_npc else user
            self._env.unwrapped.switch_opponent(self._config.opponent or policy)

    def _draw_frame(self) -> None:
        """Draw the game, then handle keys for as much real time as it has advanced."""
        (last_time, last_game_time), env = self._last_draw_times, self._env
        scene = env.unwrapped.get_scene() if self._bindings else None
        game_time = scene.elapsed_seconds if scene else len(self._rewards) / get_frame_rate(env)
        if game_time == last_game_time:
            return
        pixels = render_scene(scene) if scene else render_frame(env)
        deadline = last_time + min(abs(game_time - last_game_time), 1) / self._config.speed
        self._window.draw(pixels, self._build_panel())
        if self._video:
            self._video.add_frame(self._window.get_pixels())
        while True:
            keys = self._window.poll_keys()
            for key in keys:
                self._handle_key(key)
            if not self._is_paused and time.monotonic() >= deadline:
                break
            if keys:
                self._window.draw(pixels, self._build_panel())
            time.sleep(_POLL_SECONDS)
        self._last_draw_times = time.monotonic(), game_time

    def _handle_key(self, key: str) -> None:
        if key == controls.QUIT:
            raise _QuitError
        if key == controls.PAUSE:
            self._is_paused = not self._is_paused
        elif key == controls.CONTROL_NPC and self._bindings:
            self._controls_npc = not self._controls_npc
            self._set_opponent()
        elif key == controls.PRAISE and self._last_decision:
            self._agent.add_feedback(*self._last_decision, 1)
            self._show_feedback(f"Praised for {self._action_text}. Three times make a pin.")
        elif key == controls.SCOLD and self._agent.actions.continuous.all():
            self._feedback_text = "A continuous action cannot be banned."
        elif key == controls.SCOLD and self._last_decision:
            self._agent.add_feedback(*self._last_decision, -1)
            self._show_feedback(f"Scolded for {self._action_text}. Three times make a ban.")
        elif self._bindings:
            self._pressed_keys.append(key)

    def _show_feedback(self, text: str) -> None:
        self._feedback_text = text
        self.feedback_count += 1

    def _build_panel(self) -> Panel:
        mode, legend = "You watch.", controls.HELP
        if self._bindings:
            mode = f"{mode if self._config.opponent else 'You are orange.'} The NPC is blue."
            names = self._env.action_space.names
            keys = (f"{key.title()}: {names[one]}" for key, one in self._bindings.actions.items())
            legend = f"{controls.STEERING_HELP}    {legend}\n{'    '.join(keys)}"
        if self._is_paused or self._controls_npc:
            mode = "Paused." if self._is_paused else "You steer the NPC."
        totals = np.cumsum([0.0, *self._rewards])
        ends = np.linspace(0, len(self._rewards), _CURVE_POINTS).astype(int)
        window_size = max(_CURVE_WINDOW, len(self._rewards) // 10)
        curve = totals[ends] - totals[np.maximum(ends - window_size, 0)]
        return Panel(
            f"{mode} It has {self._agent.describe_policy()}.",
            self._action_text,
            self._explanation_text,
            self._feedback_text,
            self._rules,
            self._firing_rules,
            self._features,
            curve.tolist(),
            legend,
        )
