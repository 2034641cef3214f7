"""The public enums, and the operators that take them."""

import pickle
import re

import numpy as np
import pytest
from onnx import TensorProto

import fusile
from fusile import hfusion
from fusile.hfusion import BinaryFn, CompareFn, EvictionPolicy, TernaryFn, UnaryFn
from onnx_models import Graph

# Each enum's first number, and its members in order, as name or name=mnemonic.
PUBLISHED = """
UnaryFn 0 relu sqrt rsqrt rec vnot tanh sin cos atan tan absi erf log2 log10 log1p exp2 expm1 ilogb
  asin acos asinh acosh atanh sinh lgamma cosh nearbyint;
BinaryFn 0 vor vand vxor minf maxf powf mod shli shrsi shrui ldexp ceildivsi ceildivui floordivsi
  powi minnumf maxnumf modui divfhp atan2 copysign;
CompareFn 0 veq vne vle vlt vge vgt vule vuge vugt vult;
TernaryFn 0 select fma;
TypeFn 0 cast_signed cast_unsigned bitcast;
RoundMode 0 RINT ROUND FLOOR CEIL TRUNC ODD TRUNCWITHOVERFLOW;
UnsignedMode 0 SI2SI SI2UI UI2SI UI2UI;
AtomicKind 0 NONE ADD MAX MIN AND OR XOR CAS XCHG UMAX UMIN;
ReduceWithIndexKind 0 MIN MAX MINUI MAXUI;
FusionKind 1 PureElemwise=PURE_ELEMWISE AnyPB=ANY_PB LastAxisPBR=LAST_AXIS_PBR AnyPBR=ANY_PBR
  SingleCube=SINGLE_CUBE ShallowCV=SHALLOW_CV ShallowVV=SHALLOW_VV MixCV=MIX_CV MixC2=MIX_C2
  Unknown=UNKNOWN;
FlattenMode 1 Greedy Tidy;
OutputMode 1 Multiple=multi Single SingleAggressive=single-aggr;
TaylerMode 0 SIN ATAN;
MmMapMode 0 CoreOp=core_op MacroInstr=macro_instr;
PaddingOption 1 PAD_ZERO=zero PAD_NAN=nan;
CacheModifier 1 NONE CA CG WB CS WT CV;
EvictionPolicy 1 NORMAL=EvictNormal EVICT_FIRST=EvictFirst EVICT_LAST=EvictLast;
CastMode 0 F32TOI8 F32TOI16 F16TOI8 I64TOI32 I64TOI16 I64TOI8 I32TOI16 I32TOI8 I16TOI8
"""


@pytest.mark.parametrize(
    "words", [text.split() for text in PUBLISHED.split(";")], ids=lambda words: words[0]
)
def test_numbers_names_and_mnemonics(words):
    enum = getattr(hfusion, words[0])
    assert len(enum) == len(words[2:])
    for number, word in enumerate(words[2:], int(words[1])):
        name, _, mnemonic = word.partition("=")
        mnemonic = mnemonic or (name if enum is hfusion.CastMode else name.lower())
        assert (enum(number).name, enum(number).mnemonic) == (name, mnemonic)
        assert enum[name] == enum(name) == enum(mnemonic) == enum(mnemonic.upper()) == number


def test_other_spellings():
    assert EvictionPolicy("evict_normal") is EvictionPolicy.NORMAL
    assert pickle.loads(pickle.dumps(UnaryFn.sqrt)) is UnaryFn.sqrt
    for word in ("", "sqr", "sqrtt", "sqrt\0", 27, -1):
        with pytest.raises(ValueError, match="is not a valid UnaryFn"):
            UnaryFn(word)


FLOATS = tuple(np.array([[0.25, 0.75, 1.5], [2, -0.5, 1.5], [1, 2, 3]], "f4"))
INTEGERS = tuple(np.array([[-7, 5, 3], [2, -1, 3]], "i4"))
TAKES_INTEGERS = re.compile(r"v(not|or|and|xor|u..)|absi|sh.*|.*div.i|powi|modui")


def test_each_member_chooses_its_function():
    graph = Graph(folded=True)
    for op, key, enum, arity in [
        ("elemwise_unary", "fun", UnaryFn, 1),
        ("elemwise_binary", "fun", BinaryFn, 2),
        ("elemwise_ternary", "fun", TernaryFn, 3),
        ("compare", "compare_fn", CompareFn, 2),
    ]:
        for member in enum:
            operands = (INTEGERS if TAKES_INTEGERS.fullmatch(member.name) else FLOATS)[:arity]
            if member is TernaryFn.select:
                operands = (FLOATS[0] < 1, *FLOATS[1:])
            graph.add(f"hfusion.{op}", *operands, **{key: int(member)})
            graph.add(f"hfusion.{member.name}", *operands)
    results = graph.run()
    for chosen, named, node in zip(results[::2], results[1::2], graph.nodes[1::2], strict=True):
        np.testing.assert_array_equal(chosen, named, node.op_type, strict=True)


X, N = FLOATS[0], INTEGERS[0]
REFUSALS = [
    ("sqrt", [N], {}, "found int32, expected float16, bfloat16, float32, float64, float8"),
    ("elemwise_unary", [X], {"fun": "vnot"}, "input X of vnot: found float32, expected bool, int8"),
    ("elemwise_unary", [X], {"fun": 27}, '"fun": found 27, expected a member of UnaryFn: relu, sq'),
    ("elemwise_ternary", [N, X, X], {}, "input A of fma: found int32, expected float32"),
    ("compare", [X, X], {"compare_fn": "lt"}, 'found "lt", expected a member of CompareFn: veq, '),
    ("atomic", [X, X], {"atomic_kind": "xor"}, "input old of vxor: found float32, expected bool"),
    ("atomic", [N, N], {"atomic_kind": "cas"}, "atomic kind cas needs an expected value"),
    ("bitcast", [X], {"to": TensorProto.INT8}, "float32 and int8 differ in width"),
    ("cast", [X], {"to": TensorProto.DOUBLE, "round_mode": 6}, "float64, expected an integer"),
]


@pytest.mark.parametrize(("op", "operands", "attributes", "message"), REFUSALS)
def test_refusals(op, operands, attributes, message):
    graph = Graph()
    graph.add(f"hfusion.{op}", *operands, **attributes)
    with pytest.raises(fusile.Error, match=re.escape(message)):
        graph.run()
