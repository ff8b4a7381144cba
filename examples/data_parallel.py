"""Trains a small network, with a share of each batch on every rank.

mpirun -n 2 python examples/data_parallel.py
"""

import numweft as nw
from numweft import nn, optim

BATCH = 240


def train(
    group: nw.distributed.Group, device: nw.Device | str, steps: int = 200
) -> list[nw.Tensor]:
    # The same seeds give every rank the same weights and the same batches.
    nn.manual_seed(0)
    rng = nw.random.default_rng(0, device)
    layers = [nn.Linear(2, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 1)]
    model = nn.Sequential(*layers).to_device(device)
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    averager = nw.distributed.GradientAverager(group, model.parameters())

    for step in range(steps):
        x = nw.split(rng.uniform(-2, 2, (BATCH, 2)), group.size)[group.rank]
        loss = nn.mse_loss(model(x)[:, 0], nw.sin(x[:, 0] + x[:, 1]))
        loss.backward()
        averager.finish()
        optimizer.step()
        optimizer.zero_grad()
        if step % 50 == 0:
            mean = group.all_reduce(nw.stop_gradient(loss), "mean")
            if group.rank == 0:
                print(f"step {step}: loss {mean.item():.4f}")
    return model.parameters()


if __name__ == "__main__":
    world = nw.distributed.init()
    train(world, world.device())
