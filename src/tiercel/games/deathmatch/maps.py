"""The map layouts and their pathfinding tables."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import shortest_path

from tiercel.array_types import Bools, Floats, Ints

# An item's kind is its index here. Kinds 1 to 3 are also weapon indices; weapon 0 is the pistol.
ITEM_SYMBOLS = "aCFR+"
AMMUNITION, MEDKIT = 0, 4

# '#' wall, 'S' spawn, 'a' ammunition, 'C' chaingun, 'F' flak gun, 'R' rifle, '+' medkit.
MAP_LAYOUTS = {
    "courtyard": """
        ############################
        #S.....#....a.......#.....S#
        #......#............#......#
        #..C...................+...#
        #......#............#......#
        #......####..####..##......#
        ###..###............###..###
        #........##......##........#
        #.+......##..R...##......a.#
        #........##......##........#
        ###..###............###..###
        #......##..####..####......#
        #......#............#......#
        #...a..................F...#
        #......#............#......#
        #S.....#......+.....#.....S#
        ############################
    """,
    "warehouse": """
        ##########################
        #S.........##...........S#
        #..##..##..##..####..##..#
        #..##..##......#..+..##..#
        #....F.........#.........#
        #..##..######..#..####...#
        #..##..#....#.....#..a...#
        #......#.+..#..S..#......#
        #.a....#....####..#..##..#
        #..##................##..#
        #..##..####...C..........#
        #.........#......####..###
        ####..##..#..##..#.......#
        #.....##.....##..#...R...#
        #S.+..##..a..##.........S#
        ##########################
    """,
    "catacombs": """
        ##############################
        #S....#.......+.....#.......S#
        #.....#..###....##..#..###...#
        #..R.....#.......#.......#.a.#
        #.....#..#..###..#..###..#...#
        ###.###..#..#S...#..#........#
        #........#..#.......#..C..####
        #.a..##.....####.####........#
        #....##..##..........###..#..#
        ##.####..##..###..#..#....#..#
        #........+...#....#..#.+..#..#
        #..###..###..#.F..#.......#..#
        #..#......#..#....####.####..#
        #S.#..a......#..............S#
        ##############################
    """,
}


class Map(NamedTuple):
    """A map. Cell indices are row-major; a position (x, y) lies in column x, row y."""

    walls: Bools  # Shape (row_count, column_count).
    floor_cells: Ints  # The cells that are not walls.
    spawn_cells: Ints
    item_cells: Ints
    item_kinds: Ints
    path_lengths: Floats  # [goal, cell] is the length of the shortest path from cell to goal.
    next_cells: Ints  # [goal, cell] is the next cell on that path.


@cache
def load_map(map_name: str) -> Map:
    """Build a map's tables from its layout."""
    if map_name not in MAP_LAYOUTS:
        raise ValueError(f"map_name is {map_name!r}; expected one of {', '.join(MAP_LAYOUTS)}.")
    symbols = np.array([list(row) for row in MAP_LAYOUTS[map_name].split()])
    walls = symbols == "#"
    adjacency_matrix = _build_adjacency_matrix(walls)
    path_lengths, next_cells = shortest_path(adjacency_matrix, return_predecessors=True)
    np.fill_diagonal(next_cells, np.arange(walls.size))
    item_cells = np.flatnonzero(np.isin(symbols, list(ITEM_SYMBOLS)))
    return Map(
        walls=walls,
        floor_cells=np.flatnonzero(~walls),
        spawn_cells=np.flatnonzero(symbols == "S"),
        item_cells=item_cells,
        item_kinds=np.array([ITEM_SYMBOLS.index(symbol) for symbol in symbols.flat[item_cells]]),
        path_lengths=path_lengths.astype(np.float32),
        next_cells=next_cells.astype(np.int64),
    )


def _build_adjacency_matrix(walls: Bools) -> Floats:
    """Return the edge lengths between 8-connected floor cells. No edge cuts a wall's corner."""
    rows, columns = np.indices(walls.shape).reshape(2, -1)
    distances = np.hypot(rows[:, None] - rows, columns[:, None] - columns)
    is_blocked = walls[rows[:, None], columns] | walls.reshape(-1, 1)
    is_edge = (distances < 1.5) & ~is_blocked & ~is_blocked.T
    return np.where(is_edge, distances, 0).astype(np.float32)
