"""Attention in PyTorch's plain operations, with all of our options."""

import torch
from against_pytorch import check
from numweft import nn
from support import put

import numpy as np


def shapes(batch, heads, key_heads, queries, keys, width, value_width=None):
    return [
        (batch, heads, queries, width),
        (batch, key_heads, keys, width),
        (batch, key_heads, keys, value_width or width),
    ]


def visible(queries, keys, causal=False, window=None, key_lengths=None, query_lengths=None):
    key_lengths, query_lengths = (
        torch.tensor(most if lengths is None else lengths).reshape(-1, 1, 1, 1)
        for lengths, most in [(key_lengths, keys), (query_lengths, queries)]
    )
    key, query = torch.arange(keys), torch.arange(queries)[:, None]
    age = query + key_lengths - query_lengths - key
    seen = (key < key_lengths) & (query < query_lengths)
    return seen & (age >= 0) & (age < (window or keys)) if causal or window else seen


def reference(q, k, v, mask=None, scale=None, softcap=None, kept=1, **limits):
    """`kept` multiplies the weights, as dropout does."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if mask is not None:
        mask = torch.as_tensor(mask)
        scores = scores + (torch.where(mask, 0.0, -np.inf) if mask.dtype == torch.bool else mask)
    scores = scores.masked_fill(~visible(q.shape[2], k.shape[2], **limits), -np.inf)
    is_blind = (scores == -np.inf).all(-1, keepdim=True)
    return (scores.masked_fill(is_blind, 0).softmax(-1) * ~is_blind * kept) @ v


def on_device(options, device):
    return {
        name: put(x, device) if isinstance(x, (np.ndarray, list)) else x
        for name, x in options.items()
    }


def check_attention(arrays, device, dtype="float32", **options):
    moved = on_device(options, device)
    check(
        lambda *x: nn.attention(*x, **moved),
        lambda *x: reference(*x, **options),
        arrays,
        device,
        dtype,
    )
