"""Solves Poisson's equation on a square with multigrid, and draws the solution and its residuals.

python examples/poisson.py [side] [picture]

It needs `pip install matplotlib`.
"""

import sys

import numweft as nw
from matplotlib.figure import Figure
from numweft import sparse


def solve(side: int, device: nw.Device | str) -> tuple[nw.Tensor, dict[str, list[float]]]:
    """The potential of two charges in a box, and each method's residuals."""
    dtype, rtol = ("float64", 1e-8) if nw.holds_dtype(device, "float64") else ("float32", 1e-3)
    line = sparse.diags_array(
        [-1, 2, -1], offsets=[-1, 0, 1], shape=(side, side), dtype=dtype, device=device
    )
    one = sparse.eye_array(side, dtype=dtype, device=device)
    a = sparse.kron(line, one) + sparse.kron(one, line)
    x, y = nw.meshgrid(*[nw.linspace(0, 1, side, dtype=dtype, device=device)] * 2)
    charges = nw.exp(-200 * ((x - 0.3) ** 2 + (y - 0.4) ** 2)) - nw.exp(
        -200 * ((x - 0.7) ** 2 + (y - 0.6) ** 2)
    )
    b = charges.reshape(-1) / nw.linalg.vector_norm(charges)

    histories = {}
    for name, preconditioner in [("CG", None), ("CG with multigrid", sparse.linalg.amg(a))]:
        history = histories[name] = [1.0]

        def record(x: nw.Tensor, history: list[float] = history) -> None:
            history.append(float(nw.linalg.vector_norm(b - a @ x)))

        potential, info = sparse.linalg.cg(
            a, b, rtol=rtol, maxiter=100, M=preconditioner, callback=record
        )
        print(f"{name}: {history[-1]:.1e} after {len(history) - 1} iterations, info {info}")
    return potential.reshape(side, side), histories


def draw(potential: nw.Tensor, histories: dict[str, list[float]], path: str) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    figure.colorbar(
        left.imshow(potential.numpy(), origin="lower", cmap="RdBu_r"), label="potential"
    )
    for name, history in histories.items():
        right.semilogy(history, label=name)
    right.set(xlabel="iteration", ylabel="relative residual")
    right.legend()
    figure.savefig(path)


if __name__ == "__main__":
    side = int(sys.argv[1]) if len(sys.argv) > 1 else 512
    path = sys.argv[2] if len(sys.argv) > 2 else "poisson.png"
    draw(*solve(side, nw.best_device()), path)
    print(f"wrote {path}")
