"""The rows of attention, convolution and GPT-2."""

import functools
from collections.abc import Callable

import numweft as nw
import torch
from torch.nn import functional

from bench.rows import OURS, Field, Row, check, contender, peer_device, random_inputs, to_ours
from bench.streaming import Work
from bench.timing import Contender, race
from examples import gpt2

type Weights = dict[str, torch.Tensor]

WORDS, PLACES, WIDTH, HEADS, DEPTH = 50257, 1024, 768, 12, 12
PROMPT, SEQUEL = 8, 56


def attention(shape: tuple[int, ...], dtype: str, causal: bool) -> Row:
    def theirs(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        attend = functools.partial(functional.scaled_dot_product_attention, is_causal=causal)
        if q.dtype != torch.float64:
            return attend(q, k, v)
        # The reference stores its scores.
        return torch.cat(
            [attend(*item) for item in zip(*(x.split(1) for x in (q, k, v)), strict=True)]
        )

    ours = functools.partial(nw.nn.attention, causal=causal)
    name = "x".join(map(str, shape)) + " causal" * causal
    flops = (2 if causal else 4) * shape[0] * shape[1] * shape[2] ** 2 * shape[3]
    return Work(name, [shape] * 3, ours, theirs, dtype=dtype, flops=flops).row("attention")


def convolution(batch: int) -> Row:
    return Work(
        f"conv2d {batch}x128x56x56 by 128 3x3",
        [(batch, 128, 56, 56), (128, 128, 3, 3)],
        functools.partial(nw.nn.conv2d, padding=1),
        functools.partial(functional.conv2d, padding=1),
        flops=2 * batch * 128 * 128 * 56 * 56 * 9,
    ).row("algorithms")


def random_model(device: str) -> tuple[gpt2.Weights, Weights]:
    layers = {"ln_f": (WIDTH,)}
    for i in range(DEPTH):
        layers |= {
            f"h.{i}.ln_1": (WIDTH,),
            f"h.{i}.ln_2": (WIDTH,),
            f"h.{i}.attn.c_attn": (3 * WIDTH, WIDTH),
            f"h.{i}.attn.c_proj": (WIDTH, WIDTH),
            f"h.{i}.mlp.c_fc": (4 * WIDTH, WIDTH),
            f"h.{i}.mlp.c_proj": (WIDTH, 4 * WIDTH),
        }
    shapes = {"wte.0": (WORDS, WIDTH), "wpe.weight": (PLACES, WIDTH)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    dtype = "bfloat16" if device.startswith("cuda") else "float32"
    normals = random_inputs(list(shapes.values()), dtype, device)[0]
    theirs = {
        name: x * 0.02 + (name.endswith("weight") and x.ndim == 1)
        for name, x in zip(shapes, normals, strict=True)
    }
    return {name: to_ours(x, device).copy() for name, x in theirs.items()}, theirs


def their_states(
    weights: Weights, tokens: torch.Tensor, start: int = 0, cache: torch.Tensor | None = None
) -> torch.Tensor:
    def norm(x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.layer_norm(x, (WIDTH,), *gpt2.layer(weights, name))

    def linear(x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.linear(x, *gpt2.layer(weights, name))

    batch, length = tokens.shape
    end = start + length
    x = functional.embedding(tokens, weights["wte.0"]) + weights["wpe.weight"][start:end]
    for i in range(DEPTH):
        y = linear(norm(x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn")
        q, k, v = (
            part.view(batch, length, HEADS, -1).transpose(1, 2) for part in y.split(WIDTH, 2)
        )
        if cache is not None:
            cache[i, 0, :, :, start:end], cache[i, 1, :, :, start:end] = k, v
            k, v = cache[i, :, :, :, :end]
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=length > 1)
        x = x + linear(y.transpose(1, 2).reshape(x.shape), f"h.{i}.attn.c_proj")
        y = linear(norm(x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc")
        x = x + linear(functional.gelu(y, approximate="tanh"), f"h.{i}.mlp.c_proj")
    return norm(x, "ln_f")


def their_logits(weights: Weights, tokens: torch.Tensor) -> torch.Tensor:
    return functional.linear(their_states(weights, tokens), weights["wte.0"])


def our_logits(weights: gpt2.Weights, tokens: nw.Tensor) -> nw.Tensor:
    places = nw.arange(tokens.shape[1], device=tokens.device)
    return gpt2.logits(weights, gpt2.transform(weights, HEADS, tokens, places))


def random_tokens(shape: tuple[int, int], device: str) -> torch.Tensor:
    tokens = torch.randint(WORDS, shape, generator=torch.Generator().manual_seed(0))
    return tokens.to(peer_device(device))


def errors_of(ours: gpt2.Weights, theirs: Weights, device: str) -> dict[str, float]:
    """Of the logits of a short text."""
    tokens = random_tokens((1, 64), device)
    contenders = [
        contender(OURS, our_logits, [[ours, to_ours(tokens, device)]]),
        contender("PyTorch", their_logits, [[theirs, tokens]]),
    ]
    expected = their_logits({name: x.double() for name, x in theirs.items()}, tokens)
    return check(contenders, expected, 3e-2 if device.startswith("cuda") else 1e-5)


def decoding(device: str) -> Field:
    """From a prompt of 8 tokens to 56 more. Our trace is part of the time."""
    ours, theirs = random_model(device)
    prompt = random_tokens((1, PROMPT), device)

    @torch.inference_mode()
    def their_text() -> list[int]:
        cache = theirs["wte.0"].new_empty((DEPTH, 2, 1, HEADS, PROMPT + SEQUEL, WIDTH // HEADS))
        tokens, start, text = prompt, 0, []
        for _ in range(SEQUEL):
            states = their_states(theirs, tokens, start, cache)[:, -1:]
            start += tokens.shape[1]
            tokens = functional.linear(states, theirs["wte.0"]).argmax(-1)
            text.append(int(tokens))
        return text

    contenders = [
        contender(OURS, lambda: list(gpt2.generate(ours, HEADS, prompt[0].tolist(), SEQUEL)), [[]]),
        contender("PyTorch", their_text, [[]]),
    ]
    return Field(
        contenders, errors_of(ours, theirs, device), "the peer is eager", allows_graphs=False
    )


def peak_memory(contenders: list[Contender], device: str) -> str:
    """What each needs in its first call, beyond the weights."""
    nw.empty_cache(device)
    torch.cuda.reset_peak_memory_stats()
    own, other = nw.memory_stats(device).allocated_bytes, torch.cuda.memory_allocated()
    for each in contenders:
        each.calls[0]()
    own, other = nw.memory_stats(device).peak_bytes - own, torch.cuda.max_memory_allocated() - other
    return f"{own / 1e9:.2f} GB against its {other / 1e9:.2f}"


def whole_texts(trains: bool, device: str) -> Field:
    ours, theirs = random_model(device)
    errors = errors_of(ours, theirs, device)
    tokens = random_tokens((1, 256) if device == "cpu" else (8, PLACES), device)

    def our_step(weights: gpt2.Weights, tokens: nw.Tensor) -> None:
        def loss(weights: gpt2.Weights) -> nw.Tensor:
            return nw.nn.cross_entropy(our_logits(weights, tokens), tokens, axis=-1)

        for name, gradient in nw.grad(loss)(weights).items():
            weights[name] -= 1e-4 * gradient

    def their_step(
        weights: Weights, tokens: torch.Tensor, logits: Callable[..., torch.Tensor] = their_logits
    ) -> None:
        arrays = [x.requires_grad_() for x in weights.values()]
        loss = functional.cross_entropy(logits(weights, tokens).flatten(0, 1), tokens.flatten())
        gradients = torch.autograd.grad(loss, arrays)
        with torch.no_grad():
            torch._foreach_sub_(arrays, gradients, alpha=1e-4)

    our_work: Callable[..., object] = our_step if trains else our_logits
    contenders = [
        contender(OURS, nw.compile(our_work), [[ours, to_ours(tokens, device)]]),
        contender("PyTorch", their_step if trains else their_logits, [[theirs, tokens]]),
    ]
    if not device.startswith("cuda"):
        return Field(contenders, errors, "the peer is eager", allows_graphs=False)
    note = f"the peer is eager; {peak_memory(contenders, device)}"
    logits = torch.compile(their_logits)
    compiled = contender(
        "", functools.partial(their_step, logits=logits) if trains else logits, [[theirs, tokens]]
    )
    note += f"; torch.compile takes {race([compiled], device)['']:.0f} µs"
    return Field(contenders, errors, note, allows_graphs=False)


def rows(kind: str) -> list[Row]:
    dtype = "float16" if kind == "cuda" else "float32"
    large = (1, 8, 2048, 128) if kind == "cpu" else (4, 16, 4096, 128)
    texts = "1x256" if kind == "cpu" else "8x1024"
    return [
        attention((1, 64, 512, 64), dtype, causal=False),
        attention(large, dtype, causal=False),
        attention(large, dtype, causal=True),
        convolution(2 if kind == "cpu" else 32),
        Row("GPT-2", f"decoding {SEQUEL} tokens", decoding),
        Row("GPT-2", f"forward pass of {texts}", functools.partial(whole_texts, False)),
        Row("GPT-2", f"training step of {texts}", functools.partial(whole_texts, True)),
    ]
