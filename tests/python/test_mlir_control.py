"""Control flow and memrefs. FUSILE_TEST_ALL=1 compares many more programs with MLIR's runner."""

import os

import numpy as np
import pytest

import fusile
import mlir_oracle
from mlir_programs import INSTANCES, seeded_program
from mlir_text import expect, run

SEEDS = range(300 if os.environ.get("FUSILE_TEST_ALL") else 16)
needs_mlir = pytest.mark.skipif(not mlir_oracle.is_installed(), reason="needs MLIR 19")
X = np.arange(6, dtype=np.float32) - 2


@pytest.mark.parametrize("seed", SEEDS)
def test_seeded_programs_agree_with_mlir(seed):
    text = seeded_program(seed)
    x, n = (
        np.random.default_rng(seed).integers(0, 99, INSTANCES * 72, np.int32),
        np.array(seed, "i4"),
    )
    (in_turn,) = run(text, x, n, compile="never")
    (in_step,) = run(text, x, n, compile="never", entry="kernel", grid=INSTANCES)
    np.testing.assert_array_equal(in_step, in_turn)
    if not mlir_oracle.is_installed():
        pytest.skip("needs MLIR 19")
    np.testing.assert_array_equal(in_turn, *mlir_oracle.run_mlir(text, [x, n], [x]))


@needs_mlir
@pytest.mark.parametrize("seed", range(4))
def test_the_generic_form_means_the_same(seed):
    text, inputs = seeded_program(seed), [np.arange(INSTANCES * 72, dtype="i4"), np.array(5, "i4")]
    generic = mlir_oracle.tool("mlir-opt", "--mlir-print-op-generic", data=text.encode()).decode()
    np.testing.assert_array_equal(
        run(generic, *inputs, compile="never"), run(text, *inputs, compile="never")
    )


DOUBLING = """
func.func @f(%x: tensor<?xf32>, %n: index, %step: index) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %y = scf.for %i = %c0 to %n step %step iter_args(%a = %x) -> (tensor<?xf32>) {
    %b = OPERATION
    scf.yield %b : tensor<?xf32>
  }
  return %y : tensor<?xf32>
}"""


def test_a_long_loop_stays_a_loop():
    text = DOUBLING.replace("OPERATION", "arith.addf %a, %x : tensor<?xf32>")
    model = fusile.load(text.encode())
    for trips, x in [(50_000, X), (0, X), (-3, X[:2]), (7, X[:5])]:
        found = model.run({"arg0": x, "arg1": np.array(trips), "arg2": np.array(1)})["result0"]
        np.testing.assert_array_equal(found, x * (max(trips, 0) + 1))
    with pytest.raises(fusile.Error, match=r"(?s)(?=.*:4:8).*its step is not positive"):
        run(text, X, np.array(3), np.array(0))


def test_what_a_loop_carries_may_grow():
    join = "tensor.concat dim(0) %a, %a : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>"
    (found,) = run(DOUBLING.replace("OPERATION", join), X, np.array(5), np.array(2))
    np.testing.assert_array_equal(found, np.tile(X, 8))


def test_a_branch_in_a_loop_nest_guards_its_reads():
    body = """
      %c6 = arith.constant 6 : index
      %r = linalg.map ins(%b : !B) outs(%a : !A) (%i: i64) {
        %at = arith.index_cast %i : i64 to index
        %fits = arith.cmpi ult, %at, %c6 : index
        %y = scf.if %fits -> f32 {
          %x = tensor.extract %a[%at] : !A
          scf.yield %x : f32
        } else {
          %other = arith.constant 9.0 : f32
          scf.yield %other : f32
        }
        linalg.yield %y : f32
      }"""
    expect(body, [X, np.array([5, -1, 0, 6, 2, 99])], np.float32([3, 9, -2, 9, 0, 9]))


def test_a_loop_may_carry_a_view():
    text = """
    !Pair = memref<2xf32, strided<[1], offset: ?>>
    func.func @f(%m: memref<?xf32>) {
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      %n = memref.dim %m, %c0 : memref<?xf32>
      %first = memref.subview %m[%c0] [2] [1] : memref<?xf32> to !Pair
      %last = scf.for %i = %c2 to %n step %c2 iter_args(%before = %first) -> (!Pair) {
        %next = memref.subview %m[%i] [2] [1] : memref<?xf32> to !Pair
        linalg.add ins(%before, %next : !Pair, !Pair) outs(%next : !Pair)
        scf.yield %next : !Pair
      }
      return
    }"""
    x = X.copy()
    np.testing.assert_array_equal(run(text, x)[0], X.reshape(3, 2).cumsum(0).ravel())
    np.testing.assert_array_equal(x, X)
    with pytest.raises(fusile.Error, match=r"(?s)(?=.*:9:17).*out of range on axis 0"):
        run(text, X[:5])


def test_reshaped_views_alias_their_buffer():
    body = """
      %m = bufferization.to_memref %a : memref<6xf32>
      %copy = bufferization.clone %m : memref<6xf32> to memref<6xf32>
      %rows = memref.expand_shape %copy [[0, 1, 2]] output_shape [2, 3, 1]
          : memref<6xf32> into memref<2x3x1xf32>
      %flat = memref.collapse_shape %rows [[0], [1, 2]] : memref<2x3x1xf32> into memref<2x3xf32>
      %c1 = arith.constant 1 : index
      %x = affine.load %flat[symbol(%c1), %c1 * 2] : memref<2x3xf32>
      affine.store %x, %rows[0, %c1, 0] : memref<2x3x1xf32>
      %r = bufferization.to_tensor %copy : memref<6xf32> to !R"""
    expect(body, [X], X[[0, 5, 2, 3, 4, 5]])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "%r = scf.if %c -> !M { scf.yield %a : !M } else { scf.yield %b : !M }",
            "scf.if: Fusile does not support a memref that may refer to either of two buffers",
        ),
        (
            "%r = scf.if %c -> !M { %m = memref.alloc() : !M scf.yield %m : !M }"
            " else { scf.yield %b : !M }",
            "does not support yielding a memref that the region allocates",
        ),
        (
            "%r = scf.if %c -> i1 { scf.yield %c : i1 }",
            "expected a region that ends with scf.yield",
        ),
        ("scf.if %c { scf.yield %c : i1 }", "what it yields: found 1 values, expected 0"),
        ("%r = arith.select %c, %a, %b : !M", "arith.select: .* refer to either of two buffers"),
        ("%r = memref.load %a[] : !M", "memref.load: found 1 operands, expected more"),
        (
            "%r = memref.cast %a : !M to memref<2xi32>",
            "expected a memref of rank 1 and its source's",
        ),
    ],
)
def test_mistakes_and_limits_are_named(body, message):
    text = f"!M = memref<2xf32> func.func @f(%a: !M, %b: !M, %c: i1) {{ {body} return }}"
    with pytest.raises(fusile.Error, match=message):
        fusile.load(text.encode())


@pytest.mark.parametrize(
    ("kind", "first", "end", "step", "trips"),
    [
        ("", -(2**63), 2**63 - 1, 2**62, 4),
        ("", 2**63 - 1, 2 - 2**63, 1, 0),
        ("", 0, 5, 2**63 - 1, 1),
        ("unsigned", 2**63 - 1, 2 - 2**63, 1, 3),
        ("unsigned", -1, 3, 1, 0),
        ("unsigned", 0, -1, -(2**63), 2),
    ],
)
def test_bounds_may_be_far_apart(kind, first, end, step, trips):
    text = f"""func.func @f(%first: i64, %end: i64, %step: i64, %one: i64) -> i64 {{
      %zero = arith.constant 0 : i64
      %r = scf.for {kind} %i = %first to %end step %step iter_args(%n = %zero) -> (i64) : i64 {{
        %next = arith.addi %n, %one : i64
        scf.yield %next : i64
      }}
      return %r : i64 }}"""
    assert run(text, *map(np.array, [first, end, step, 1]), compile="never") == [trips]


def test_a_forall_of_too_many_threads_to_count_is_not_skipped():
    text = """func.func @f(%n: index) -> index {
      scf.forall (%i, %j) in (%n, %n) {
        %is_first = arith.cmpi eq, %i, %j : index
        cf.assert %is_first, "a second thread ran"
      }
      return %n : index }"""
    with pytest.raises(fusile.Error, match="a second thread ran"):
        run(text, np.array(2**32), compile="never")


def test_a_reach_that_overflows_is_out_of_range():
    text = """!V = memref<?xf32, strided<[?]>>
    func.func @f(%m: memref<?xf32>, %n: index, %s: index, %x: f32) {
      %v = memref.reinterpret_cast %m to offset: [0], sizes: [%n], strides: [%s]
        : memref<?xf32> to !V
      linalg.fill ins(%x : f32) outs(%v : !V)
      return }"""
    with pytest.raises(fusile.Error, match=r"linalg.fill: element \d+ is out of range for arg0"):
        run(text, X, np.array(2**32 + 1), np.array(2**32), X[0], compile="never")


def test_only_contiguous_axes_collapse():
    text = """!P = memref<?x?xf32, strided<[?, 1]>>
    func.func @f(%m: memref<?x?xf32>, %rows: index, %columns: index) -> tensor<?xf32> {
      %p = memref.subview %m[0, 0] [%rows, %columns] [1, 1] : memref<?x?xf32> to !P
      %c = memref.collapse_shape %p [[0, 1]] : !P into memref<?xf32, strided<[?]>>
      %t = bufferization.to_tensor %c : memref<?xf32, strided<[?]>>
      return %t : tensor<?xf32> }"""
    x = X.reshape(2, 3)
    for rows, columns in [(2, 3), (1, 2), (2, 1), (0, 2), (2, 0)]:
        (found,) = run(text, x, np.array(rows), np.array(columns), compile="never")
        np.testing.assert_array_equal(found, x[:rows, :columns].ravel())
    with pytest.raises(fusile.Error, match="collapse_shape: the axes that it joins are not contig"):
        run(text, x, np.array(2), np.array(2))


@pytest.mark.parametrize("condition", [False, True])
def test_select_picks_a_view(condition):
    text = """!Pair = memref<2xf32, strided<[1], offset: ?>>
    func.func @f(%m: memref<?xf32>, %c: i1, %i: index, %j: index, %x: f32) {
      %a = memref.subview %m[%i] [2] [1] : memref<?xf32> to !Pair
      %b = memref.subview %m[%j] [2] [1] : memref<?xf32> to !Pair
      %picked = arith.select %c, %a, %b : !Pair
      linalg.fill ins(%x : f32) outs(%picked : !Pair)
      return }"""
    expected = X.copy()
    expected[slice(1, 3) if condition else slice(4, 6)] = 9
    (found,) = run(text, X, *map(np.array, [condition, 1, 4, np.float32(9)]))
    np.testing.assert_array_equal(found, expected)
