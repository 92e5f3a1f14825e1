# Sixteen keepers that share one policy. With --port=N they train against `tiercel serve`. Without it they
# play npc.gd, and with --balls=N they stop after that many and print the fraction that they caught.
extends Node2D

const Court = preload("res://court.gd")
const COURT_COUNT = 16

var courts = []
var options = {}
var trainer
var npc
var ball_count = 0
var catch_count = 0


func _ready():
	for argument in OS.get_cmdline_args():
		options[argument.split("=")[0]] = int(argument.split("=")[-1])
	for _court in range(COURT_COUNT):
		courts.append(Court.new())
	if "--port" in options:
		trainer = preload("res://trainer.gd").new(options["--port"])
	else:
		npc = load("res://npc.gd").new()


func _physics_process(_delta):
	if trainer:
		handle_message(trainer.receive_message())
	else:
		step_courts()
	update()


func step_courts():
	for court in courts:
		var reward = court.step(npc.act(court.get_observation())[0])
		ball_count += int(reward != 0)
		catch_count += int(reward > 0)
	if ball_count >= options.get("--balls", INF):
		print("Caught ", float(catch_count) / ball_count)
		get_tree().quit()


func handle_message(message):
	match message["type"]:
		"env_info":
			trainer.send_message({
				"type": "env_info",
				"n_agents": COURT_COUNT,
				"observation_space": {"obs": {"space": "box", "size": [3], "names": Court.FEATURE_NAMES}},
				"action_space": {"move": {"action_type": "discrete", "size": 3, "names": Court.ACTION_NAMES}},
			})
		"reset":
			trainer.send_message({"type": "reset", "obs": get_observations()})
		"action":
			var rewards = []
			var done = []
			for index in range(COURT_COUNT):
				rewards.append(courts[index].step(message["action"][index]["move"]))
				done.append(rewards[-1] != 0)
			trainer.send_message({"type": "step", "obs": get_observations(), "reward": rewards, "done": done})
		"close":
			get_tree().quit()


func get_observations():
	var observations = []
	for court in courts:
		observations.append({"obs": court.get_observation()})
	return observations


func _draw():
	for index in range(COURT_COUNT):
		var court = courts[index]
		draw_set_transform(Vector2(index % 4, index / 4) * 160 + Vector2(20, 20), 0, Vector2.ONE)
		draw_circle(Vector2(court.ball.x, 1 - court.ball.y) * 120, 4, Color.yellow)
		draw_rect(Rect2((court.keeper_x - Court.CATCH_RADIUS) * 120, 120, Court.CATCH_RADIUS * 240, 5), Color.white)
