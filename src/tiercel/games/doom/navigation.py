"""Pathfinding on a grid rasterized from a map's sectors. Lengths are in Doom map units."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from tiercel.array_types import Bools, Doubles, Ints

Point = tuple[float, float]

_PIXEL_SIZE, _PIXELS_PER_CELL = 4, 4
_CELL_SIZE = _PIXEL_SIZE * _PIXELS_PER_CELL
_PLAYER_RADIUS, _PLAYER_HEIGHT, _MAX_STEP_HEIGHT = 16, 56, 24
_WALL_PENALTY = 2.0  # The extra cost of a cell next to a wall, which keeps paths off corners.
_MAX_PIXEL_COUNT = 2**24
_PATH_CACHE_SIZE = 512  # Goal cells.


class Navigator:
    """A graph of walkable cells. It is directed: a player can drop off a ledge but not climb it."""

    def __init__(self, sectors: Sequence[Any], start: Point) -> None:
        self._origin, floor_heights = _compute_floor_heights(sectors)
        is_walkable = np.isfinite(floor_heights)
        cell_costs = 1 + _WALL_PENALTY * ~ndimage.binary_erosion(is_walkable, np.ones((3, 3)))
        graph = _build_graph(floor_heights, cell_costs)
        _, component_labels = connected_components(graph, connection="strong")
        self._shape = floor_heights.shape
        self._nearest_cells = _find_nearest_cells(is_walkable)
        # Use only the strongly connected component of start, so that every path has a way back.
        is_reachable = component_labels == component_labels[self.find_cell(start)]
        self._nearest_cells = _find_nearest_cells(is_reachable.reshape(self._shape))
        self.cells: Ints = np.flatnonzero(is_reachable)
        self._reverse_graph = graph.T.tocsr()
        self._get_paths = lru_cache(_PATH_CACHE_SIZE)(self._compute_paths)

    def find_cell(self, point: Point) -> int:
        """Return the reachable cell that is nearest to point."""
        column = min(max(round((point[0] - self._origin[0]) / _CELL_SIZE), 0), self._shape[0] - 1)
        row = min(max(round((point[1] - self._origin[1]) / _CELL_SIZE), 0), self._shape[1] - 1)
        return int(self._nearest_cells[column, row])

    def get_cell_center(self, cell: int) -> Point:
        column, row = divmod(cell, self._shape[1])
        return self._origin[0] + column * _CELL_SIZE, self._origin[1] + row * _CELL_SIZE

    def get_path_length(self, cell: int, goal_cell: int) -> float:
        """Return the length of the shortest path, including wall penalties."""
        return float(self._get_paths(goal_cell)[0][cell])

    def get_lookahead_point(self, cell: int, goal_cell: int, cell_count: int) -> Point:
        """Return the point that is cell_count cells along the path from cell to goal_cell."""
        next_cells = self._get_paths(goal_cell)[1]
        for _ in range(cell_count):
            cell = cell if next_cells[cell] < 0 else int(next_cells[cell])
        return self.get_cell_center(cell)

    def _compute_paths(self, goal_cell: int) -> tuple[Doubles, Ints]:
        """Return, for each cell, the path length to goal_cell and the next cell on that path."""
        path_lengths, next_cells = dijkstra(
            self._reverse_graph, indices=goal_cell, return_predecessors=True
        )
        return path_lengths.astype(np.float32), next_cells


def _compute_floor_heights(sectors: Sequence[Any]) -> tuple[Point, Doubles]:
    """Return the grid's origin and each cell's floor height, which is inf if no player fits."""
    sector_lines = [
        np.array([(line.x1, line.y1, line.x2, line.y2, line.is_blocking) for line in sector.lines])
        for sector in sectors
    ]
    vertices = np.vstack([lines[:, :4].reshape(-1, 2) for lines in sector_lines if len(lines)])
    origin = vertices.min(axis=0) - _PIXEL_SIZE
    shape = ((vertices.max(axis=0) - origin) // _PIXEL_SIZE + 3).astype(int)
    if shape.prod() > _MAX_PIXEL_COUNT:
        width, height = shape * _PIXEL_SIZE
        raise ValueError(
            f"The map measures {width:,} by {height:,} units; the maximum area is about 16,000 by "
            "16,000. Set map_name to a deathmatch map."
        )
    floor_heights, ceiling_heights = np.full(shape, np.inf), np.full(shape, -np.inf)
    walls = np.zeros(shape, bool)
    for sector, lines in zip(sectors, sector_lines, strict=True):
        if not len(lines):
            continue
        pixel_lines = (lines[:, :4] - np.tile(origin, 2)) / _PIXEL_SIZE
        is_inside = _rasterize_polygon(pixel_lines, shape)
        floor_heights[is_inside] = sector.floor_height
        ceiling_heights[is_inside] = sector.ceiling_height
        for x1, y1, x2, y2 in pixel_lines[lines[:, 4] > 0]:
            samples = np.linspace((x1, y1), (x2, y2), int(2 * np.hypot(x2 - x1, y2 - y1)) + 2)
            walls[tuple(np.rint(samples).astype(int).T)] = True
    floor_heights[walls] = np.inf
    # The highest floor and the lowest ceiling within a player's bounding box apply to it.
    box_size = 2 * _PLAYER_RADIUS // _PIXEL_SIZE + 1
    cell_centers = np.s_[::_PIXELS_PER_CELL, ::_PIXELS_PER_CELL]
    floor_heights = ndimage.maximum_filter(floor_heights, box_size)[cell_centers]
    ceiling_heights = ndimage.minimum_filter(ceiling_heights, box_size)[cell_centers]
    floor_heights[ceiling_heights < floor_heights + _PLAYER_HEIGHT] = np.inf
    return (origin[0], origin[1]), floor_heights


def _rasterize_polygon(lines: Doubles, shape: Ints) -> Bools:
    """Return a mask of the pixels that lines enclose, by the even-odd rule."""
    crossings = np.zeros(shape, np.uint8)
    for x1, y1, x2, y2 in lines:
        rows = np.arange(int(np.ceil(min(y1, y2))), int(np.ceil(max(y1, y2))))
        if len(rows):
            crossings[np.ceil(x1 + (rows - y1) * (x2 - x1) / (y2 - y1)).astype(int), rows] ^= 1
    return np.bitwise_xor.accumulate(crossings, axis=0) > 0


def _build_graph(floor_heights: Doubles, cell_costs: Doubles) -> Any:
    """Return the sparse adjacency matrix of the 8-connected grid. Border cells must be inf."""
    heights, row_count = floor_heights.ravel(), floor_heights.shape[1]
    walkable_cells, edges = np.flatnonzero(np.isfinite(heights)), []
    for column_offset in (-row_count, 0, row_count):
        for row_offset in (-1, 0, 1):
            offset = column_offset + row_offset
            crossed_cells = walkable_cells[:, None] + [column_offset, row_offset, offset]
            max_heights = heights[crossed_cells].max(axis=1)
            cells = walkable_cells[max_heights <= heights[walkable_cells] + _MAX_STEP_HEIGHT]
            length = _CELL_SIZE * np.hypot(column_offset / row_count, row_offset)
            edges.append((length * cell_costs.ravel()[cells], cells, cells + offset))
    weights, sources, targets = map(np.concatenate, zip(*edges, strict=True))
    return sparse.csr_array((weights, (sources, targets)), (heights.size, heights.size))


def _find_nearest_cells(mask: Bools) -> Ints:
    """Return, for each cell, the flat index of the nearest cell in which mask is True."""
    indices = ndimage.distance_transform_edt(~mask, return_distances=False, return_indices=True)
    return np.asarray(np.ravel_multi_index(tuple(indices), mask.shape))
