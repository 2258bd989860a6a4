"""Machine code for expressions and their sensitivities, through Numba's own LLVM binding.

Numba needs over a second to compile each new right-hand side. Straight-line arithmetic handed to
LLVM takes milliseconds, and the integrator, compiled once and cached, calls it by address.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sysident.greybox.expression import TINY, ZERO, Node, ordered
from sysident.numerics.arrays import Array

_REAL, _WHOLE = ir.DoubleType(), ir.IntType(64)
_SIGNATURE = ir.FunctionType(ir.VoidType(), [_REAL.as_pointer()] * 3 + [_WHOLE])
_CALLABLE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
_LARGEST_OPTIMISED = 3000  # operations; beyond it, optimising costs more than it saves
Slopes = Sequence[Sequence[Node]]


class Routine:
    """A compiled ``routine(state, variables, out, lanes)`` for m values v(x, θ).

    ``state`` is x, followed by one dx/dq for each of ``lanes`` unknowns q, of which the parameters
    come first. ``out`` receives v, followed by each dv/dq. The first ``order`` variables are read
    from ``state``, the others from ``variables``. The slopes are indexed [variable][value].
    """

    def __init__(
        self, values: Sequence[Node], order: int = 0, by_state: Slopes = (), by_theta: Slopes = ()
    ) -> None:
        module = ir.Module()
        writer = _Writer(ir.Function(module, _SIGNATURE, "routine"), order)
        writer.write(values, by_state, by_theta)
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        target = binding.Target.from_triple(binding.get_process_triple())
        machine = target.create_target_machine(opt=int(writer.size < _LARGEST_OPTIMISED), jit=True)
        # A context of its own keeps this apart from whatever Numba compiles on another thread.
        self._context = binding.create_context()
        parsed = binding.parse_assembly(str(module), self._context)
        self._engine = binding.create_mcjit_compiler(parsed, machine)
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address("routine")
        self._function, self._shape = _CALLABLE(self.address), (1 + len(by_theta), len(values))

    def __call__(self, variables: Array) -> Array:
        """(1 + parameters, m): the values, then their slopes. For routines with no state."""
        out, variables = np.empty(self._shape), np.ascontiguousarray(variables, dtype=np.float64)
        self._function(None, variables.ctypes.data, out.ctypes.data, len(out) - 1)
        return out

    def __del__(self) -> None:
        if "_engine" in vars(self):
            self._engine.close()  # before its context goes


class _Writer:
    def __init__(self, function: Any, order: int) -> None:
        self._builder, self._order = ir.IRBuilder(function.append_basic_block()), order
        self._state, self._variables, self._out, self._lanes = function.args
        self._values: dict[Node, Any] = {}

    @property
    def size(self) -> int:
        return len(self._values)

    def write(self, values: Sequence[Node], by_state: Slopes, by_theta: Slopes) -> None:
        builder, count = self._builder, len(values)
        self._compute(values)
        for i, node in enumerate(values):
            builder.store(self._values[node], self._at(self._out, i))
        with builder.if_then(builder.icmp_signed(">", self._lanes, _WHOLE(0))):
            self._compute([node for column in (*by_state, *by_theta) for node in column])
            with cgutils.for_range(builder, self._lanes) as loop:
                self._write_lane(builder.add(loop.index, _WHOLE(1)), count, by_state)
            for k, column in enumerate(by_theta, start=1):
                for i, node in enumerate(column):
                    if node is not ZERO:
                        place = self._at(self._out, k * count + i)
                        builder.store(builder.fadd(builder.load(place), self._values[node]), place)
        builder.ret_void()

    def _write_lane(self, lane: Any, count: int, by_state: Slopes) -> None:
        builder = self._builder
        source = builder.gep(self._state, [builder.mul(lane, _WHOLE(self._order))])
        target = builder.gep(self._out, [builder.mul(lane, _WHOLE(count))])
        slopes = [builder.load(self._at(source, j)) for j in range(len(by_state))]
        for i in range(count):
            total = _REAL(-0.0)  # adding to which costs nothing
            for slope, column in zip(slopes, by_state, strict=True):
                if column[i] is not ZERO:
                    total = builder.fadd(total, builder.fmul(self._values[column[i]], slope))
            builder.store(total, self._at(target, i))

    def _at(self, pointer: Any, index: int) -> Any:
        return self._builder.gep(pointer, [_WHOLE(index)])

    def _compute(self, roots: Sequence[Node]) -> None:
        for node in ordered(roots):
            if node not in self._values:
                self._values[node] = self._operation(node)

    def _operation(self, node: Node) -> Any:
        builder, zero = self._builder, _REAL(0.0)
        a = [self._values[argument] for argument in node.arguments]
        match node.operation:
            case "constant":
                return _REAL(node.value)
            case "variable":
                source = self._state if node.value < self._order else self._variables
                return builder.load(self._at(source, int(node.value)))
            case "add":
                return builder.fadd(*a)
            case "multiply":
                return builder.fmul(*a)
            case "divide":
                return builder.fdiv(*a)
            case "pick":
                return self._pick(a[0], zero, a[1], a[2])
            case "positive":
                return self._pick(a[0], _REAL(TINY), a[0], _REAL(TINY))
            case "sign":
                return self._pick(a[0], zero, _REAL(1.0), self._pick(zero, a[0], _REAL(-1.0), zero))
            case "power":
                root = not node.arguments[1].mask and node.arguments[1].value == 0.5
                power = self._call("llvm.sqrt.f64", a[:1]) if root else self._call("pow", a)
                return self._pick(a[0], zero, power, zero)
        return self._call(node.operation, a)

    def _pick(self, left: Any, right: Any, greater: Any, otherwise: Any) -> Any:
        test = self._builder.fcmp_ordered(">", left, right)
        return self._builder.select(test, greater, otherwise)

    def _call(self, name: str, arguments: list[Any]) -> Any:
        kind = ir.FunctionType(_REAL, [_REAL] * len(arguments))
        function = cgutils.get_or_insert_function(self._builder.module, kind, name)
        return self._builder.call(function, arguments)


def _call_routine(_: Any, routine: Any, state: Any, variables: Any, out: Any, lanes: Any) -> Any:
    """In a kernel: call the `Routine` at an address, on the arrays at three more."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        function = builder.inttoptr(arguments[0], _SIGNATURE.as_pointer())
        arrays = [builder.inttoptr(address, _REAL.as_pointer()) for address in arguments[1:4]]
        builder.call(function, [*arrays, arguments[4]])

    return types.void(*[types.int64] * 5), generate


call_routine: Any = intrinsic(_call_routine)
