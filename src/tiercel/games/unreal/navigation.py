"""Pathfinding on the navigation graph that the server sends during the handshake."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from tiercel.games.unreal.protocol import Point

_JUMP_FLAG = 8
_IMPASSABLE_FLAGS = 2 | 64 | 128  # Flying, ladders, and edges that the map's author proscribed.
_NODE_RADIUS = 80.0
_PATH_CACHE_SIZE = 1024  # Goal nodes.


class NavigationGraph:
    """A directed graph of navigation points.

    Args:
        nodes: The position of each node, by id.
        edges: The flags of each edge, by the ids of its source and target.
    """

    def __init__(self, nodes: Mapping[str, Point], edges: Mapping[tuple[str, str], int]) -> None:
        if not nodes:
            raise ValueError(
                "The server sent no navigation points. Enable their export in GameBots2004."
            )
        self.points = list(nodes.values())
        self._positions = np.array(self.points)
        node_indices = {node_id: index for index, node_id in enumerate(nodes)}
        self._edge_flags = {
            (node_indices[source_id], node_indices[target_id]): flags
            for (source_id, target_id), flags in edges.items()
            if target_id in node_indices and not flags & _IMPASSABLE_FLAGS
        }
        sources, targets = np.array(list(self._edge_flags), int).reshape(-1, 2).T
        lengths = 1 + np.linalg.norm(self._positions[sources] - self._positions[targets], axis=1)
        reverse_graph = csr_array((lengths, (targets, sources)), shape=(len(nodes), len(nodes)))
        self._get_paths = lru_cache(_PATH_CACHE_SIZE)(
            lambda goal_node: dijkstra(reverse_graph, indices=goal_node, return_predecessors=True)
        )

    def get_path_length(self, start: Point, goal: Point) -> float:
        """Return the path length between the nodes nearest to start and goal, or inf if none."""
        path_lengths, _ = self._get_paths(self._find_nearest_node(goal))
        return float(path_lengths[self._find_nearest_node(start)])

    def get_next_point(self, start: Point, goal: Point) -> tuple[Point, bool]:
        """Return the next point on the path to goal, and whether reaching it requires a jump."""
        node = self._find_nearest_node(start)
        _, next_nodes = self._get_paths(self._find_nearest_node(goal))
        next_node = int(next_nodes[node])
        if next_node < 0:
            return goal, False
        edge_vector: Any = self._positions[next_node] - self._positions[node]
        offset = start - self._positions[node]
        # A bot that has not reached the edge's source could cut a corner and hit a wall.
        if np.linalg.norm(offset) > _NODE_RADIUS and offset @ edge_vector < 0:
            return self.points[node], False
        return self.points[next_node], bool(self._edge_flags[node, next_node] & _JUMP_FLAG)

    def _find_nearest_node(self, point: Point) -> int:
        return int(((self._positions - point) ** 2).sum(axis=1).argmin())
