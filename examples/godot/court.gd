# A keeper on the ground, and a ball that falls and bounces off the sides. Both lie within 0 to 1.
extends Reference

const FEATURE_NAMES = ["BallDx", "BallDrift", "BallHeight"]
const ACTION_NAMES = ["Left", "Stay", "Right"]
const CATCH_RADIUS = 0.1

var keeper_x = 0.5
var ball = Vector2()
var velocity_x = 0.0


func _init():
	throw_ball()


func throw_ball():
	ball = Vector2(randf(), 1)
	velocity_x = rand_range(-0.03, 0.03)


func get_observation():
	return [ball.x - keeper_x, velocity_x, ball.y]


# Returns the reward: 1 for a catch, -1 for a miss, and 0 while the ball is in the air.
func step(action):
	keeper_x = clamp(keeper_x + 0.07 * (action - 1), 0, 1)
	if ball.x + velocity_x < 0 or ball.x + velocity_x > 1:
		velocity_x = -velocity_x
	ball += Vector2(velocity_x, -0.0625)
	if ball.y > 0:
		return 0
	var reward = 1 if abs(ball.x - keeper_x) < CATCH_RADIUS else -1
	throw_ball()
	return reward
