"""The layout's inner step, written on LLVM vectors: Numba will not vectorise a swap within one array."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 8


@intrinsic
def swap_lanes(typing_context: Any, state: Any, target: Any, first: Any, second: Any) -> Any:
    """In a kernel: swap pixels `first + i` and `second + i`, i < LANES, where both end nearer their targets.

    `state` is [4, P] float32 (three coordinates and a payload) and `target` [3, P], both C-contiguous.
    The two runs must not overlap.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), LANES)

        def runs(argument: int, plane: int) -> list[Any]:
            array = context.make_array(signature.args[argument])(context, builder, arguments[argument])
            width = builder.extract_value(array.shape, 1)
            base = builder.mul(width, width.type(plane))
            starts = [builder.gep(array.data, [builder.add(base, at)]) for at in arguments[2:]]
            return [builder.bitcast(start, vector.as_pointer()) for start in starts]

        def load(pointers: list[Any]) -> list[Any]:
            return [builder.load(pointer, align=4, typ=vector) for pointer in pointers]

        places = [runs(0, plane) for plane in range(4)]
        values = [load(place) for place in places]
        # |a - s|² + |b - t|² falls under the swap exactly when (a - b)·(s - t) < 0.
        terms = [
            builder.fmul(builder.fsub(*values[plane]), builder.fsub(*load(runs(1, plane))))
            for plane in range(3)
        ]
        dot = builder.fadd(builder.fadd(terms[0], terms[1]), terms[2])
        better = builder.fcmp_ordered("<", dot, ir.Constant(vector, [0.0] * LANES))
        for place, (a, b) in zip(places, values, strict=True):
            builder.store(builder.select(better, b, a), place[0], align=4)
            builder.store(builder.select(better, a, b), place[1], align=4)

    return types.void(state, target, types.intp, types.intp), build
