"""Answers with a Llama-family model: python llama.py "What is the capital of France?" [options]

`--model` is a name on the Hugging Face hub, a folder of safetensors, or a .gguf file. `--help`
lists the other options. It needs `pip install huggingface_hub "tokenizers>=1" jinja2`.
"""

import argparse
import json
import math
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numweft as nw
from numweft import nn

type Cache = list[tuple[nw.Tensor, nw.Tensor]]

# The program uses GGUF's names for the weights. These are the hub's for the same.
HUB_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    r"self_attn.(\w)_proj": r"attn_\1",
    r"mlp.(\w+)_proj": r"ffn_\1",
}


@dataclass
class Llama:
    weights: dict[str, Any]
    depth: int
    heads: int
    key_heads: int
    eps: float
    context: int
    base: float
    # GGUF files order each head so that the pairs which rotate together are neighbours.
    interleaved: bool
    # From Llama 3.1 on, the frequency of each pair is divided by a factor of its own.
    rope_factors: nw.Tensor | None = None
    window: int | None = None

    @property
    def head_width(self) -> int:
        return self.weights["blk.0.attn_q.weight"].shape[0] // self.heads

    def linear(self, name: str, x: nw.Tensor, **options: nw.Tensor) -> nw.Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")
        return nn.linear(x, weight, bias, **options)

    def norm(self, name: str, x: nw.Tensor) -> nw.Tensor:
        return nn.rms_norm(x, self.weights[f"{name}.weight"], self.eps)

    def rotate(self, x: nw.Tensor, places: nw.Tensor) -> nw.Tensor:
        if self.rope_factors is None:
            return nn.rope(x, places, base=self.base, interleaved=self.interleaved)
        # A row of one pair turns by its position, so any angles can be given that way.
        count = len(self.rope_factors)
        frequencies = self.base ** -(nw.arange(count, device=x.device) / count) / self.rope_factors
        shape = x.shape[:-1]
        pairs = x.reshape(*shape, count, 2) if self.interleaved else x.reshape(*shape, 2, count).mT
        return nn.rope(pairs, places[:, None] * frequencies).reshape(x.shape)

    def new_cache(self, length: int) -> Cache:
        words = self.weights["token_embd.weight"]
        shape = (1, self.key_heads, length, self.head_width)
        zeros = nw.zeros(shape, dtype=words.dtype, device=words.device)
        return [(zeros.copy(), zeros.copy()) for _ in range(self.depth)]

    def states(self, tokens: nw.Tensor, places: nw.Tensor, cache: Cache) -> nw.Tensor:
        """The last states of [1, length] tokens at these places. The cache has the earlier ones."""
        x = nn.embedding(tokens, self.weights["token_embd.weight"])
        filled = places[-1:] + 1
        for i, (keys, values) in enumerate(cache):
            y = self.norm(f"blk.{i}.attn_norm", x)
            q, k, v = (self.linear(f"blk.{i}.attn_{name}", y) for name in "qkv")
            q, k, v = (
                z.reshape(*tokens.shape, -1, keys.shape[-1]).swapaxes(1, 2) for z in (q, k, v)
            )
            keys[:, :, places], values[:, :, places] = self.rotate(k, places), v
            q = self.rotate(q, places)
            y = nn.attention(q, keys, values, causal=True, key_lengths=filled, window=self.window)
            y = y.swapaxes(1, 2).reshape(*tokens.shape, -1)
            x = self.linear(f"blk.{i}.attn_output", y, residual=x)
            y = self.norm(f"blk.{i}.ffn_norm", x)
            y = nn.silu_mul(*(self.linear(f"blk.{i}.ffn_{name}", y) for name in ("gate", "up")))
            x = self.linear(f"blk.{i}.ffn_down", y, residual=x)
        return self.norm("output_norm", x)

    def logits(self, states: nw.Tensor) -> nw.Tensor:
        name = "output" if "output.weight" in self.weights else "token_embd"
        return self.linear(name, states).astype("float32")


def require(what: str, value: object, *known: object) -> None:
    if value not in known:
        raise ValueError(f"the model's {what} is {value!r}, but this program takes only {known}")


def read_gguf(path: Path) -> Llama:
    stored = nw.load_metadata(path)
    require("architecture", stored.get("general.architecture"), "llama")
    require("number of parts", stored.get("split.count", 1), 0, 1)
    about = {key.removeprefix("llama."): value for key, value in stored.items()}
    require("number of experts", about.get("expert_count", 0), 0)
    require("rope scaling", about.get("rope.scaling.type", "none"), "none")
    weights, heads = nw.load(path, "cpu"), about["attention.head_count"]
    factors = weights.pop("rope_freqs.weight", None)
    return Llama(
        weights,
        about["block_count"],
        heads,
        about.get("attention.head_count_kv", heads),
        about["attention.layer_norm_rms_epsilon"],
        about["context_length"],
        about.get("rope.freq_base", 10000.0),
        interleaved=True,
        rope_factors=factors,
        window=about.get("attention.sliding_window"),
    )


def read_folder(folder: Path) -> Llama:
    about = json.loads((folder / "config.json").read_text())
    rope = about | (about.get("rope_parameters") or about.get("rope_scaling") or {})
    scaling = rope.get("rope_type", rope.get("type", "default"))
    require("type", about.get("model_type"), "llama", "mistral")
    require("activation", about.get("hidden_act", "silu"), "silu")
    require("rope scaling", scaling, "default", "llama3")
    index, weights = folder / "model.safetensors.index.json", {}
    for name, x in nw.load(
        index if index.exists() else folder / "model.safetensors", "cpu"
    ).items():
        for theirs, ours in HUB_NAMES.items():
            name = re.sub(theirs, ours, name)
        weights[name] = x
    heads = about["num_attention_heads"]
    model = Llama(
        weights,
        about["num_hidden_layers"],
        heads,
        about.get("num_key_value_heads", heads),
        about["rms_norm_eps"],
        about["max_position_embeddings"],
        rope.get("rope_theta", 10000.0),
        interleaved=False,
        window=about.get("sliding_window"),
    )
    if scaling == "llama3":
        # Pairs that turn seldom in the original context are slowed, and the others are kept.
        frequencies = model.base ** -(nw.arange(0, model.head_width, 2) / model.head_width)
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = nw.clip((turns - low) / (high - low), 0, 1)
        model.rope_factors = 1 / (kept + (1 - kept) / rope["factor"])
    return model


def load(path: Path, device: str, dtype: str = "float32", format: str | None = None) -> Llama:
    """A model that computes in `dtype`. With a format, its plain matrices are quantised."""
    model = read_folder(path) if path.is_dir() else read_gguf(path)
    for name, x in model.weights.items():
        x = x.to_device(device)
        is_plain_matrix = isinstance(x, nw.Tensor) and x.ndim == 2
        model.weights[name] = (nw.quantize(x, format) if format and is_plain_matrix else x).astype(
            dtype
        )
    if model.rope_factors is not None:
        model.rope_factors = model.rope_factors.to_device(device)
    return model


def sample(
    logits: nw.Tensor, temperature: float, top_p: float, rng: nw.random.Generator
) -> nw.Tensor:
    """Top-p sampling: a draw from the fewest likeliest tokens whose probability reaches `top_p`."""
    if temperature == 0:
        return nw.argmax(logits)
    chances = nn.softmax(logits / temperature)
    order = nw.argsort(chances, descending=True)
    totals = nw.cumulative_sum(chances[order])
    kept = nw.min(nw.where(totals >= top_p, totals, totals[-1]))
    return order[nw.minimum(nw.sum(totals < kept * rng.random()), len(order) - 1)]


def generate(
    model: Llama,
    prompt: list[int],
    count: int,
    temperature: float = 0,
    top_p: float = 1,
    seed: int | None = None,
) -> Iterator[int]:
    """The `count` tokens that follow the prompt."""
    if not prompt or len(prompt) + count > model.context:
        raise ValueError(f"a prompt is needed, and with its sequel may have {model.context} tokens")
    if not (temperature >= 0 and 0 < top_p <= 1):
        raise ValueError("the temperature must be 0 or more, and top-p above 0 and at most 1")
    cache = model.new_cache(len(prompt) + count)
    device = cache[0][0].device
    rng = nw.random.default_rng(seed, device)

    def next_token(tokens: nw.Tensor, places: nw.Tensor) -> nw.Tensor:
        logits = model.logits(model.states(tokens, places, cache)[0, -1])
        return sample(logits, temperature, top_p, rng).reshape(1, 1)

    def step(token: nw.Tensor, place: nw.Tensor) -> None:
        token[...] = next_token(token, place)
        place += 1

    token = next_token(nw.asarray([prompt], device=device), nw.arange(len(prompt), device=device))
    # The step changes its two arrays in place, so one capture serves every token.
    graph = nw.capture(step, token, nw.asarray([len(prompt)], device=device))
    for i in range(count):
        if i > 0:
            graph.replay()
        yield token.item()


def gguf_tokenizer(about: dict[str, Any]) -> str:
    """The text of a tokenizer.json, for a GGUF file's byte-level BPE."""
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    words = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    splits = {
        "smollm": {"type": "Digits", "individual_digits": True},
        "llama-bpe": {
            "type": "Split",
            "pattern": {"Regex": words},
            "behavior": "Isolated",
            "invert": False,
        },
    }
    kind = about.get("pre")
    if kind not in splits:
        raise ValueError(
            "this file's kind of tokenizer needs --tokenizer, with the model's hub name"
        )
    steps = [splits[kind], byte_level | {"use_regex": kind == "smollm"}]
    # These are GGUF's types of control tokens and of added ones.
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [
        {"id": i, "content": about["tokens"][i], "special": code == 3, **flags}
        for i, code in enumerate(about["token_type"])
        if code in (3, 4)
    ]
    vocabulary = {token: i for i, token in enumerate(about["tokens"])}
    model = {"vocab": vocabulary, "merges": about["merges"], "ignore_merges": kind == "llama-bpe"}
    return json.dumps({
        "version": "1.0",
        "added_tokens": added,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": byte_level,
        "model": {"type": "BPE", **model},
    })  # fmt: skip


@dataclass
class Text:
    """What turns a prompt into tokens, and tells where an answer ends."""

    tokenizer: Any
    template: str | None
    start: int | None
    ends: list[int]
    # Whether `start` goes before plain text, where the tokenizer does not put it there itself.
    adds_start: bool = False

    @staticmethod
    def read(path: Path) -> "Text":
        from tokenizers import Tokenizer

        if not path.is_dir():
            about = {
                re.sub(r"tokenizer\.(ggml\.)?", "", k): x for k, x in nw.load_metadata(path).items()
            }
            tokenizer = Tokenizer.from_str(gguf_tokenizer(about)).compile()
            ends = [about[key] for key in ("eos_token_id", "eot_token_id") if key in about]
            adds_start = about.get("add_bos_token", about["pre"] == "llama-bpe")
            return Text(
                tokenizer, about.get("chat_template"), about.get("bos_token_id"), ends, adds_start
            )
        about = {}
        for name in ["config.json", "generation_config.json", "tokenizer_config.json"]:
            about |= json.loads((path / name).read_text("utf-8")) if (path / name).exists() else {}
        if (path / "chat_template.jinja").exists():
            about["chat_template"] = (path / "chat_template.jinja").read_text("utf-8")
        tokenizer, ends = (
            Tokenizer.from_file(path / "tokenizer.json").compile(),
            about["eos_token_id"],
        )
        ends = ends if isinstance(ends, list) else [ends]
        return Text(tokenizer, about.get("chat_template"), about.get("bos_token_id"), ends)

    def encode(self, prompt: str, is_chat: bool) -> list[int]:
        if not (is_chat and self.template):
            return [self.start] * self.adds_start + self.tokenizer.encode(prompt).ids
        # A template comes with the model, and so runs in a sandbox.
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        chat = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        text = chat.from_string(self.template).render(
            messages=[{"role": "user", "content": prompt}],
            add_generation_prompt=True,
            bos_token="" if self.start is None else self.tokenizer.id_to_token(self.start),
            eos_token=self.tokenizer.id_to_token(self.ends[0]),
        )
        return self.tokenizer.encode(text, add_special_tokens=False).ids


def locate(name: str, *patterns: str) -> Path:
    """A file or a folder, which is downloaded if `name` is the hub's."""
    if Path(name).exists() or name.endswith(".gguf"):
        return Path(name)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.jinja", "*config.json", *patterns]))


def main() -> None:
    parser = argparse.ArgumentParser(description="Answers with a Llama-family model.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokenizer", help="a hub name or a folder, if not the model's own")
    parser.add_argument("--device", default=str(nw.best_device()))
    parser.add_argument("--dtype", help="by default bfloat16 on CUDA, and float32 elsewhere")
    parser.add_argument("--quantize", metavar="FORMAT", help="such as q8_0 or q4_0")
    parser.add_argument("--tokens", type=int, default=200, help="the most that an answer may have")
    parser.add_argument(
        "--temperature", type=float, default=0.3, help="0 takes the likeliest token"
    )
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--seed", type=int)
    parser.add_argument(
        "--raw", action="store_true", help="continue the text, with no chat template"
    )
    given = parser.parse_args()
    dtype = given.dtype or ("bfloat16" if given.device.startswith("cuda") else "float32")
    text = Text.read(locate(given.tokenizer or given.model, "tokenizer.json"))
    model = load(locate(given.model, "model*.safetensors*"), given.device, dtype, given.quantize)
    prompt = text.encode(given.prompt, not given.raw)

    # A character may take several tokens.
    stream, times = text.tokenizer.decode_stream(), [time.perf_counter()]
    for token in generate(model, prompt, given.tokens, given.temperature, given.top_p, given.seed):
        times.append(time.perf_counter())
        if token in text.ends:
            break
        print(stream.step(token) or "", end="", flush=True)
    print()
    # The second token's time includes compiling the step's kernels, so the rate leaves it out.
    if len(times) > 3:
        rate = (len(times) - 3) / (times[-1] - times[2])
        start = f"{len(prompt)} tokens of prompt and compiling took {times[2] - times[0]:.2f} s"
        print(f"{rate:.1f} tokens/s on {given.device}; {start}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (ValueError, OSError) as error:
        sys.exit(f"llama: {error}")
