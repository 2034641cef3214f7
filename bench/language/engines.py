"""Three engines behind one interface. Each is driven in the quickest way that it offers."""

import ctypes
import json
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from bench.language.files import gguf_file, pruned_folder
from bench.runners import Array


class Engine(Protocol):
    def start(self, prompt: list[int], room: int) -> None:
        """Forgets all, and reads a prompt. The conversation will have at most `room` tokens."""

    def read(self, token: int) -> None: ...

    def logits(self) -> Array:
        """For the token that comes next."""

    def generate(self, count: int) -> None:
        """Reads the likeliest token, so many times."""


class _ByLogits(Engine):
    def generate(self, count: int) -> None:
        for _ in range(count):
            self.read(int(self.logits().argmax()))


class Fusile(_ByLogits):
    def __init__(self, threads: int, **options: Any) -> None:
        import fusile

        folder = pruned_folder()
        shape = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
        model = fusile.load(folder / "model.onnx", threads=threads, **options)
        pasts = [port.name for port in model.inputs if port.name.startswith("past_key_values")]
        empty = np.zeros((1, shape["num_key_value_heads"], 0, shape["head_size"]), np.float32)
        self._empty_cache = dict.fromkeys(pasts, empty)
        self._state = model.state({x: x.replace("past_key_values", "present") for x in pasts})
        self.cache_bytes_per_token = len(pasts) * empty.shape[1] * empty.shape[3] * empty.itemsize

    def start(self, prompt: list[int], room: int) -> None:
        self._mask, self._length = np.ones((1, room), np.int64), 0
        self._run(prompt, self._empty_cache)

    def read(self, token: int) -> None:
        self._run([token], {})

    def _run(self, tokens: list[int], cache: dict[str, Array]) -> None:
        self._length += len(tokens)
        inputs = {"input_ids": np.array([tokens]), "attention_mask": self._mask[:, : self._length]}
        self._logits: Array = self._state.run(inputs | cache)["logits"][0, -1]

    def logits(self) -> Array:
        return self._logits


class GenAI(Engine):
    def __init__(self, threads: int) -> None:
        import onnxruntime_genai as genai

        config = genai.Config(str(pruned_folder()))
        session = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": session}}))
        self._genai, self._model = genai, genai.Model(config)
        self._room = 0

    def start(self, prompt: list[int], room: int) -> None:
        if room == self._room:
            self._generator.rewind_to(0)
        else:
            settings = self._genai.GeneratorParams(self._model)
            settings.set_search_options(do_sample=False, min_length=room + 1, max_length=room + 2)
            self._generator: Any = self._genai.Generator(self._model, settings)
            self._room = room
        self._generator.append_tokens(prompt)

    def read(self, token: int) -> None:
        self._generator.append_tokens([token])

    def logits(self) -> Array:
        return np.array(self._generator.get_logits()).ravel()

    def generate(self, count: int) -> None:
        for _ in range(count + 1):  # The first only picks a token.
            self._generator.generate_next_token()


class LlamaCpp(_ByLogits):
    def __init__(self, threads: int, *, is_flash: bool) -> None:
        import llama_cpp as llama

        self._llama, self._context, self._room = llama, None, 0
        self._log = llama.llama_log_callback(lambda *_: None)
        llama.llama_log_set(self._log, ctypes.c_void_p())
        llama.llama_backend_init()
        path, defaults = bytes(gguf_file()), llama.llama_model_default_params()
        self._model = llama.llama_model_load_from_file(path, defaults)
        self._words = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self._model))
        self._settings = llama.llama_context_default_params()
        self._settings.n_threads = self._settings.n_threads_batch = threads
        self._settings.flash_attn_type = int(is_flash)

    def start(self, prompt: list[int], room: int) -> None:
        llama = self._llama
        if room != self._room:
            llama.llama_free(self._context)
            self._settings.n_ctx = self._settings.n_batch = self._room = room
            self._context = llama.llama_init_from_model(self._model, self._settings)
        llama.llama_memory_clear(llama.llama_get_memory(self._context), False)
        self._run(prompt)

    def read(self, token: int) -> None:
        self._run([token])

    def _run(self, tokens: list[int]) -> None:
        llama, listed = self._llama, (ctypes.c_int32 * len(tokens))(*tokens)
        if llama.llama_decode(self._context, llama.llama_batch_get_one(listed, len(tokens))):
            raise RuntimeError("llama.cpp failed to decode")

    def logits(self) -> Array:
        first = self._llama.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(first, (self._words,))


ENGINES: dict[str, Callable[[int], Engine]] = {
    "fusile": Fusile,
    "genai": GenAI,
    "llama.cpp": lambda threads: LlamaCpp(threads, is_flash=False),
    "llama.cpp, flash": lambda threads: LlamaCpp(threads, is_flash=True),
}
