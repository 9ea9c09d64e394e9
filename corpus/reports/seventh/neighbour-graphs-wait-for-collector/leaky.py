"""Build a region graph for each image tile and pool the region features along its edges."""

import networkx as nx
import numpy as np

TILES, REGIONS = 1500, 6


def region_graph(rng):
    graph = nx.Graph()
    for region in range(REGIONS):
        graph.add_node(region, pixels=rng.random((96, 96, 3), dtype=np.float32))
    graph.add_edges_from((region, (region + 1) % REGIONS) for region in range(REGIONS))
    return graph


def contrast(graph):
    colours = {region: pixels.mean((0, 1)) for region, pixels in graph.nodes(data="pixels")}
    gaps = [np.abs(colours[a] - colours[b]).sum() for a, b in graph.edges]
    return float(np.mean(gaps))


def main():
    rng = np.random.default_rng(0)
    total = 0.0
    for _tile in range(TILES):
        graph = region_graph(rng)
        total += contrast(graph)
    print(f"mean contrast {total / TILES:.5f}")


if __name__ == "__main__":
    main()
