"""DFT and STFT, against NumPy in float64."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper

import fusile
from onnx_models import model_of, noise, run_node, single_node


def as_complex(pairs):
    return pairs.astype(np.float64) @ np.array([1, 1j])[: pairs.shape[-1]]


def assert_near(pairs, expected, units=4):
    assert pairs.shape[:-1] == expected.shape
    error = np.linalg.norm(as_complex(pairs) - expected) / np.linalg.norm(expected)
    assert error < units * np.finfo(pairs.dtype).eps


# One matrix, two factors, three, a factor that is a large prime, and large primes alone.
@pytest.mark.parametrize("length", [1, 2, 61, 400, 37 * 41, 40960, 6 * 67, 67 * 71, 10007])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_kind_of_length(length, dtype):
    x = noise(3, length, 2).astype(dtype)
    assert_near(run_node("DFT", x), np.fft.fft(as_complex(x)), 6)


@pytest.mark.parametrize("length", [1, 2, 9, 10, 131, 150])
def test_real_signals_are_cut_or_filled_along_any_axis(length):
    x, half = noise(2, 12, 3, 1), noise(2, 12, 3, 2)
    spectrum = run_node("DFT", x, length, 1, onesided=1)
    assert_near(spectrum, np.fft.rfft(as_complex(x).real, length, 1))
    signal = run_node("DFT", half, length, -3, onesided=1, inverse=1)
    assert_near(signal, np.fft.irfft(as_complex(half), length, 1))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_dtypes_are_viewed_as_pairs(dtype):
    z = as_complex(noise(70, 3, 2)).astype(dtype).T
    nodes = [
        helper.make_node("view_as_real", ["z"], ["pairs"], domain="aten"),
        helper.make_node("DFT", ["pairs"], ["spectrum"]),
        helper.make_node("view_as_complex", ["spectrum"], ["y"], domain="aten"),
    ]
    model = model_of(nodes, {"z": z})
    model.opset_import.append(helper.make_opsetid("aten", 1))
    y = fusile.load(model.SerializeToString()).run({"z": z})["y"]
    np.testing.assert_allclose(y, np.fft.fft(z), atol=200 * np.finfo(dtype).eps, strict=True)


def test_an_exported_phase_is_right_in_bins_that_are_real():
    signal = np.float32([-1, -2, -3, -1, 1, 1, 2, 2, 0, 0, 0, 0]).reshape(1, 12, 1)
    x, y = np.moveaxis(run_node("STFT", signal, 4, None, 4)[0], -1, 0)
    assert not y[2].any()
    assert y[:2, ::2].max() < 1e-18
    with np.errstate(divide="ignore"):  # The last bin of the second frame cancels.
        phase = np.arctan(y[:2] / x[:2]) + np.where(y[:2] > 0, np.pi, -np.pi) * (x[:2] < 0)
    np.testing.assert_allclose(phase[0], np.angle(np.fft.rfft(signal.ravel()[:4])), 1e-6)
    assert np.isfinite(phase).all()


def test_real_bins_are_lifted_by_a_rewrite_that_loud_frames_do_not_overflow():
    signal = noise(1, 1024, 1) * np.float32(1e36)
    model, inputs = single_node("STFT", signal, 1024, None, 1024)
    usual, strict = (fusile.load(model.SerializeToString(), strict=it) for it in (False, True))
    expected = strict.run(inputs)["y"]
    assert not expected[0, 0, [0, -1], 1].any()
    expected[..., 1][expected[..., 1] == 0] = np.abs(signal).max() * 2.0**-64
    np.testing.assert_array_equal(usual.run(inputs)["y"], expected)
    assert "real bins lifted" in usual.explain(inputs)
    assert "real bins lifted" not in strict.explain(inputs)


def test_one_plan_serves_many_numbers_of_frames():
    window = np.hanning(400).astype(np.float32)
    model, _ = single_node("STFT", noise(1, 400, 1), 160, list(window))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "samples"
    loaded = fusile.load(model.SerializeToString())
    before = fusile.stats()["plans_built"]
    for samples in range(9000, 14000, 333):
        x = noise(1, samples, 1)
        frames = sliding_window_view(as_complex(x).real, 400, 1)[:, ::160]
        assert_near(loaded.run({"x0": x})["y"], np.fft.rfft(frames * window))
    assert fusile.stats()["plans_built"] - before <= 3


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("DFT", [noise(4, 3)], {}, r"found shape \[4, 3\], expected a last axis of 1 or 2"),
        ("DFT", [noise(4, 2), 0], {}, "dft_length: found 0, expected a positive length"),
        ("DFT", [noise(4, 2), 2**30], {}, "length 1073741824; the limit is 67108864"),
        ("DFT", [noise(4, 2), None, -1], {}, "found axis 1, which holds the parts of numbers"),
        ("DFT", [noise(4, 2)], {"onesided": 1}, "a one-sided transform takes real numbers"),
        ("STFT", [noise(1, 5, 1), 2, None, 8], {}, "found 5 samples, expected a frame of 8"),
        (
            "STFT",
            [noise(1, 9, 1), 2, noise(4), 8],
            {},
            r"shape \[4\], expected \[8\]",
        ),
    ],
)
def test_bad_input(op, operands, attributes, message):
    with pytest.raises(fusile.Error, match=message):
        run_node(op, *operands, **attributes)
