"""One rule for each ATen operator that Fusile runs; see `table` for what a rule is."""

from fusile._torch.rules import indexing, movement, pointwise, products, reductions, sliding
from fusile._torch.rules.table import RULES, aten

__all__ = [
    "RULES",
    "aten",
    "indexing",
    "movement",
    "pointwise",
    "products",
    "reductions",
    "sliding",
]
