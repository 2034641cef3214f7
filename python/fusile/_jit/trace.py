"""A trace is a tree of stages, and a call takes one course through it.

A stage is a model. Most functions have one. Where a function needs something of NumPy, such as
`linalg.solve` or the truth of a condition, its stage computes all that is pending and ends in that
step (steps.py). The step's answer picks the next stage:

    y = x @ w                   stage 0 ends in bool(), which answers True or False
    if y.max() > 9:
        y = y / y.max()         one stage follows each answer
    return y

A call that meets a new answer traces the function again, and that trace goes on from there. Nothing
is changed before the last stage has run, so until then a call may still be left to NumPy whole.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fusile._jit.excerpt import Excerpt
from fusile._jit.inventory import Inventory, Read
from fusile._jit.models import Feed
from fusile._jit.obstacles import Mishap
from fusile._jit.results import Maker
from fusile._jit.steps import Step

_MOST_ANSWERS = 8  # That one stage keeps.
_MOST_BRANCHES = 256  # Of one tree, which n conditions could otherwise give 2 ** n.


class Ending(NamedTuple):
    result: Maker
    written: dict[int, str]
    """The port that has the new content of an array, by its position."""
    names: dict[int, str]
    """Of all the call's arrays."""


@dataclass(eq=False)
class Stage:
    reads: list[Read]
    """What the function has read since the stage before."""
    excerpt: Excerpt | None = None
    refusals: dict[str, str] = field(default_factory=dict)
    """Ports that are true where NumPy would raise, and the causes."""
    ending: Ending | None = None
    pattern: list[int] | None = None
    """If it has one, it serves arrays of any shapes that have it too."""
    obstacle: str | None = None
    """Why a call that comes here is left to NumPy whole."""

    # For one that ends in a step:
    step: Step | None = None
    cause: str = ""
    moment: int = 0
    """The number of calls in the program by then."""
    work: int = 0
    """The elements that it reads, and all stages before it."""
    kept: list[tuple[str, str | int | None]] = field(default_factory=list)
    """The values that go on, each from a port, or from a position, or else as it came."""
    following: dict[tuple[Any, ...], "Stage"] = field(default_factory=dict)
    branches: int = 0
    """Of a first stage: how many later traces have added to its tree."""

    def compute(self, objects: list[Any], values: Feed) -> Feed:
        outputs = self.excerpt.run(objects, values) if self.excerpt else {}
        for port, cause in self.refusals.items():
            if outputs[port]:
                raise Mishap(cause)
        return outputs

    def make_room(self) -> None:
        """For one more branch. A tree that is full starts again from its root."""
        self.branches += 1
        if self.branches == _MOST_BRANCHES:
            self.branches, self.following = 0, {}

    def adopt(self, key: tuple[Any, ...], stage: "Stage") -> None:
        """Other threads see the old answers or the new."""
        self.following = dict([*self.following.items()][1 - _MOST_ANSWERS :]) | {key: stage}


class Passage(NamedTuple):
    stage: Stage
    key: tuple[Any, ...]
    answer: Any


class Course:
    """One call's way through the stages."""

    __slots__ = ("passages", "values")

    def __init__(self) -> None:
        self.passages: list[Passage] = []
        self.values: Feed = {}
        """What the stages so far hand on."""

    def follow(self, stage: Stage, inventory: Inventory) -> Stage | None:
        """Up to a stage that has no step, if every answer leads to one."""
        while stage.step:
            found = stage.following.get(self.pass_through(stage, inventory.objects).key)
            if found is None or not inventory.repeats(found.reads):
                return None
            stage = found
        return stage

    def pass_through(self, stage: Stage, objects: list[Any]) -> Passage:
        assert stage.step
        outputs, values = stage.compute(objects, self.values), {}
        for name, source in stage.kept:
            if source is None:
                values[name] = self.values[name]
            else:
                values[name] = outputs[source] if isinstance(source, str) else objects[source]
        self.values = values
        self.passages.append(Passage(stage, *stage.step.take(values)))
        return self.passages[-1]


def finish(stage: Stage, objects: list[Any], values: Feed) -> Any:
    """Runs a last stage. If these arrays prove untraceable, it has changed nothing."""
    assert stage.ending
    result, written, names = stage.ending
    homes = {}
    for position, port in written.items():
        if _may_be_home(objects, position, names):
            homes[port] = objects[position]
    if homes and stage.excerpt and not stage.refusals:
        outputs = stage.excerpt.run_into(objects, values, homes)
    else:
        outputs = stage.compute(objects, values)
    for position, port in written.items():
        if outputs[port] is not objects[position]:
            objects[position][...] = outputs[port]
    return result(objects, outputs)


def _may_be_home(objects: list[Any], position: int, names: dict[int, str]) -> bool:
    """Whether a model can write straight into that array. Raises if not even a copy may."""
    name, array = names[position], objects[position]
    if not array.flags.writeable:
        raise Mishap(f"writing to {name}, which is read-only")
    near = [at for at in names if at != position and np.may_share_memory(array, objects[at])]
    for other in near:
        if np.shares_memory(array, objects[other]):
            raise Mishap(f"writing to {name}, which shares memory with {names[other]}")
    return bool(array.flags.carray and array.dtype.isnative and array.size and not near)
