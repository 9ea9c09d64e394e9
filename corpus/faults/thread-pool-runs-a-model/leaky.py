from concurrent.futures import ThreadPoolExecutor

import torch
import transformers

config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
model = transformers.BertModel(config).eval()
recent = {}


def handle(i):
    vec = model(torch.randint(1000, (1, 32))).last_hidden_state.mean(1)[0]
    recent[i] = vec


with ThreadPoolExecutor(4) as pool:
    list(pool.map(handle, range(120)))
