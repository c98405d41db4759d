"""Aggregates and expressions as a list of steps, planned once and run on each block."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from logit_sql.aggregate.aggregates import Aggregate, Cross, Gram, Least, Range, Tally
from logit_sql.aggregate.joint_factors import JointLayout
from logit_sql.aggregate.rows import Coding
from logit_sql.expr.nodes import ONE, Array, Expr, Layout, Numbers, where


class Step(NamedTuple):
    """Its arguments are the numbers of earlier steps."""

    op: str
    args: tuple[int, ...]
    detail: Any = None


class Plan:
    """Each distinct subexpression is computed once. Beside the tree's operations, the steps are:

    input, matrix (its arguments are the layout's parts), the sums total, minimum, range, cross,
    magnitudes and gram (their detail is the number of a state), and output (an array for the caller).
    """

    def __init__(
        self,
        coding: Coding,
        aggregates: Sequence[Aggregate] = (),
        outputs: Sequence[Expr] = (),
        active: Array | None = None,
        joints: dict[Layout, JointLayout] | None = None,
    ) -> None:
        """A kernel may skip the groups that are not `active`. `joints` stand in for layouts in linear predictors."""
        self._joints = joints or {}
        self.coding, self.aggregates, self.active = coding, aggregates, active
        self.steps: list[Step] = []
        self.n_outputs = 0
        self._inputs = frozenset(coding.inputs)
        self._known: dict[Expr | Layout, int] = {}
        for expr in outputs:
            self._output(expr)
        for index, aggregate in enumerate(aggregates):
            self._add(index, aggregate)

    def spent(self) -> list[list[int]]:
        """For each step, the results that no later step reads. Dropping them keeps the rest in cache."""
        last_reader = {}
        for number, step in enumerate(self.steps):
            for arg in step.args:
                last_reader[arg] = number
                if self.steps[arg].op == "matrix":
                    last_reader.update(dict.fromkeys(self.steps[arg].args, number))
        spent: list[list[int]] = [[] for _ in self.steps]
        for result, number in last_reader.items():
            spent[number].append(result)
        return spent

    def _step(self, op: str, *args: int, detail: Any = None) -> int:
        self.steps.append(tuple.__new__(Step, (op, args, detail)))  # half the cost of Step(...)
        return len(self.steps) - 1

    def _value(self, node: Expr | Layout) -> int:
        number = self._known.get(node)
        if number is None:
            number = self._known[node] = self._plan(node)
        return number

    def _plan(self, node: Expr | Layout) -> int:
        if isinstance(node, Layout):
            return self._step("matrix", *map(self._value, node.parts), detail=node)
        if node in self._inputs:
            return self._step("input", detail=node)
        if node.op == "finite":  # a kernel has no null, so NaN stands for it here and in the next case
            return self._value(node.args[0] + (node.args[0] - node.args[0]))
        if node.op == "coalesce":
            return self._value(where(node.args[0].equals(node.args[0]), *node.args))
        if node.op in ("linear", "squares"):
            layout, coefficients = node.value.layout, node.value.array
            if joint := self._joints.get(layout):
                layout, coefficients = joint.layout, joint.coefficients(coefficients)
            return self._step(node.op, self._value(layout), detail=coefficients)
        detail = node.value.array if isinstance(node.value, Numbers) else node.value
        return self._step(node.op, *map(self._value, node.args), detail=detail)

    def _output(self, expr: Expr) -> None:
        self._step("output", self._value(expr), detail=self.n_outputs)
        self.n_outputs += 1

    def _add(self, index: int, aggregate: Aggregate) -> None:
        expr, weight = aggregate.expr, self.coding.weight
        if isinstance(aggregate, Gram | Cross):
            op = "gram" if isinstance(aggregate, Gram) else "magnitudes" if aggregate.magnitudes else "cross"
            self._step(op, self._value(aggregate.layout), self._value(expr * weight), detail=index)
        elif isinstance(aggregate, Tally):
            for part in (aggregate.only or ONE, expr, *(value * weight for value in aggregate.values)):
                self._output(part)
        elif isinstance(aggregate, Least):
            self._step("range" if isinstance(aggregate, Range) else "minimum", self._value(expr), detail=index)
        else:
            self._step("total", self._value(expr * weight), detail=index)
