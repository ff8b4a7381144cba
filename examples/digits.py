"""Trains a small network on scikit-learn's images of digits: python digits.py [device]

It needs `pip install scikit-learn`.
"""

import itertools
import sys

import numweft as nw
from numweft import nn
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

type Layers = list[tuple[nw.Tensor, nw.Tensor]]

SIZES = [64, 128, 10]
BATCH = 64
EPOCHS = 20
RATE = 0.4


def predict(layers: Layers, x: nw.Tensor) -> nw.Tensor:
    for weight, bias in layers[:-1]:
        x = nn.linear(x, weight, bias, activation="relu")
    return nn.linear(x, *layers[-1])


def loss(layers: Layers, x: nw.Tensor, labels: nw.Tensor) -> nw.Tensor:
    return nn.cross_entropy(predict(layers, x), labels)


@nw.compile
def step(layers: Layers, x: nw.Tensor, labels: nw.Tensor) -> None:
    gradients = nw.grad(loss)(layers, x, labels)
    for array, gradient in zip(itertools.chain(*layers), itertools.chain(*gradients), strict=True):
        array[...] -= RATE * gradient


def train(device: str) -> float:
    """The accuracy on the quarter of the images that training does not see."""
    images, digits = load_digits(return_X_y=True)
    parts = train_test_split((images / 16).astype("float32"), digits, random_state=0)
    x, held_out, labels, held_out_labels = (nw.asarray(part, device=device) for part in parts)

    generator = nw.random.default_rng(0, device=device)
    layers = [
        (generator.standard_normal((n, m)) * (2 / m) ** 0.5, nw.zeros(n, device=device))
        for m, n in itertools.pairwise(SIZES)
    ]
    for _ in range(EPOCHS):
        for start in range(0, len(x) - BATCH + 1, BATCH):
            step(layers, x[start : start + BATCH], labels[start : start + BATCH])
    return float(nw.mean(nw.argmax(predict(layers, held_out), axis=1) == held_out_labels))


if __name__ == "__main__":
    chosen = sys.argv[1] if len(sys.argv) > 1 else str(nw.best_device())
    print(f"held-out accuracy on {chosen}: {train(chosen):.1%}")
