"""Puts each vector in a few *cells*, so that two near ones are very likely to share one, and a cell has few others.

A cell is the space around a *centre*. The centres are a sample of the rows' own vectors, so a crowded region gets more
cells, and the size of a cell does not grow with the dataset. Faiss finds a vector's nearest centres in an HNSW graph.
"""

import faiss
import numpy as np

from dj_assets.columnar.arrays import NumpyArray

MAX_ROWS_IN_ONE_CELL = 8192
"""A dataset with no more rows than this is searched exactly."""
ROWS_PER_CENTRE = 128
CELLS_PER_ROW = 4
GRAPH_LINKS = 24
GRAPH_BUILD_BREADTH = 80
GRAPH_SEARCH_BREADTH = 48
NO_CELL = -1


class Cells:
    def __init__(self, centres: NumpyArray | None) -> None:
        """Without centres, there is one cell."""
        self._graph = None
        if centres is not None:
            faiss.omp_set_num_threads(1)  # Several threads would build another graph each time.
            self._graph = faiss.IndexHNSWFlat(centres.shape[1], GRAPH_LINKS, faiss.METRIC_INNER_PRODUCT)
            self._graph.hnsw.efConstruction = GRAPH_BUILD_BREADTH
            self._graph.hnsw.efSearch = GRAPH_SEARCH_BREADTH
            self._graph.add(centres)

    def of(self, vectors: NumpyArray) -> NumpyArray:
        """Return `CELLS_PER_ROW` cells for each vector. Some may be `NO_CELL`."""
        if self._graph is None:
            cells = np.full((len(vectors), CELLS_PER_ROW), NO_CELL)
            cells[:, 0] = 0
            return cells
        faiss.omp_set_num_threads(1)  # This holds for the calling thread, which is one of several workers.
        nearest: NumpyArray = self._graph.search(vectors, CELLS_PER_ROW)[1]
        return nearest
