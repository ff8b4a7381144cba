"""Finds the sentence that is closest in meaning to a question, with MiniLM from its ONNX file.

    python examples/embed.py [QUESTION]

It needs `pip install huggingface_hub "tokenizers>=1"`, and downloads 90 MB.
"""

import sys

import numweft as nw
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The train to Lyon leaves at nine.",
    "Knead the dough, and leave it to rise for an hour.",
    "Graphics cards multiply matrices quickly.",
]


def embed(model: nw.onnx.Model, tokenizer: Tokenizer, sentences: list[str]) -> nw.Tensor:
    """A unit vector for each sentence: the mean of the vectors of its tokens."""
    tokenizer.padding = Padding()
    encoded = tokenizer.compile().encode_batch(sentences)
    mask = nw.asarray([each.attention_mask for each in encoded], device=model.device)
    inputs = {
        "input_ids": [each.ids for each in encoded],
        "attention_mask": mask,
        "token_type_ids": nw.zeros_like(mask),
    }
    sums = nw.sum(model.run(inputs)["last_hidden_state"] * mask[..., None], axis=1)
    return sums / nw.linalg.vector_norm(sums, axis=1, keepdims=True)


def main() -> None:
    question = sys.argv[1] if len(sys.argv) > 1 else "How do I bake bread?"
    model = nw.onnx.load(hf_hub_download(MODEL, "onnx/model.onnx"), nw.best_device())
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    vectors = embed(model, tokenizer, [question, *SENTENCES])
    similarities = (vectors[1:] @ vectors[0]).tolist()
    for similarity, sentence in sorted(zip(similarities, SENTENCES, strict=True), reverse=True):
        print(f"{similarity:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
