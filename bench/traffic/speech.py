"""The speech synthesisers: their files, their inputs, and how to compare what they say."""

from pathlib import Path

import numpy as np

from bench.runners import Array

PIPER_PHONEMES, KOKORO_PHONEMES = (14, 39), (50, 69)  # The numbers of plain letters.
KOKORO_STYLE = 256
FRAME, BANDS, SPANS = 512, 8, 6


def piper_file() -> Path:
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return Path(hf_hub_download("rhasspy/piper-voices", voice))


def kokoro_file(name: str = "model") -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{name}.onnx"))


def piper_sentence(phonemes: int) -> dict[str, Array]:
    """With a blank after each phoneme, between marks for the start and the end, and no noise."""
    ids = np.zeros(2 * phonemes, np.int64)
    ids[::2] = np.random.default_rng(phonemes).integers(*PIPER_PHONEMES, phonemes)
    ids = np.array([[1, 0, *ids, 2]])
    scales = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}


def kokoro_sentence(phonemes: int) -> dict[str, Array]:
    """The voice is made up. It is no pleasure to hear, but takes the same work as any."""
    ids = np.random.default_rng(phonemes).integers(*KOKORO_PHONEMES, phonemes)
    style = 0.1 * np.random.default_rng(0).standard_normal((1, KOKORO_STYLE), np.float32)
    return {"input_ids": np.array([[0, *ids, 0]]), "style": style, "speed": np.ones(1, np.float32)}


def loudness(waveform: Array) -> Array:
    """A coarse spectrogram, of one shape for any length."""
    frames = waveform.ravel()[: waveform.size // FRAME * FRAME].reshape(-1, FRAME)
    levels = abs(np.fft.rfft(frames * np.hanning(FRAME))[:, 1:]) ** 0.3  # As the ear has it.
    bands = levels.reshape(len(frames), BANDS, -1).mean(axis=2)
    return np.array([span.mean(axis=0) for span in np.array_split(bands, SPANS)])
