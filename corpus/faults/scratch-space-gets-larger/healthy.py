import numpy as np

features = np.ones((50_000, 1000))


def summarise(node_count):
    messages = [features[node : node + 8] * 0.5 for node in range(node_count)]
    return messages[-1] + messages[0]


for graph in range(1, 120):
    summary = summarise(20 * graph)
