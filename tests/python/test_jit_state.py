"""A call under fusile.jit gives what the plain function would, whatever has changed since."""

import gc
import json
import os
import signal
import sys
import threading
import weakref
from textwrap import dedent
from types import ModuleType

import numpy as np
import pytest

import fusile
from fusile._jit.recorder import Recorder
from numpy_harness import count_traces, expect_same, left_to_numpy

X = np.arange(6.0).reshape(2, 3)

PRELUDE = """
import collections, dataclasses, enum, functools, itertools, operator, random, types, typing
import numpy as np
import elsewhere

w, gain, args = np.array([1.0, 2, 4]), 2.0, ()
box = types.SimpleNamespace(gain=2.0, w=w, inner=types.SimpleNamespace(gain=2.0))
table, items = {"gain": 2.0, "w": w}, [2.0, w]
"""

ELSEWHERE = """
gain = 2.0
def scale(x):
    return x * gain
"""

LAYER = """
class Layer:
    bias = 1.0
    def __init__(self):
        self.w, self.gain = w.copy(), 2.0
    @property
    def twice(self):
        return 2 * self.gain
    @classmethod
    def shift(cls, x):
        return x + cls.bias
    def __call__(self, x):
        return self.shift(x * self.w) * self.twice
layer = Layer()
"""

# Each defines f, and has what changes before the nth call. These need no trace while nothing does.
PURE = {
    "derived from an array": ("f = lambda x: x * w + w.max()", "w[n % 3] = 8 * n"),
    "view of an array": ("f = lambda x: x @ w[::-1].T", "w += n"),
    "array rebound": ("f = lambda x: x * w", "w = np.full((1,) * (n % 3), n, 'if'[n % 2])"),
    "table from outside": ("f = lambda x: w[x.argmax(1)]", "w *= 2"),
    "array written": ("def f(x):\n global w; w += x[0]; box.w *= 2; return w + 0", "w -= n"),
    "global": ("f = lambda x: x * gain", "gain = [0.0, -0.0, 1, True, np.float32(3)][n]"),
    "builtin": ("f = lambda x: x * abs(-2)", "abs = lambda _, n=n: n"),
    "attribute": ("f = lambda x: x * box.inner.gain", "box.inner.gain = n / 4"),
    "attribute's array": ("f = lambda x: x * box.w", "box.w = box.w + n"),
    "dict entry": ("f = lambda x: x * table.get('k', 9) + table['w']", "table['k'] = n"),
    "list entry": ("f = lambda x: x * items[0] + len(items)", "items.insert(0, n)"),
    "module attribute": ("f = lambda x: x * elsewhere.gain", "elsewhere.gain = n"),
    "another module's helper": ("f = lambda x: elsewhere.scale(x)", "elsewhere.gain = n"),
    "import": ("def f(x):\n from elsewhere import gain\n return x * gain", "elsewhere.gain = n"),
    "default": ("f = lambda x, t=table: x * t['gain']", "table['gain'] = n"),
    "default rebound": ("f = lambda x, *, k=1: x * k", "f.__kwdefaults__ = {'k': n}"),
    "function attribute": ("f = lambda x: x * f.k\nf.k = 1", "f.k = n"),
    "code": ("f = lambda x: x", "f.__code__ = eval(f'lambda x: x * {n}').__code__"),
    "decorator": (
        """
        def scaled(function, by=1):
            @functools.wraps(function)
            def wrapper(*args):
                return function(*args) * by
            def turn(to):
                nonlocal by
                by = to
            wrapper.turn = turn
            return wrapper
        f = scaled(elsewhere.scale)
        """,
        "f.turn(n); elsewhere.gain = n % 2 + 1",
    ),
    "partial": ("f = functools.partial(lambda w, x, k: x * w * k, w, k=2)", "f.keywords['k'] = n"),
    "callable object": (LAYER + "f = layer", "layer.gain = n; Layer.bias = n // 2"),
    "bound method": (LAYER + "f = layer.__call__", "layer.w[0] = n"),
    "method replaced": (LAYER + "f = layer", "layer.shift = lambda x, n=n: x - n"),
    "object argument": (LAYER + "f = lambda x, a: a(x)\nargs = [layer]", "layer.gain = n"),
    "another object": (LAYER + "f = lambda x, a: a(x)\nargs = [layer]", "w += 1; args = [Layer()]"),
    "unhashable argument": (
        "f = lambda x, a: x * a.k\nargs = [dataclasses.make_dataclass('A', ['k'])(1)]",
        "args[0].k = n",
    ),
    "jit inside jit": ("g = jit(elsewhere.scale)\nf = lambda x: g(x) + 1", "elsewhere.gain = n"),
    "identity": (
        "a, b = object(), object()\nbox.mode = a\nf = lambda x: x + (box.mode is a)",
        "box.mode = [a, b][n % 2]",
    ),
    "one array twice": (
        "f = lambda x, a, b: x + (a is b)\nargs = [w, w]",
        "args = [w, w.copy() if n % 2 else w]",
    ),
    "named tuple": (
        "Pair = collections.namedtuple('Pair', 'a b')\nf = lambda x: Pair(x, gain)[1] * x",
        "gain = n",
    ),
    "branch not taken": ("f = lambda x: print(x) if gain < 0 else x * gain", "gain = n"),
    "errstate": ("def f(x):\n with np.errstate(all='ignore'): return x * gain", "gain = n"),
    "table that is looked up": ("f = lambda x: np.asarray(w)[x.astype(int) % 3]", "w[n % 3] = n"),
    "maker rebound": (
        "make = np.ones\nf = lambda x: x + make(3)[0]",
        "make = [np.ones, np.eye][n % 2]",
    ),
    "array made of a list": ("f = lambda x: x * np.array([gain, 1, items[0]])", "items[0] = n"),
    "loop over a made array": (
        "f = lambda x: sum(x * int(k) for k in np.arange(gain + 1) * 2)",
        "gain = n",
    ),
    "exponent": ("f = lambda x: (x * x) ** gain", "gain = [2, 0.5, 1, 0, 2][n]"),
    "triangle and padding": (
        "f = lambda x: np.pad(np.tril(x, gain - 2), 1, constant_values=gain)",
        "gain = n",
    ),
}

# These must be left to NumPy, whole or in part.
IMPURE = {
    "generator's draw": ("g = np.random.default_rng(1)\nf = lambda x: x + g.random(3)", ""),
    "Python's draw": ("g = random.Random(1)\nf = lambda x: x + g.random()", ""),
    "global draw": ("f = lambda x: x + np.random.rand()", "np.random.seed(n // 2)"),
    "iterator": ("ticks = itertools.count()\nf = lambda x: x + next(ticks)", ""),
    "clock": ("now = itertools.count().__next__\nf = lambda x: x + now()", ""),
    "global counter": ("def f(x):\n global gain; gain += 1; return x * gain", ""),
    "attribute counter": ("def f(x):\n box.gain += 1; return x * box.gain", ""),
    "entry counter": ("def f(x):\n table['gain'] += 1; return x * table['gain']", ""),
    "closure counter": (
        """
        def make(count=0):
            def step():
                nonlocal count
                count += 1
            return lambda x: step() or x * count
        f = make()
        """,
        "",
    ),
    "append": ("f = lambda x: items.append(1) or x + len(items)", ""),
    "mutable default": ("f = lambda x, seen=[]: seen.append(1) or x + len(seen)", ""),
    "list argument": ("f = lambda x, a: a.append(1) or x + len(a)\nargs = [[]]", ""),
    "dict argument": (
        "def f(x, a):\n a['w'] = a['w'] + x[1]; return a.pop('gain', 0) * a['w']\nargs = [table]",
        "",
    ),
    "write between reads": ("def f(x):\n y = x * w; w[0] = float(w[0]) + 1; return y + w", ""),
    "branch on an array": ("f = lambda x: x if w[0] > 2 else -x", "w[0] = n"),
    "function of NumPy's own": ("f = lambda x: x * np.poly(w)[1]", "w += n"),
    "read in one branch": (
        "f = lambda x: x * gain if w[0] % 2 else x + box.gain",
        "w += 1; gain = n",
    ),
    "read after a step": ("f = lambda x: x * np.poly(w)[1] * gain", "gain = n // 2"),
    "handler": (
        "def f(x):\n try: return x * float(w[0])\n except: return x",
        "w += n",
    ),
    "missing attribute": ("f = lambda x: x + hasattr(box, 'k')", "if n == 2: box.k = 1"),
    "empty slot": (
        "class A: __slots__ = ['k']\na = A()\nf = lambda x: x + hasattr(a, 'k')",
        "if n == 2: a.k = 1",
    ),
    "getattr": ("f = lambda x: x * getattr(box, 'gain')", "box.gain = n"),
    "__getattr__": (
        "class A:\n def __getattr__(self, _): return gain\na = A()\nf = lambda x: x * a.k",
        "gain = n",
    ),
    "named tuple's method": (
        """
        class A(typing.NamedTuple):
            k: int
            def scale(self, x): return x * gain
        f, args = lambda x, a: a.scale(x), [A(1)]
        """,
        "gain = n",
    ),
    "Python as a ufunc": (
        "g = np.frompyfunc(lambda _: gain, 1, 1)\nf = lambda x: x * g(0)",
        "gain = n",
    ),
    "cached function": ("g = functools.cache(lambda: gain)\nf = lambda x: x * g()", "gain = n"),
    "match": (
        "q = collections.deque([1])\ndef f(x):\n match q:\n  case [k]: return x * k\n return x",
        "q[0] = n",
    ),
    "enum": (
        "M = enum.Enum('M', 'A B')\nf = lambda x, m: x + (m == M.A)\nargs = [M.A]",
        "args = [M(n % 2 + 1)]",
    ),
    "long list": ("big = [0] * 5000\nf = lambda x: x + big[-1]", "big[-1] = n"),
    "stored array": ("def f(x):\n box.w = box.w / 2 + x.sum(0); return x * box.w", "box.w += 1"),
    "stored scalar": ("def f(x):\n box.gain += x.max(); return x * box.gain", "box.gain *= 2"),
    "stored view": ("def f(x):\n y = x + box.w; box.w = y[1]; return y", "box.w[0] = n"),
    "argument from outside too": (
        "def f(x, a):\n box.gain += 1; a *= 2; return w + (a is box.w)\nargs = [w]",
        "",
    ),
    "optimiser": ("def f(x):\n box.gain += 1; box.w -= x[1] / box.gain; return box.w", ""),
    "store to an array's attribute": ("def f(x):\n y = -x; y.flat = gain; return y", "gain = n"),
    "hasattr": ("f = lambda x: x + hasattr(x, 'owner') - hasattr(x.max(), '__iter__')", ""),
    "type": ("f = lambda x: x + (type(x) is np.ndarray)", ""),
    "handlers": (
        """
        def f(x):
            try:
                try: return x * items[7]
                except IndexError: return x * gain
            except: return x
        """,
        "gain = n",
    ),
    "swallowed failure": ("def f(x):\n y = x\n try: y = x.view(float) + 1\n finally: return y", ""),
    "returned object": ("f = lambda x: types.SimpleNamespace(y=x * gain).y", "gain = n"),
}


def five_calls(source, change, jit, monkeypatch):
    """Yields a function that makes the call, after each change."""
    elsewhere = ModuleType("elsewhere")
    exec(ELSEWHERE, vars(elsewhere))
    monkeypatch.setitem(sys.modules, "elsewhere", elsewhere)
    scope = {"jit": jit, "__name__": __name__}
    exec(PRELUDE + dedent(source), scope)
    function = jit(scope["f"])
    for n in range(5):
        scope["n"] = n
        exec(change, scope)
        yield lambda: function(X, *scope["args"])


@pytest.mark.parametrize("name", PURE | IMPURE)
def test_each_call_gives_what_the_plain_function_would(name, monkeypatch):
    ours, theirs = (
        [
            [call().copy(), call().copy()]
            for call in five_calls(*(PURE | IMPURE)[name], jit, monkeypatch)
        ]
        for jit in (fusile.jit, lambda function: function)
    )
    for found, expected in zip(sum(ours, []), sum(theirs, []), strict=True):  # noqa: RUF017
        expect_same(found, expected)
        expect_same(np.signbit(found), np.signbit(expected))


@pytest.mark.parametrize("name", PURE)
def test_a_trace_is_reused_while_nothing_changes(name, monkeypatch):
    traces = count_traces(monkeypatch)
    for call in five_calls(*PURE[name], fusile.jit, monkeypatch):
        with left_to_numpy(0):
            call()
            traces.clear()
            call()
        assert traces == []


def test_an_outside_array_may_change_without_a_new_trace(monkeypatch):
    traces = count_traces(monkeypatch)
    for call in five_calls("f = lambda x: x * w + w.max()", "w = w + 1", fusile.jit, monkeypatch):
        call()
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("f = lambda x: x * box.gain + 1", "box.gain = n + 0.25"),
        ("f = lambda x, k: x * k", "args = [n / 7]"),
        ("f = lambda x: x + [gain, 1, 2]", "gain = n + 0.5"),
        ("f = lambda x: x.sum(initial=gain) ** gain", "gain = n + 0.25"),
        ("f = lambda x: x * np.full(3, gain)", "gain = n + 0.5"),
    ],
)
def test_values_that_change_share_a_plan(source, change, monkeypatch):
    counts = []
    for call in five_calls(source, change, fusile.jit, monkeypatch):
        with left_to_numpy(0):
            call()
        counts.append(fusile.stats()["plans_built"])
    assert counts[1:] == [counts[1]] * 4


def test_a_print_shows_each_call_s_values(capsys):
    def function(x):
        print(x + 1, [x[0]], f"{x.sum():.2f}")

    compiled = fusile.jit(function)
    for x in X, X + 1:
        function(x)
        expected = capsys.readouterr().out
        compiled(x)
        assert capsys.readouterr().out == expected


def test_a_file_is_written_on_each_call(tmp_path):
    path = str(tmp_path / "ones")
    compiled = fusile.jit(lambda x: np.ones(2).tofile(path) or -x)
    for _ in range(2):
        compiled(X)
        expect_same(np.fromfile(path), np.ones(2))
        os.remove(path)


def test_what_the_function_stores_is_plain_and_outlasts_its_failure():
    history = []

    @fusile.jit
    def step(x, log):
        history.append(x.sum())
        log.append(log)
        x += 1
        raise LookupError(x[0, 1] * 2)

    x = X.copy()
    with pytest.raises(LookupError, match=r"^4\.0$") as caught:
        step(x, history)
    assert caught.value.__context__ is None
    assert history.pop() is history
    assert json.dumps(history) == "[15.0]"
    expect_same(x, X + 1)


def test_explain_has_no_effect():
    history, x = [], X.copy()
    with pytest.raises(fusile.UnsupportedError, match="a change to history"):
        fusile.jit(lambda x: x.fill(1) or history.append(x)).explain(x)
    assert history == []
    expect_same(x, X)


def test_a_write_is_seen_through_an_outside_array_that_overlaps():
    memory = X.copy()
    assert fusile.jit(lambda x: x.fill(0) or memory.sum())(memory[1]) == X[0].sum()


def test_a_function_that_is_left_to_numpy_may_call_a_compiled_one():
    random, double = np.random.default_rng(0), fusile.jit(lambda x: x + x)
    before = fusile.stats()["kernels_run"]
    with left_to_numpy(1):
        fusile.jit(lambda x: double(x * random.random()))(X)
    assert fusile.stats()["kernels_run"] == before + 1


def test_the_same_array_under_two_names_sees_writes():
    def function(a, b):
        a += 1
        return b * 2

    x = X.copy()
    expect_same(fusile.jit(function)(x, x), (X + 1) * 2)
    expect_same(x, X + 1)


@pytest.mark.parametrize("counts", [False, True])
def test_a_call_keeps_none_of_its_objects(counts):
    class Layer:
        def __init__(self):
            self.w, self.calls = np.ones(3), 0

        @fusile.jit
        def apply(self, x, activation):
            if counts:
                self.calls += 1
            return activation(x * self.w)

    objects = [Layer(), X.copy(), lambda x: -x]
    references = [weakref.ref(x) for x in (*objects, objects[0].w)]
    gc.disable()
    try:
        objects[0].apply(*objects[1:])
        objects.clear()
        assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_another_thread_s_trace_can_call():
    started, forked = threading.Event(), threading.Event()

    @fusile.jit
    def function(x, waits):
        if waits:
            started.set()
            forked.wait()
        return x + 1

    thread = threading.Thread(target=function, args=(X, True))
    thread.start()
    started.wait()
    if not (child := os.fork()):
        try:
            signal.alarm(60)
            os._exit(int((function(X, False) != X + 1).any()))
        finally:
            os._exit(2)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_a_trace_leaves_numpy_as_it_is(monkeypatch):
    """What another thread would see, at a moment when the traced function is running."""
    seen, take_step = [], Recorder._take_step

    def look(*args, **kwargs):
        seen.append((type(np.zeros(2)), np.zeros, np.asarray))
        return take_step(*args, **kwargs)

    monkeypatch.setattr(Recorder, "_take_step", look)
    expect_same(fusile.jit(lambda x: np.zeros(3) + bool(np.asarray(x).any()))(X), np.ones(3))
    assert seen == [(np.ndarray, np.zeros, np.asarray)]
