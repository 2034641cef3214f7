"""Writing a model from Python, for `fusile.jit` and for the PyTorch backend.

A `Value` is a tensor that is yet to be computed. Its methods add calls of the operator table's rows
to its `Builder`, and work out the shapes of their results:

    x = Value(Builder("%"), "x", np.dtype("float32"), (2, 3))
    y = x - x.reduce("ReduceMean", [1])  # Two calls, and y.shape is (2, 3).

Nothing here checks arguments or promotes dtypes. NumPy and PyTorch differ in both, so each front
end does that first.
"""
