"""Continues a text with GPT-2: python gpt2.py "Once upon a time" [--model NAME] [--device D]

It needs `pip install huggingface_hub "tokenizers>=1"`.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import numweft as nw
from numweft import nn

type Weights = dict[str, nw.Tensor]
type Cache = list[tuple[nw.Tensor, nw.Tensor]]


def load(folder: Path, device: str, dtype: str = "float32") -> tuple[Weights, int]:
    """The weights, and the number of heads."""
    stored = nw.load(folder / "model.safetensors", device="cpu")
    stored = {name.removeprefix("transformer."): x for name, x in stored.items()}
    # A WebGPU adapter may not hold the table of words as one array.
    words = stored.pop("wte.weight").astype(dtype)
    limit = nw.describe_device(device).largest_array_bytes or words.nbytes
    rows = limit // words[0].nbytes
    for part, first in enumerate(range(0, len(words), rows)):
        stored[f"wte.{part}"] = words[first : first + rows]
    weights = {
        # Decoding reads a matrix fastest with a row for each output.
        name: nw.astype(x.T if x.ndim == 2 and name.startswith("h.") else x, dtype, device=device)
        for name, x in stored.items()
        if not name.endswith((".attn.bias", ".masked_bias", "lm_head.weight"))
    }
    return weights, json.loads((folder / "config.json").read_text())["n_head"]


def layer(weights: Weights, name: str) -> tuple[nw.Tensor, nw.Tensor]:
    return weights[f"{name}.weight"], weights[f"{name}.bias"]


def word_tables(weights: Weights) -> list[nw.Tensor]:
    return [x for name, x in weights.items() if name.startswith("wte.")]


def depth(weights: Weights) -> int:
    return sum(name.endswith("ln_1.bias") for name in weights)


def embed(weights: Weights, tokens: nw.Tensor) -> nw.Tensor:
    *earlier, last = word_tables(weights)
    first = sum(map(len, earlier))
    x = nn.embedding(nw.maximum(tokens - first, 0), last)
    for table in reversed(earlier):
        end, first = first, first - len(table)
        found = nn.embedding(nw.clip(tokens - first, 0, len(table) - 1), table)
        x = nw.where(tokens[..., None] < end, found, x)
    return x


def transform(
    weights: Weights, heads: int, tokens: nw.Tensor, places: nw.Tensor, cache: Cache | None = None
) -> nw.Tensor:
    """The last states of [batch, length] tokens at these places. A cache has the earlier ones'."""
    batch, length = tokens.shape
    x = embed(weights, tokens) + nn.embedding(places, weights["wpe.weight"])
    for i in range(depth(weights)):
        y = nn.layer_norm(x, *layer(weights, f"h.{i}.ln_1"))
        y = nn.linear(y, *layer(weights, f"h.{i}.attn.c_attn"))
        q, k, v = nw.permute_dims(y.reshape(batch, length, 3, heads, -1), (2, 0, 3, 1, 4))
        if cache is None:
            y = nn.attention(q, k, v, causal=True)
        else:
            keys, values = cache[i]
            keys[:, :, places], values[:, :, places] = k, v
            y = nn.attention(q, keys, values, causal=True, key_lengths=places[-1] + 1)
        y = nw.swapaxes(y, 1, 2).reshape(x.shape)
        x = nn.linear(y, *layer(weights, f"h.{i}.attn.c_proj"), residual=x)
        y = nn.layer_norm(x, *layer(weights, f"h.{i}.ln_2"))
        y = nn.linear(y, *layer(weights, f"h.{i}.mlp.c_fc"), activation="gelu_tanh")
        x = nn.linear(y, *layer(weights, f"h.{i}.mlp.c_proj"), residual=x)
    return nn.layer_norm(x, *layer(weights, "ln_f"))


def logits(weights: Weights, states: nw.Tensor) -> nw.Tensor:
    parts = [nn.linear(states, table) for table in word_tables(weights)]
    return nw.concat(parts, axis=-1) if len(parts) > 1 else parts[0]


def generate(weights: Weights, heads: int, prompt: list[int], count: int) -> Iterator[int]:
    """The most likely next token, `count` times."""
    table = weights["wpe.weight"]
    if not prompt or len(prompt) + count > len(table):
        raise ValueError(f"a prompt is needed, and with its sequel may have {len(table)} tokens")
    shape = (1, heads, len(prompt) + count, table.shape[1] // heads)
    empty = nw.empty(shape, dtype=table.dtype, device=table.device)
    cache = [(nw.empty_like(empty), nw.empty_like(empty)) for _ in range(depth(weights))]

    def step(tokens: nw.Tensor, places: nw.Tensor) -> nw.Tensor:
        states = transform(weights, heads, tokens, places, cache)
        return nw.argmax(logits(weights, states[:, -1:]), axis=-1)

    # The place is an array, so one trace serves every token after the prompt. It changes in place,
    # because a replay has least to do when its arguments stay where they were.
    compiled = nw.compile(step)
    tokens = nw.asarray([prompt], device=table.device)
    places = nw.arange(len(prompt), device=table.device)
    place = places[-1:].copy()
    for i in range(count):
        tokens = compiled(tokens, place) if i else step(tokens, places)
        place += 1
        yield tokens.item()


def main() -> None:
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description="Continues a text with GPT-2.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--device", default=str(nw.best_device()))
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--tokens", type=int, default=40)
    arguments = parser.parse_args()
    folder = Path(arguments.model)
    if not folder.is_dir():
        files = ["config.json", "model.safetensors", "tokenizer.json"]
        folder = Path(snapshot_download(arguments.model, allow_patterns=files))
    weights, heads = load(folder, arguments.device, arguments.dtype)
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    # A character may take several tokens.
    stream = tokenizer.decode_stream()
    print(arguments.prompt, end="")
    for token in generate(weights, heads, tokenizer.encode(arguments.prompt).ids, arguments.tokens):
        print(stream.step(token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
