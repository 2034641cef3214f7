"""Models from Hugging Face, with their real weights."""

import pytest

from switches import RUNS_ALL
from torch_harness import compiled, expect_fallbacks, models_run, torch

transformers = pytest.importorskip("transformers")
large = pytest.mark.skipif(not RUNS_ALL, reason="needs FUSILE_TEST_ALL=1; these download 1.6 GB")

SENTENCES = ["The quick brown fox jumps over the lazy dog.", "A short one."]


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_near(actual, expected):
    """Within 1e-4 of the largest value."""
    error = ((actual - expected).abs().max() / expected.abs().max()).item()
    print(f"largest error: {error:.1e}")
    assert error < 1e-4


def check_model(model, output, **inputs):
    expected = model(**inputs)[output]
    with expect_fallbacks(0), models_run() as runs:
        actual = compiled(model)(**inputs)[output]
    assert_near(actual, expected)
    assert len(runs) == 1


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        pytest.param("google-bert/bert-base-uncased", marks=large),
    ],
)
def test_a_text_encoder_with_padding(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    check_model(transformers.AutoModel.from_pretrained(name), "last_hidden_state", **inputs)


@large
@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "microsoft/resnet-50"])
def test_an_image_classifier(name):
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    check_model(model, "logits", pixel_values=torch.randn(1, 3, 224, 224))


@large
def test_whispers_encoder():
    encoder = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    check_model(encoder, "last_hidden_state", input_features=torch.randn(1, 80, 3000) / 2)


@large
def test_gpt2_generates_with_its_cache():
    name = "openai-community/gpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    prompt = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES[0], return_tensors="pt")
    options = {"max_new_tokens": 16, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(**prompt, **options)
    model.forward = compiled(model.forward)
    with expect_fallbacks(0), models_run() as runs:
        actual = model.generate(**prompt, **options)
    assert actual.sequences.equal(expected.sequences)
    assert_near(torch.stack(actual.logits), torch.stack(expected.logits))
    assert actual.past_key_values.get_seq_length() == actual.sequences.shape[1] - 1
    # Dynamo makes a graph for the prompt, one for the next token, and one for any length.
    assert (len(runs), len(set(runs))) == (16, 3)
