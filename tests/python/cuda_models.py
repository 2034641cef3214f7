"""Models for the tests of the CUDA target, in ONNX's text form."""

import onnx.parser

from bench.vector.workloads import workloads


def parse(signature, body):
    header = '<ir_version: 10, opset_import: ["": 23]>'
    return onnx.parser.parse_model(f"{header} model {signature} {{ {body} }}").SerializeToString()


def _numbers(**values):
    return " ".join(
        f"{name}_ = Constant<value_float = {value:f}>() {name} = CastLike({name}_, like)"
        for name, value in values.items()
    )


_LAST = "last = Constant<value_ints = [-1]>()"

# The formulas of bench/vector/in_torch.py, which take seconds each to export from there.
_FORMULAS = {
    "bias_gelu": "s = Add(x, bias) y = Gelu(s)",
    "swiglu": "s = Sigmoid(gate) g = Mul(gate, s) y = Mul(g, up)",
    "add_layer_norm": "s = Add(x, residual) y = LayerNormalization(s, weight, bias)",
    "add_rms_norm": "s = Add(x, residual) y = RMSNormalization(s, weight)",
    "masked_softmax": _numbers(scale=0.125, low=-1e9)
    + " s = Mul(scores, scale) m = Where(mask, s, low) y = Softmax(m)",
    "short_softmax": "y = Softmax(x)",
    "rotary": "a, b = Split<axis = -1, num_outputs = 2>(x) n = Neg(b) t = Concat<axis = -1>(n, a)"
    " c = Mul(x, cos) s = Mul(t, sin) y = Add(c, s)",
    "quantize_rows": _numbers(high=127, low=-127)
    + f" {_LAST} a = Abs(x) m = ReduceMax(a, last) z = Div(m, high) q = Div(x, z) r = Round(q)"
    " c = Clip(r, low, high) y = Cast<to = 3>(c)",
    "column_moments": "first = Constant<value_ints = [0]>() y = ReduceMean(x, first)"
    " d = Sub(x, y) s = Mul(d, d) z = ReduceMean(s, first)",
    "add_transposed": "t = Transpose(b) s = Add(a, t) y = Relu(s)",
}


def vector_workloads(rows, dtype):
    """{name: bytes} for the benchmark's workloads, in "float" or "bfloat16"."""
    models = {}
    for workload in workloads(rows):
        shapes = workload.input_shapes | workload.weight_shapes
        inputs = ", ".join(
            f"{'bool' if name == 'mask' else dtype}{list(shape)} {name}"
            for name, shape in shapes.items()
        )
        formula = _FORMULAS[workload.name]
        outputs = "y, z" if " z = " in formula else "y"
        body = f"like = Identity({next(iter(shapes))}) {formula}"
        models[workload.name] = parse(f"({inputs}) => ({outputs})", body)
    return models


LOOKUP = parse(
    "(float[5, 64] table, int64[n] picks) => (y)",
    "half = Constant<value = float[2, 1, 1] {0.5, 0.25}>()"
    " rows = Gather(table, picks) scaled = Mul(rows, half) y = Softmax(scaled)",
)

WEIGHTED = parse(
    "(float[64] x) => (y)",
    f"w = Constant<value = float[64] {{{', '.join(map(str, range(64)))}}}>()"
    " axis = Constant<value_int = 0>()"
    " a = Mul(x, w) b = CumSum(a, axis) c = CumSum(b, axis) y = CumSum(c, axis)",
)
