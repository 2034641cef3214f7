"""Published models, each with a stream of requests in which no shape comes twice."""

import itertools
import logging
import random
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from bench.language.files import DECODER, built_folder
from bench.machine import cached_file
from bench.models.zoo import called_as, pretrained, tokens
from bench.runners import Array
from bench.traffic.speech import kokoro_file, kokoro_sentence, loudness, piper_file, piper_sentence

Sizes = tuple[int, ...]
"""Those of a request's open dimensions."""

DECODER_VOCABULARY, DECODER_LAYERS, DECODER_HEADS, DECODER_WIDTH = 49152, 30, 3, 64
PROMPT_LENGTH = 24
SPEECH_WINDOW, SPEECH_STATE = 576, 128


@dataclass(frozen=True)
class Stream:
    name: str
    title: str
    onnx_file: Callable[[], Path]
    make_inputs: Callable[..., dict[str, Array]]
    requests: list[Sizes]
    most_error: float = 1e-3
    """The distance from ONNX Runtime's outputs, as a share of their norm."""
    refused_by: tuple[str, ...] = ()
    """The peers that cannot load it."""
    exact_file: Callable[[], Path] | None = None
    """For a file that lets runners round too roughly to agree. They must agree on this form of it,
    and on the file itself Fusile must stay as near to that as ONNX Runtime does."""
    summarize: Callable[[Array], Array] = np.asarray
    """What is compared of each output."""


def drawn(count: int, *choices: Sequence[int]) -> list[Sizes]:
    return random.Random(0).sample(list(itertools.product(*choices)), count)


def noise(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def minilm_file(name: str = "model") -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))


def half_minilm_file() -> Path:
    """As ONNX Runtime's tool converts it: f16 within, and f32 outputs."""

    def convert(path: Path) -> None:
        import onnx
        from onnxruntime.transformers import float16, onnx_model

        model = float16.convert_float_to_float16(onnx.load(minilm_file()), keep_io_types=True)
        onnx_model.OnnxModel.graph_topological_sort(model.graph)  # It puts its casts last.
        onnx.save(model, path)

    return cached_file("minilm-f16.onnx", minilm_file().resolve().name, convert)


def optimized_minilm_file() -> Path:
    def optimize(path: Path) -> None:
        from onnxruntime.transformers import optimizer

        optimizer.optimize_model(str(minilm_file()), "bert", 12, 384).save_model_to_file(str(path))

    return cached_file("minilm-optimized.onnx", made_by_runtime(), optimize)


def four_bit_minilm_file(form: str) -> Path:
    """`form` is "QOperator", for MatMulNBits, or "QDQ", for int4 and DequantizeLinear."""

    def quantize(path: Path) -> None:
        import onnx
        from onnxruntime.quantization import QuantFormat
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        logging.getLogger(MatMulNBitsQuantizer.__module__).setLevel(logging.WARNING)
        # It would raise the opset to that of int4 without converting the nodes.
        model = onnx.version_converter.convert_version(onnx.load(minilm_file()), 21)
        quantizer = MatMulNBitsQuantizer(model, block_size=32, quant_format=QuantFormat[form])
        quantizer.process()
        onnx.save(quantizer.model.model, path)

    return cached_file(f"minilm-4-bit-{form}.onnx", made_by_runtime(), quantize)


def made_by_runtime() -> tuple[str, str]:
    return minilm_file().resolve().name, metadata.version("onnxruntime")


def decoder_step(new: int, past: int) -> dict[str, Array]:
    cache = noise(DECODER_LAYERS, 2, 1, DECODER_HEADS, past, DECODER_WIDTH)
    return {
        "input_ids": np.random.default_rng(past).integers(DECODER_VOCABULARY, size=(1, new)),
        "attention_mask": np.ones((1, past + new), np.int64),
        "position_ids": np.arange(past, past + new)[None],
    } | {
        f"past_{kind}_{layer}": part
        for layer, parts in enumerate(cache)
        for kind, part in zip(("key", "value"), parts, strict=True)
    }


def decoder_file() -> Path:
    def step(network: Any, ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        from transformers import DynamicCache

        cache = DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        logits = network(ids, mask, positions, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    def export(path: Path) -> None:
        import torch

        network = pretrained("LlamaForCausalLM", DECODER, dtype=torch.float32)
        example = decoder_step(new=5, past=7)
        open_axes = [{1: "new"}, {1: "total"}, {1: "new"}, *[{2: "past"}] * (2 * DECODER_LAYERS)]
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                called_as(network, step).eval(),
                tuple(map(torch.from_numpy, example.values())),
                path,
                input_names=list(example),
                dynamic_shapes=(tuple(open_axes),),
                external_data=False,
                verbose=False,
            )

    return cached_file("decoder.onnx", (DECODER, metadata.version("torch")), export)


def built_decoder_file() -> Path:
    def join(path: Path) -> None:
        import onnx

        onnx.save(onnx.load(built_folder() / "model.onnx"), path)

    return cached_file("decoder-4-bit.onnx", DECODER, join)


def exact_built_decoder_file() -> Path:
    """Without its leave to round data to 8 bits, which can change the logits by half their norm."""

    def edit(path: Path) -> None:
        import onnx

        model = onnx.load(built_decoder_file())
        for attribute in (each for node in model.graph.node for each in node.attribute):
            if attribute.name == "accuracy_level":
                attribute.i = 0
        onnx.save(model, path)

    return cached_file("decoder-4-bit-exact.onnx", DECODER, edit)


def built_decoder_step(new: int, past: int) -> dict[str, Array]:
    return {
        re.sub(r"past_(\w+)_(\d+)", r"past_key_values.\2.\1", name): array
        for name, array in decoder_step(new, past).items()
        if name != "position_ids"
    }


def packaged_file(package: str, name: str) -> Path:
    """Found without importing the package."""
    return Path(next(file for file in metadata.files(package) or [] if file.name == name).locate())


def speech_windows(speakers: int) -> dict[str, Array]:
    return {
        "input": 0.1 * noise(speakers, SPEECH_WINDOW),
        "state": 0.1 * noise(2, speakers, SPEECH_STATE),
        "sr": np.array(16000),
    }


def recording(windows: int) -> dict[str, Array]:
    state = np.zeros((1, 1, SPEECH_STATE), np.float32)
    return {"input": 0.1 * noise(windows, SPEECH_WINDOW), "h": state, "c": state}


def pictures(count: int, height: int, width: int) -> dict[str, Array]:
    """Dark strokes on white, in rows, as print is."""
    strokes = np.kron(noise(count, 1, height // 4, width // 4) > 0.3, np.ones((3, 4, 4), bool))
    in_row = (np.arange(height) % 48 > 12)[:, None]
    return {"x": np.where(strokes & in_row, np.float32(-1), np.float32(1))}


SENTENCES = drawn(48, [1, 2, 3], range(4, 129))
GENERATION: list[Sizes] = [(PROMPT_LENGTH, 0), *((1, PROMPT_LENGTH + past) for past in range(47))]
SPEAKERS = drawn(48, range(1, 65))
RECORDINGS = drawn(48, range(16, 320))
PIPER_SENTENCES = drawn(24, range(8, 97))
KOKORO_SENTENCES = drawn(8, range(8, 49))
PAGES = drawn(16, [1], range(192, 513, 32), range(192, 513, 32))
LINES = drawn(24, [1, 2], [48], range(96, 481, 8))
TURNED_LINES = drawn(48, range(1, 7), [48], range(96, 257, 8))

int8_minilm_file = partial(minilm_file, "model_quantized")
n_bits_minilm_file = partial(four_bit_minilm_file, "QOperator")
qdq_minilm_file = partial(four_bit_minilm_file, "QDQ")


def kokoro(name: str, title: str, file: str, most_error: float) -> Stream:
    stream = Stream(name, title, partial(kokoro_file, file), kokoro_sentence, KOKORO_SENTENCES)
    return replace(stream, most_error=most_error, summarize=loudness)


def silero(name: str) -> Callable[[], Path]:
    return partial(packaged_file, "silero-vad", name)


def rapidocr(name: str) -> Callable[[], Path]:
    return partial(packaged_file, "rapidocr", name)


STREAMS = {
    stream.name: stream
    for stream in [
        Stream("minilm", "MiniLM", minilm_file, tokens, SENTENCES),
        Stream("minilm-f16", "MiniLM, f16", half_minilm_file, tokens, SENTENCES, 0.02),
        Stream("minilm-int8", "MiniLM, int8", int8_minilm_file, tokens, SENTENCES, 0.3),
        Stream("minilm-fused", "MiniLM, optimised", optimized_minilm_file, tokens, SENTENCES),
        Stream("minilm-4", "MiniLM, 4 bits", n_bits_minilm_file, tokens, SENTENCES, 0.1),
        Stream("minilm-4-qdq", "MiniLM, 4 bits, QDQ", qdq_minilm_file, tokens, SENTENCES, 0.1),
        Stream("decoder", "SmolLM2-135M", decoder_file, decoder_step, GENERATION),
        Stream(
            "decoder-4",
            "SmolLM2-135M, 4 bits",
            built_decoder_file,
            built_decoder_step,
            GENERATION,
            refused_by=("openvino",),
            exact_file=exact_built_decoder_file,
        ),
        Stream("piper", "Piper", piper_file, piper_sentence, PIPER_SENTENCES),
        kokoro("kokoro", "Kokoro", "model", 0.25),
        # ONNX Runtime's own result moves by 0.4 if the last bits of one layer's weights change.
        kokoro("kokoro-int8", "Kokoro, int8", "model_quantized", 0.5),
        Stream("vad", "Silero VAD", silero("silero_vad.onnx"), speech_windows, SPEAKERS),
        Stream(
            "vad-16k",
            "Silero VAD, 16 kHz",
            silero("silero_vad_16k_op15.onnx"),
            speech_windows,
            SPEAKERS,
        ),
        Stream(
            "vad-sequence",
            "Silero VAD, sequence",
            silero("silero_vad_16k_sequence.onnx"),
            recording,
            RECORDINGS,
        ),
        Stream(
            "ocr-detect", "OCR, detection", rapidocr("PP-OCRv6_det_small.onnx"), pictures, PAGES
        ),
        Stream(
            "ocr-orient",
            "OCR, orientation",
            rapidocr("ch_ppocr_mobile_v2.0_cls_mobile.onnx"),
            pictures,
            TURNED_LINES,
        ),
        Stream(
            "ocr-read", "OCR, recognition", rapidocr("PP-OCRv6_rec_small.onnx"), pictures, LINES
        ),
    ]
}
