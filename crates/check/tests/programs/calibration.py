"""Sound: a hook collects inputs for one pass and is removed, and a batch's names are not tensors."""

import torch
from torch.utils.data import DataLoader

model = torch.nn.Linear(4, 4)
loader = DataLoader(dataset, num_workers=4)

inputs = []
handle = model.register_forward_pre_hook(lambda module, given: inputs.append(given[0].clone()))
evaluate(model)
handle.remove()

filenames = []
for images, labels, names in loader:
    model(images).sum().backward()
    filenames.extend(names)
for name in filenames:
    print(name)
