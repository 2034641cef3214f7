"""Tracing a function, and cutting what it writes into stages (trace.py)."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from numpy.typing import NDArray

from fusile._graph.builder import Call
from fusile._graph.value import Value
from fusile._jit.excerpt import Excerpt, calls_for
from fusile._jit.inventory import Inventory, Read
from fusile._jit.models import Models
from fusile._jit.obstacles import Mishap, TooFine, Untraceable
from fusile._jit.program import CURRENT, Program
from fusile._jit.rehearsal import Rehearsal, current_place
from fusile._jit.results import Results
from fusile._jit.steps import Step, has_numbers, has_truths
from fusile._jit.trace import Course, Ending, Passage, Stage
from fusile._jit.tracer import Tracer

# A stage costs about as much as NumPy takes for this many elements.
_LEAST_WORK = 1 << 15
_FREE_STEPS = 64
_PICKS = ("Gather", "Slice")


class Recorder:
    """It goes over the course so far without computing anything, and then extends it."""

    def __init__(
        self, inventory: Inventory, course: Course, models: Models, takes_steps: bool
    ) -> None:
        self._takes_steps = takes_steps
        self._inventory, self._course, self._models = inventory, course, models
        self._rehearsal, self._program = Rehearsal(inventory), Program()
        self._steps = 0
        self._reads_before = 0
        self._evaluated: set[str] = set()
        self.root: Stage | None = None
        """The first stage, if this trace has made one."""

    def record(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Stage:
        """Gives the last stage, which has yet to run."""
        program = self._program
        program.take_step, program.evaluate = self._take_step, self._evaluate
        token = CURRENT.set(program)
        try:
            stage = self._last_stage(self._rehearsal.call(function, args, kwargs))
            self._attach(stage, self._course.passages)
        except Mishap:
            raise
        except Untraceable as obstacle:
            stage = self._dead_end(obstacle)
        finally:
            CURRENT.reset(token)
            self._rehearsal.made.clear()
            # These cycles would keep the call's objects until the next collection.
            del program.take_step, program.evaluate, program.obstacle
        return stage

    def _attach(self, stage: Stage, passages: list[Passage]) -> None:
        if passages:
            passages[-1].stage.adopt(passages[-1].key, stage)
        else:
            self.root = stage

    def _dead_end(self, obstacle: Untraceable) -> Stage:
        """It goes after the last condition, so that later calls compute no more than they must."""
        passages = [] if isinstance(obstacle, TooFine) else self._course.passages[: self._steps]
        while passages and not has_truths(passages[-1].answer):
            passages.pop()
        reads = self._rehearsal.reads[sum(len(passage.stage.reads) for passage in passages) :]
        stage = Stage(reads, obstacle=str(obstacle))
        self._attach(stage, passages)
        return stage

    def _last_stage(self, result: Any) -> Stage:
        program, stand_ins = self._program, self._rehearsal
        results = Results(program, stand_ins)
        maker = results.of(result, "result")
        written = {
            position: results.add_output(stand_ins.made[position], f"{name} as written")
            for name, position in stand_ins.inputs.items()
            if stand_ins.made[position].writes
        }
        if program.obstacle:
            raise program.obstacle
        if self._steps < len(self._course.passages):
            raise Mishap("a function that changes while it is traced")
        stage = self._stage(results.values)
        stage.ending = Ending(maker, written, {at: name for name, at in stand_ins.inputs.items()})
        if not (program.depends_on_sizes or self._steps or written):
            stage.pattern = self._inventory.pattern()
        return stage

    def _stage(self, outputs: dict[str, str]) -> Stage:
        program = self._program
        stage = Stage(self._rehearsal.reads[self._reads_before :], moment=len(program.calls))
        for number, (name, cause) in enumerate(program.refusals.items()):
            outputs[f"%refusal{number}"], stage.refusals[f"%refusal{number}"] = name, cause
        if outputs:
            calls = calls_for(program, [*outputs.values(), *program.checks], self._course.values)
            stage.excerpt = Excerpt(program, calls, outputs, self._rehearsal.inputs, self._models)
            stage.work = sum(map(self._work_of, calls))
        return stage

    def _work_of(self, call: Call) -> int:
        return 0 if call.op in _PICKS else self._size_of(call.inputs[0])

    def _size_of(self, name: str) -> int:
        return math.prod(self._program.types[name][1])

    def _live_tracers(self) -> list[Tracer]:
        """Those that the function can still reach."""
        program = self._program
        tracers = [
            (reference, x) for reference in program.tracers if (x := reference()) is not None
        ]
        program.tracers = [reference for reference, _ in tracers]
        return [x for _, x in tracers]

    def _live_values(self) -> list[str]:
        values = [value for x in self._live_tracers() for value in x.held_values()]
        self._program.types.update({x.name: (x.dtype, x.shape) for x in values})
        return list(dict.fromkeys(x.name for x in values))

    def _take_step(self, step: Step, *, sizes_change: bool) -> Any:
        """Gives its answer."""
        program, passages = self._program, self._course.passages
        try:
            if not self._takes_steps:
                raise Mishap(step.what)
            if self._steps == len(passages):
                self._extend_course(step, sizes_change)
            stage = passages[self._steps].stage
            reads = self._rehearsal.reads[self._reads_before :]
            if stage.moment != len(program.calls) or _findings(stage.reads) != _findings(reads):
                raise Mishap("a function that changes while it is traced")
        except Untraceable as obstacle:
            raise program.stop(obstacle) from None
        program.begin_stage()
        for x in self._live_tracers():
            x.forget_view()
        self._reads_before = len(self._rehearsal.reads)
        self._steps += 1
        return passages[self._steps - 1].answer

    def _extend_course(self, step: Step, sizes_change: bool) -> None:
        program, course, positions = self._program, self._course, self._rehearsal.inputs
        if program.obstacle:
            raise program.obstacle
        operands = [operand.name for operand in step.operands]
        live = [name for name in self._live_values() if name in program.varying]
        kept = dict.fromkeys(operands + [name for name in live if name not in positions])
        pending = [name for name in kept if name not in course.values and name not in positions]
        ports = {name: f"%kept{number}" for number, name in enumerate(pending)}

        stage = self._stage({port: name for name, port in ports.items()})
        stage.step, stage.cause = step, step.what + current_place()
        stage.kept = [(name, ports.get(name, positions.get(name))) for name in kept]
        stage.work += sum(map(self._size_of, operands))
        stage.work += course.passages[-1].stage.work if course.passages else 0
        if (self._steps - _FREE_STEPS) * _LEAST_WORK > stage.work:
            raise TooFine(f"{step.what} so often, with so little work between")

        before = course.passages[-1:]
        answer = course.pass_through(stage, self._inventory.objects).answer
        is_fleeting = sizes_change or has_numbers(answer)  # Each call is then traced anew.
        if is_fleeting and max(map(self._size_of, live + operands)) < _LEAST_WORK:
            raise TooFine(f"{step.what} on small arrays")
        self._attach(stage, before)

    def _evaluate(self, x: Value) -> NDArray[Any]:
        """Of a value that is the same in each call. What is made on the way, and may be read
        again, is kept too."""
        program = self._program
        if x.name in program.numbers:
            return program.numbers[x.name]
        if x.name not in program.known:
            program.types[x.name] = x.dtype, x.shape
            calls = calls_for(program, [x.name], ())
            made = {name for call in calls for name in call.outputs}
            live = self._live_values()
            names = dict.fromkeys([x.name, *(name for name in live if name in made)])
            outputs = {f"%kept{number}": name for number, name in enumerate(names)}
            arrays = Excerpt(program, calls, outputs, {}, self._models).run([], {})
            for name in self._evaluated.difference(live):
                del program.known[name]
            self._evaluated = self._evaluated.intersection(live).union(names)
            program.known.update({name: arrays[port] for port, name in outputs.items()})
        return program.known[x.name]


def _findings(reads: Iterable[Read]) -> list[object]:
    return [read[:4] for read in reads]
