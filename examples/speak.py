"""Speaks a sentence to a WAV file, with a Piper voice. It needs the program espeak-ng."""

import argparse
import json
import re
import subprocess
import time
import unicodedata
import wave
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

import fusile

REPOSITORY = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def pronounce(text: str, language: str) -> str:
    """As phonemes. espeak-ng drops punctuation, which the voice needs for its pauses."""
    command = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"]
    clauses = []
    for words, mark in re.findall(r"(.+?)([,.;:!?](?=\s|$)|$)", text, re.DOTALL):
        phonemes = subprocess.check_output(command, input=words, encoding="utf-8")
        clauses.append(" ".join(phonemes.split()) + mark)
    return unicodedata.normalize("NFD", " ".join(clauses))


def speak(model: fusile.Model, settings: dict[str, Any], phonemes: str) -> NDArray[np.float32]:
    """The voice takes a blank after each phoneme, and marks for the start and the end."""
    numbers = settings["phoneme_id_map"]
    symbols = "_".join(["^", *(each for each in phonemes if each in numbers), "$"])
    ids = [number for symbol in symbols for number in numbers[symbol]]
    scales = [settings["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    inputs = {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.array(scales, np.float32),
    }
    return model.run(inputs)["output"].ravel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="Hello, this sentence was spoken by a compiler.")
    parser.add_argument("-o", "--output", default="speech.wav")
    options = parser.parse_args()

    settings = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
    path, rate = hf_hub_download(REPOSITORY, VOICE), settings["audio"]["sample_rate"]
    phonemes = pronounce(options.text, settings["espeak"]["voice"])
    start = time.perf_counter()
    samples = speak(fusile.load(path), settings, phonemes)
    seconds = time.perf_counter() - start

    with wave.open(options.output, "wb") as sound:
        sound.setnchannels(1)
        sound.setsampwidth(2)
        sound.setframerate(rate)
        sound.writeframes((samples * 32767).astype(np.int16).tobytes())
    print(
        f"{options.output}: {samples.size / rate:.1f} s of speech in {seconds:.2f} s, with loading."
    )


if __name__ == "__main__":
    main()
