"""Trains a convolutional network in mixed precision: python convnet.py [device] [checkpoint]

The network computes in bfloat16, and the optimiser keeps float32 master weights. With the path of
a checkpoint, it saves there after each epoch, and resumes from there if the file exists.

It needs `pip install scikit-learn`, for its images of digits.
"""

import sys
import time
from pathlib import Path

import numweft as nw
from numweft import nn, optim
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

BATCH = 64


class ConvNet(nn.Module):
    def __init__(self) -> None:
        self.features = nn.Sequential(self.block(1, 16), self.block(16, 32))
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(32 * 2 * 2, 10))

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))

    def forward(self, images: nw.Tensor) -> nw.Tensor:
        return self.head(self.features(images.astype("bfloat16"))).astype("float32")


def train(device: str, checkpoint: Path | None = None, epochs: int = 10) -> float:
    """The accuracy on the quarter of the images that training does not see."""
    pixels, digits = load_digits(return_X_y=True)
    images = (pixels / 16).astype("float32").reshape(-1, 1, 8, 8)
    parts = train_test_split(images, digits, random_state=0)
    x, held_out, labels, held_out_labels = (nw.asarray(part, device=device) for part in parts)
    steps = len(x) // BATCH

    nn.manual_seed(0)
    model = ConvNet().astype("bfloat16").to_device(device)
    rate = optim.warmup_cosine(0.02, warmup_steps=steps // 2, total_steps=epochs * steps)
    optimizer = optim.AdamW(model.parameters(), rate, weight_decay=0.05)
    done = 0
    if checkpoint is not None and checkpoint.exists():
        stored = nw.load(checkpoint)
        model.load_state_dict(stored, prefix="model.")
        optimizer.load_state_dict(stored, prefix="optimizer.")
        done = int(stored["epochs"])

    @nw.compile
    def step(chosen: nw.Tensor) -> nw.Tensor:
        loss = nn.cross_entropy(model(x[chosen]), labels[chosen])
        loss.backward()
        norm = optim.clip_grad_norm(model.parameters(), 1.0)
        optimizer.step(skip=~nw.isfinite(norm))
        optimizer.zero_grad()
        return nw.stop_gradient(loss)

    for epoch in range(done + 1, epochs + 1):
        start = time.perf_counter()
        order = nw.random.default_rng(epoch, device).permutation(len(x))[: steps * BATCH]
        loss = nw.mean(nw.stack([step(chosen) for chosen in order.reshape(steps, BATCH)])).item()
        speed = steps * BATCH / (time.perf_counter() - start)
        print(
            f"\repoch {epoch}/{epochs}: loss {loss:.4f}, {speed:7.0f} images/s", end="", flush=True
        )
        if checkpoint is not None:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            nw.save(checkpoint, state | {"epochs": nw.asarray(epoch)}, format="safetensors")
    print()
    with nw.no_grad():
        return float(nw.mean(nw.argmax(model.eval()(held_out), axis=1) == held_out_labels))


if __name__ == "__main__":
    chosen = sys.argv[1] if len(sys.argv) > 1 else str(nw.best_device())
    accuracy = train(chosen, Path(sys.argv[2]) if len(sys.argv) > 2 else None)
    print(f"held-out accuracy on {chosen}: {accuracy:.1%}")
