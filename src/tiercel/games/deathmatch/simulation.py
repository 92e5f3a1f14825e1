"""The simulation kernel. Both players move before either fires, so neither has an advantage."""

import math

from tiercel.array_types import Bools, Doubles, Floats, Ints, Records, RngState
from tiercel.games import shooter
from tiercel.games.deathmatch import state
from tiercel.games.deathmatch.geometry import (
    Player,
    compute_bearing,
    compute_turn_angle,
    follow_path,
    get_cell,
    get_cell_center,
    has_line_of_sight,
    is_visible,
    move_player,
    turn_player,
)
from tiercel.games.deathmatch.maps import AMMUNITION, MEDKIT
from tiercel.games.deathmatch.state import NO_INDEX, WEAPON_CAPACITY, WEAPON_COUNT, WEAPON_RANGE
from tiercel.games.shooter import MAX_HEALTH, Attribute, Behavior
from tiercel.jit import jitable, kernel
from tiercel.rng import draw_integer, draw_uniform


@kernel
def simulate_step(
    players: Records,
    items: Records,
    walls: Bools,
    floor_cells: Ints,
    spawn_cells: Ints,
    path_lengths: Floats,
    next_cells: Ints,
    rng_state: RngState,
    observations: Floats,
    action_masks: Bools,
    rewards: Doubles,
    first_behavior: int,
    second_behavior: int,
    tick_count: int,
) -> int:
    """Simulate one environment step and return the higher of the two kill counts.

    Fills observations, (2, 10), action_masks, (2, 8), and rewards, (2,). Dead players respawn at
    the end of the step, so tick_count = 0 with zeroed players initializes a match.
    """
    for index in range(2):
        player = players[index]
        player.damage_dealt = player.damage_taken = 0.0
        player.weapons_collected = 0
        player.is_colliding = False
    for _ in range(tick_count):
        for index in range(2):
            if players[index].sees_enemy:
                players[index].enemy_cell = get_cell(players[1 - index], walls)
        positions = ((players[0].x, players[0].y), (players[1].x, players[1].y))
        for index in range(2):
            behavior = second_behavior if index else first_behavior
            _execute_behavior(
                players[index],
                behavior,
                positions[1 - index],
                items,
                walls,
                floor_cells,
                next_cells,
                rng_state,
            )
        for index in range(2):
            _fire_weapon(players[index], players[1 - index], walls, rng_state)
        if min(players[0].health, players[1].health) <= 0:
            break
        _collect_items(players, items, walls, rng_state)
    # The order is random because the player that spawns second has fewer valid spawn cells.
    first_index = draw_integer(rng_state, 2)
    for index in (first_index, 1 - first_index):
        if players[index].health <= 0:
            _respawn_player(
                players[index], players[1 - index], walls, spawn_cells, path_lengths, rng_state
            )
    for index in range(2):
        player = players[index]
        _update_targets(player, players[1 - index], items, walls, path_lengths)
        _fill_observation(player, observations[index])
        shooter.fill_action_mask(observations[index], action_masks[index])
        rewards[index] = shooter.compute_reward(
            player.damage_dealt, player.damage_taken, player.weapons_collected
        )
    return int(max(players[0].kills, players[1].kills))


@jitable
def _execute_behavior(
    player: Player,
    behavior: int,
    enemy_position: tuple[float, float],
    items: Records,
    walls: Bools,
    floor_cells: Ints,
    next_cells: Ints,
    rng_state: RngState,
) -> None:
    """Execute behavior for one tick. If it has no target, the player does not move."""
    player.is_moving = False
    player.pursuit_timer = max(player.pursuit_timer - 1, 0)
    goal_cell = NO_INDEX
    if behavior == Behavior.ChangeToBetterWeapon:
        if _find_best_weapon(player) != player.weapon:
            player.weapon = _find_best_weapon(player)
            player.cooldown = state.WEAPON_SWITCH_TICKS
    elif behavior == Behavior.Engage:
        if player.sees_enemy:
            _engage_enemy(player, enemy_position[0], enemy_position[1], walls)
    elif behavior == Behavior.StopShooting:
        player.is_shooting = False
    elif behavior == Behavior.RespondToHit:
        turn_player(player, player.hit_bearing)
    elif behavior == Behavior.Pursue:
        if get_cell(player, walls) == player.enemy_cell:
            player.pursuit_timer = 0
        if player.pursuit_timer:
            goal_cell = player.enemy_cell
    elif behavior == Behavior.Walk:
        if player.waypoint == get_cell(player, walls):
            player.waypoint = floor_cells[draw_integer(rng_state, floor_cells.size)]
        goal_cell = player.waypoint
    else:
        item_index = player.target_item if behavior == Behavior.GrabItem else player.target_medkit
        if item_index != NO_INDEX:
            goal_cell = items[item_index].cell
    if goal_cell != NO_INDEX:
        follow_path(player, goal_cell, walls, next_cells)


@jitable
def _engage_enemy(player: Player, enemy_x: float, enemy_y: float, walls: Bools) -> None:
    """Aim and start shooting. Approach to half the weapon's range, then strafe."""
    direction = compute_bearing(player, enemy_x, enemy_y)
    turn_player(player, direction)
    player.is_shooting = True
    if math.hypot(enemy_x - player.x, enemy_y - player.y) <= WEAPON_RANGE[player.weapon] / 2:
        direction += player.strafe_sign * math.pi / 2
    if not move_player(player, direction, walls):
        player.strafe_sign = -player.strafe_sign


@jitable
def _fire_weapon(player: Player, enemy: Player, walls: Bools, rng_state: RngState) -> None:
    weapon = player.weapon
    player.cooldown = max(player.cooldown - 1, 0)
    if not player.is_shooting or player.cooldown or not player.ammunition[weapon]:
        return
    player.ammunition[weapon] -= 1
    player.cooldown = state.WEAPON_COOLDOWN_TICKS[weapon]
    range_fraction = math.hypot(enemy.x - player.x, enemy.y - player.y) / WEAPON_RANGE[weapon]
    direction = compute_bearing(player, enemy.x, enemy.y)
    accuracy = (1 - range_fraction / 2) * (state.MOVING_TARGET_ACCURACY if enemy.is_moving else 1.0)
    if (
        range_fraction <= 1
        and abs(compute_turn_angle(player, direction)) <= state.AIM_TOLERANCE
        and has_line_of_sight(player.x, player.y, enemy.x, enemy.y, walls)
        and draw_uniform(rng_state) < accuracy
    ):
        damage = min(state.WEAPON_DAMAGE[weapon], enemy.health)
        enemy.health -= damage
        enemy.hit_bearing = direction + math.pi
        if enemy.health <= 0:
            player.kills += 1
            damage += MAX_HEALTH
        player.damage_dealt += damage
        enemy.damage_taken += damage


@jitable
def _collect_items(players: Records, items: Records, walls: Bools, rng_state: RngState) -> None:
    first_index = draw_integer(rng_state, 2)  # Breaks the tie if both are in an item's cell.
    for item in items:
        item.respawn_timer = max(item.respawn_timer - 1, 0)
        for index in (first_index, 1 - first_index):
            player = players[index]
            if (
                item.respawn_timer
                or item.cell != get_cell(player, walls)
                or not _needs_item(player, item.kind)
            ):
                continue
            item.respawn_timer = state.ITEM_RESPAWN_TICKS
            if item.kind == MEDKIT:
                player.health = min(player.health + state.MEDKIT_HEALTH, MAX_HEALTH)
            elif item.kind == AMMUNITION:
                for weapon in range(WEAPON_COUNT):
                    player.ammunition[weapon] = WEAPON_CAPACITY[weapon] * player.has_weapon[weapon]
            else:
                player.weapons_collected += not player.has_weapon[item.kind]
                player.has_weapon[item.kind] = True
                player.ammunition[item.kind] = WEAPON_CAPACITY[item.kind]


@jitable
def _needs_item(player: Player, item_kind: int) -> bool:
    if item_kind == MEDKIT:
        return bool(player.health < MAX_HEALTH)
    weapon = player.weapon if item_kind == AMMUNITION else item_kind
    return bool(player.ammunition[weapon] <= WEAPON_CAPACITY[weapon] // 2)


@jitable
def _find_best_weapon(player: Player) -> int:
    """Return the index of the best loaded weapon, or of the equipped weapon if none is loaded."""
    for weapon in range(WEAPON_COUNT - 1, -1, -1):
        if player.ammunition[weapon]:
            return weapon
    return int(player.weapon)


@jitable
def _respawn_player(
    player: Player,
    enemy: Player,
    walls: Bools,
    spawn_cells: Ints,
    path_lengths: Floats,
    rng_state: RngState,
) -> None:
    cell = spawn_cells[draw_integer(rng_state, spawn_cells.size)]
    while path_lengths[cell, get_cell(enemy, walls)] < state.MIN_SPAWN_DISTANCE:
        cell = spawn_cells[draw_integer(rng_state, spawn_cells.size)]
    player.x, player.y = get_cell_center(cell, walls)
    player.waypoint = cell
    player.heading = player.hit_bearing = 2 * math.pi * draw_uniform(rng_state)
    player.strafe_sign = 1.0 - 2 * draw_integer(rng_state, 2)
    player.health = MAX_HEALTH
    player.weapon = player.cooldown = player.pursuit_timer = enemy.pursuit_timer = 0
    player.is_shooting = player.is_colliding = False
    player.target_item = NO_INDEX
    for weapon in range(WEAPON_COUNT):
        player.has_weapon[weapon] = weapon == 0
        player.ammunition[weapon] = WEAPON_CAPACITY[weapon] * player.has_weapon[weapon]


@jitable
def _update_targets(
    player: Player, enemy: Player, items: Records, walls: Bools, path_lengths: Floats
) -> None:
    """Locate the enemy, the nearest visible item that player needs, and the nearest medkit."""
    player.sees_enemy = is_visible(player, enemy.x, enemy.y, walls)
    if player.sees_enemy:
        player.enemy_cell = get_cell(enemy, walls)
        player.pursuit_timer = state.PURSUIT_TICKS
    # The path to an item can take it out of view, so the previous target remains a candidate.
    previous_item = player.target_item
    player.target_item = player.target_medkit = NO_INDEX
    item_distance, medkit_distance = math.inf, state.MAX_MEDKIT_DISTANCE
    for index, item in enumerate(items):
        if item.respawn_timer or not _needs_item(player, item.kind):
            continue
        distance = path_lengths[item.cell, get_cell(player, walls)]
        x, y = get_cell_center(item.cell, walls)
        if item.kind == MEDKIT:
            if distance < medkit_distance:
                player.target_medkit, medkit_distance = index, distance
        elif distance < item_distance and (
            index == previous_item or is_visible(player, x, y, walls)
        ):
            player.target_item, item_distance = index, distance


@jitable
def _fill_observation(player: Player, out: Floats) -> None:
    best_weapon = _find_best_weapon(player)
    out[Attribute.SeeAnyEnemy.value] = player.sees_enemy
    out[Attribute.HasBetterWeapon.value] = best_weapon != player.weapon
    out[Attribute.HasAnyLoadedWeapon.value] = player.ammunition[best_weapon] > 0
    out[Attribute.IsShooting.value] = player.is_shooting
    out[Attribute.IsBeingDamaged.value] = player.damage_taken > 0 and player.health < MAX_HEALTH
    out[Attribute.LastEnemy.value] = player.pursuit_timer > 0
    out[Attribute.IsColliding.value] = player.is_colliding
    out[Attribute.SeeAnyReachableItemAndWantIt.value] = player.target_item != NO_INDEX
    out[Attribute.AgentHealth.value] = shooter.quantize_health(player.health)
    out[Attribute.CanRunAlongMedKit.value] = player.target_medkit != NO_INDEX
