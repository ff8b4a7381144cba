"""Trains a small network on scikit-learn's images of digits: python digits.py [device]

It needs `pip install scikit-learn`.
"""

import sys

import numweft as nw
from numweft import nn, optim
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

BATCH = 64
EPOCHS = 20


def train(device: str) -> float:
    """The accuracy on the quarter of the images that training does not see."""
    images, digits = load_digits(return_X_y=True)
    parts = train_test_split((images / 16).astype("float32"), digits, random_state=0)
    x, held_out, labels, held_out_labels = (nw.asarray(part, device=device) for part in parts)

    nn.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10)).to_device(device)
    optimizer = optim.AdamW(model.parameters(), lr=0.01)

    @nw.compile
    def step(x: nw.Tensor, labels: nw.Tensor) -> nw.Tensor:
        loss = nn.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return nw.stop_gradient(loss)

    for epoch in range(1, EPOCHS + 1):
        for start in range(0, len(x) - BATCH + 1, BATCH):
            loss = step(x[start : start + BATCH], labels[start : start + BATCH])
        print(f"\repoch {epoch}/{EPOCHS}: loss {loss.item():.4f}", end="", flush=True)
    print()
    return float(nw.mean(nw.argmax(model(held_out), axis=1) == held_out_labels))


if __name__ == "__main__":
    chosen = sys.argv[1] if len(sys.argv) > 1 else str(nw.best_device())
    print(f"held-out accuracy on {chosen}: {train(chosen):.1%}")
