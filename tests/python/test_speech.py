"""Published speech synthesisers, against ONNX Runtime.

Kokoro is chaotic. It takes the phase of spectra that have bins of mere rounding error, and its
quantised form rounds to bytes some 150 times in a row. So its waveform is compared by spectrogram,
and exactly only once it has been cut at those places.
"""

import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import fusile
from bench.traffic.speech import kokoro_sentence, loudness, piper_file, piper_sentence
from bench.traffic.streams import STREAMS
from test_families import plans_built


def oracle(model):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # Else AVX2 saturates.
    return onnxruntime.InferenceSession(model, options)


def distance(found, expected):
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_piper_agrees_and_new_sentences_need_no_plans():
    model, session = fusile.load(piper_file()), oracle(piper_file())
    plans = []
    for phonemes in 20, 24, 6, 22, 7:
        inputs, before = piper_sentence(phonemes), plans_built()
        assert_allclose(model.run(inputs)["output"], session.run(None, inputs)[0], 0, 1e-4)
        plans.append(plans_built() - before)
    assert plans[-2:] == [0, 0]


@pytest.mark.parametrize(("name", "phonemes", "speed"), [("kokoro", 9, 1), ("kokoro-int8", 30, 99)])
def test_kokoro_says_what_onnx_runtime_does(name, phonemes, speed):
    """At that speed each phoneme takes one frame. Else the quantised durations would be chaotic."""
    path = STREAMS[name].onnx_file()
    inputs = kokoro_sentence(phonemes) | {"speed": np.float32([speed])}
    found, (expected,) = fusile.load(path).run(inputs)["waveform"], oracle(path).run(None, inputs)
    assert found.shape == expected.shape
    assert distance(loudness(found), loudness(expected)) < STREAMS[name].most_error


@pytest.mark.parametrize("name", ["kokoro", "kokoro-int8"])
def test_kokoro_agrees_between_the_places_that_amplify_rounding(name):
    """What comes to such a place is compared, and then replaced by ONNX Runtime's value."""
    model, inputs = onnx.load(STREAMS[name].onnx_file()), kokoro_sentence(6)
    nodes = model.graph.node
    rounded = ("DynamicQuantizeLinear", "DynamicQuantizeLSTM", "STFT")
    cuts = {node.input[0] for node in nodes if node.op_type in rounded} - set(inputs)
    cuts |= {node.output[0] for node in nodes if node.op_type in rounded[1:]}
    cuts |= {node.output[0] for node in nodes if node.name.endswith("l_sin_gen/Resize_1")}
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, sorted(cuts)))
    session = oracle(model.SerializeToString())
    names = [output.name for output in model.graph.output]
    expected = dict(zip(names, session.run(names, inputs), strict=True))

    for node in nodes:
        node.input[:] = [f"given {value}" if value in cuts else value for value in node.input]
    for value in cuts:
        given = inputs[f"given {value}"] = expected[value]
        port = onnx.helper.make_tensor_value_info(f"given {value}", 1, given.shape)
        model.graph.input.append(port)
    found = fusile.load(model.SerializeToString()).run(inputs)
    # These round at every step, where no cut can be made.
    recurrent = {node.output[0] for node in nodes if node.op_type == "DynamicQuantizeLSTM"}
    for value in names:
        most = 1e-2 if value in recurrent else 1e-4
        assert distance(found[value], expected[value]) < most, value


def test_kokoro_keeps_its_families_though_their_plans_are_large():
    model = fusile.load(STREAMS["kokoro-int8"].onnx_file())
    for phonemes in 18, 19, 34, 20:
        before = plans_built()
        waveform = model.run(kokoro_sentence(phonemes) | {"speed": np.float32([99])})["waveform"]
        assert waveform.shape == (1, 600 * (phonemes + 2))
        assert np.isfinite(waveform).all()
    assert plans_built() == before


def test_the_example_speaks(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "speak.py"
    subprocess.run([sys.executable, example, "One, two.", "-o", tmp_path / "it.wav"], check=True)
    with wave.open(str(tmp_path / "it.wav")) as sound:
        rate, samples = sound.getframerate(), np.frombuffer(sound.readframes(-1), "<i2")
    assert 0.5 < samples.size / rate < 3
    power = abs(np.fft.rfft(samples)) ** 2
    assert samples.std() > 300
    assert power[: samples.size * 1000 // rate].sum() > power.sum() / 2  # Vowels, and not noise.
