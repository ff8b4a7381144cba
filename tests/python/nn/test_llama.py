"""The Llama examples, on a small random model, against the same model written out in PyTorch."""

import json
import runpy
import subprocess
from pathlib import Path

import gguf
import numweft as nw
import pytest
import torch
from safetensors.numpy import save_file
from support import assert_close, normal, put
from torch.nn import functional

import numpy as np

ROOT = Path(__file__).parents[3]
PROGRAM = runpy.run_path(str(ROOT / "examples/llama.py"))
WORDS, WIDTH, HIDDEN, HEADS, KEY_HEADS, HEAD = 50, 64, 96, 4, 2, 16
BASE, WINDOW, PROMPT = 500.0, 6, [3, 41, 7, 7, 19]
# The hub's name, GGUF's name and the shape.
BLOCK = [
    ("input_layernorm", "attn_norm", (WIDTH,)),
    ("self_attn.q_proj", "attn_q", (HEADS * HEAD, WIDTH)),
    ("self_attn.k_proj", "attn_k", (KEY_HEADS * HEAD, WIDTH)),
    ("self_attn.v_proj", "attn_v", (KEY_HEADS * HEAD, WIDTH)),
    ("self_attn.o_proj", "attn_output", (WIDTH, HEADS * HEAD)),
    ("post_attention_layernorm", "ffn_norm", (WIDTH,)),
    ("mlp.gate_proj", "ffn_gate", (HIDDEN, WIDTH)),
    ("mlp.up_proj", "ffn_up", (HIDDEN, WIDTH)),
    ("mlp.down_proj", "ffn_down", (WIDTH, HIDDEN)),
]
LAYERS = [
    ("model.embed_tokens", "token_embd", (WORDS, WIDTH)),
    *[(f"model.layers.{i}.{a}", f"blk.{i}.{b}", shape) for i in range(2) for a, b, shape in BLOCK],
    ("model.norm", "output_norm", (WIDTH,)),
    ("lm_head", "output", (WORDS, WIDTH)),
]
SCALING = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
Q8 = gguf.GGMLQuantizationType.Q8_0


class Reference:
    """A plain model has a head of its own. The other is tied, scales its rope, and has a window."""

    def __init__(self, is_plain):
        self.is_plain = is_plain
        self.layers = LAYERS if is_plain else LAYERS[:-1]
        # q8_0 holds these values exactly, so all files have the same model.
        self.weights = {
            name: gguf.dequantize(gguf.quantize(normal(seed, *shape) / 4, Q8), Q8)
            for seed, (name, _, shape) in enumerate(self.layers)
        }
        self.plain = BASE ** -(np.arange(0, HEAD, 2) / HEAD)
        wavelengths = 2 * np.pi / self.plain
        smooth = (32 / wavelengths - 1) / 3
        between = (1 - smooth) * self.plain / 8 + smooth * self.plain
        scaled = np.select(
            [wavelengths < 8, wavelengths > 32], [self.plain, self.plain / 8], between
        )
        self.frequencies = self.plain if is_plain else scaled

    def logits(self, tokens):
        w = {name: torch.tensor(x).double() for name, x in self.weights.items()}
        places = torch.arange(len(tokens))
        angles = (places[:, None] * torch.tensor(self.frequencies)).repeat(1, 2)
        behind = places[:, None] - places
        mask = (behind >= 0) & (behind < (len(tokens) if self.is_plain else WINDOW))

        def rotate(x):
            first, second = x.chunk(2, -1)
            return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()

        x = w["model.embed_tokens"][tokens]
        for i in range(2):
            first, *attention, out, second, gate, up, down = (
                w[f"model.layers.{i}.{n}"] for n, *_ in BLOCK
            )
            y = functional.rms_norm(x, (WIDTH,), first, 1e-5)
            q, k, v = ((y @ m.T).unflatten(1, (-1, HEAD)).transpose(0, 1) for m in attention)
            y = functional.scaled_dot_product_attention(
                rotate(q), rotate(k), v, mask, enable_gqa=True
            )
            x = x + y.transpose(0, 1).flatten(1) @ out.T
            y = functional.rms_norm(x, (WIDTH,), second, 1e-5)
            x = x + (functional.silu(y @ gate.T) * (y @ up.T)) @ down.T
        head = w.get("lm_head", w["model.embed_tokens"])
        return (functional.rms_norm(x, (WIDTH,), w["model.norm"], 1e-5) @ head.T).numpy()

    def assert_greedy(self, sequel, count, slack):
        """Each token's logit is within `slack` of the largest, as near ties may fall either way."""
        assert len(sequel) == count
        logits = self.logits(PROMPT + sequel)[len(PROMPT) - 1 : -1]
        assert_close(logits[range(count), sequel], logits.max(1), 0, slack)

    def write_folder(self, folder):
        save_file(
            {f"{name}.weight": x for name, x in self.weights.items()}, folder / "model.safetensors"
        )
        config = {"model_type": "llama", "num_hidden_layers": 2, "rms_norm_eps": 1e-5}
        config |= {"num_attention_heads": HEADS, "num_key_value_heads": KEY_HEADS}
        config |= {"max_position_embeddings": 99, "rope_theta": BASE, "rope_scaling": None}
        if not self.is_plain:
            scaling = SCALING | {"original_max_position_embeddings": 32}
            config |= {"model_type": "mistral", "rope_scaling": scaling, "sliding_window": WINDOW}
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    def write_gguf(self, folder):
        writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
        writer.add_block_count(2)
        writer.add_head_count(HEADS)
        writer.add_head_count_kv(KEY_HEADS)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_context_length(99)
        writer.add_rope_freq_base(BASE)
        if not self.is_plain:
            writer.add_sliding_window(WINDOW)
            writer.add_tensor(
                "rope_freqs.weight", (self.plain / self.frequencies).astype("float32")
            )
        for theirs, name, shape in self.layers:
            x = self.weights[theirs]
            if name.endswith(("_q", "_k")):
                x = x.reshape(-1, 2, HEAD // 2, WIDTH).swapaxes(1, 2).reshape(shape)
            is_matrix = len(shape) == 2
            writer.add_tensor(
                f"{name}.weight",
                gguf.quantize(x, Q8) if is_matrix else x,
                raw_dtype=Q8 if is_matrix else None,
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return folder / "model.gguf"


@pytest.fixture(params=["plain folder", "plain gguf", "scaled folder", "scaled gguf"])
def stored(request, tmp_path):
    kind, where = request.param.split()
    reference = Reference(kind == "plain")
    return reference, getattr(reference, f"write_{where}")(tmp_path)


def slack_for(path):
    """A product with quantised weights may round its other operand to 8 bits."""
    return 1e-4 if path.is_dir() else 0.1


def test_the_python_program_agrees_with_pytorch(device, stored):
    reference, path = stored
    model, tokens = PROGRAM["load"](path, device), PROMPT * 2
    places = nw.arange(len(tokens), device=device)
    states = model.states(put([tokens], device), places, model.new_cache(len(tokens)))
    assert_close(model.logits(states)[0], reference.logits(tokens), 0, slack_for(path))
    reference.assert_greedy(list(PROGRAM["generate"](model, PROMPT, 8)), 8, slack_for(path))


@pytest.mark.skipif(not (ROOT / "build" / "llama").exists(), reason="the examples are not built")
def test_the_cpp_program_agrees_with_pytorch_and_draws_as_python_does(stored):
    reference, path = stored

    def run(*options):
        command = [
            ROOT / "build" / "llama",
            path,
            *PROMPT,
            "--tokens",
            8,
            "--device",
            "cpu",
            *options,
        ]
        return list(map(int, subprocess.check_output(list(map(str, command))).split()))

    reference.assert_greedy(run("--temperature", 0), 8, slack_for(path))
    drawn = PROGRAM["generate"](PROGRAM["load"](path, "cpu"), PROMPT, 8, 2.0, 0.8, 5)
    assert run("--temperature", 2, "--top-p", 0.8, "--seed", 5) == list(drawn)


def test_sampling_draws_from_the_nucleus_alone(device):
    logits, rng = (
        nw.log(put(np.float32([0.1, 0.5, 0.15, 0.25]), device)),
        nw.random.default_rng(0, device),
    )
    draws = nw.vmap(lambda _: PROGRAM["sample"](logits, 1.0, 0.7, rng))(
        nw.arange(4000, device=device)
    )
    assert_close(np.bincount(draws.numpy(), minlength=4) / 4000, [0, 2 / 3, 0, 1 / 3], 0.06)


def test_a_model_of_another_family_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gemma"}')
    with pytest.raises(ValueError, match="type is 'gemma'"):
        PROGRAM["load"](tmp_path, "cpu")
