"""Embeds sentences with MiniLM, and prints how alike they are. Give your own as arguments."""

import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import fusile

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A cat is asleep on the sofa.",
    "The kitten naps on the couch.",
    "The compiler fuses two loops into one.",
    "Loop fusion is a program optimisation.",
]


def tokenize(sentences: list[str]) -> dict[str, NDArray[np.int64]]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()  # To the longest sentence.
    encodings = tokenizer.encode_batch(sentences)
    return {
        "input_ids": np.array([each.ids for each in encodings]),
        "attention_mask": np.array([each.attention_mask for each in encodings]),
        "token_type_ids": np.array([each.type_ids for each in encodings]),
    }


def embed(model: fusile.Model, tokens: dict[str, NDArray[np.int64]]) -> NDArray[np.float64]:
    """The mean of each sentence's token vectors, at unit length."""
    states = model.run(tokens)["last_hidden_state"]
    sums = (states * tokens["attention_mask"][..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    sentences = sys.argv[1:] or SENTENCES
    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokens = tokenize(sentences)

    start = time.perf_counter()
    model = fusile.load(path)
    embed(model, tokens)
    first = time.perf_counter()
    vectors = embed(model, tokens)
    second = time.perf_counter()

    print("Cosine similarity of each sentence to each:")
    for sentence, row in zip(sentences, vectors @ vectors.T, strict=True):
        print(*(f"{similarity:5.2f}" for similarity in row), "", sentence)
    print(f"First result in {first - start:.2f} s, with loading.")
    print(f"Next result in {(second - first) * 1e3:.1f} ms.")


if __name__ == "__main__":
    main()
