"""SIMD values for kernels, as LLVM vectors. LLVM lowers them to what the CPU has.

A vector is made by `load`, `splat` or `look_up`, and takes `+ - * / & | >> == <=` lane by lane,
with another vector or a scalar. A comparison gives all ones or zero. Nothing is bounds-checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

LANES = 8
CACHE_LINE = 64
_I32 = ir.IntType(32)


class Vector(types.Type):
    """numba's type for `lanes` values of `dtype` in registers."""

    def __init__(self, dtype: types.Number, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype} x {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def aligned_empty(size: int, dtype: Any, allocate: Callable[..., Any] = np.empty) -> np.ndarray:
    """A vector that starts on a cache line."""
    raw = allocate(size * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + len(raw) - CACHE_LINE].view(dtype)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Pages that are never written cost no memory."""
    return aligned_empty(math.prod(shape), dtype, np.zeros).reshape(shape)


def aligned_full(size: int, value: Any, dtype: Any) -> np.ndarray:
    array = aligned_empty(size, dtype)
    array[:] = value
    return array


@register_jitable
def round_up(size: Any, multiple: int = LANES) -> Any:
    return (size + multiple - 1) // multiple * multiple


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Of `args[0][args[1]]`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [context.cast(builder, args[1], signature.args[1], types.intp)])


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    """The chosen lanes of `vector`; a lane past its end reads zero."""
    order = ir.Constant(ir.VectorType(_I32, len(lanes)), lanes)
    return builder.shuffle_vector(vector, ir.Constant(vector.type, None), order)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    scalar = context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(context.get_value_type(vector)(None), scalar, _I32(0))
    return _shuffle(builder, first, [0] * vector.lanes)


def _first_true(builder: Any, truths: Any) -> Any:
    """The number of lanes if none is."""
    bits = builder.bitcast(truths, ir.IntType(truths.type.count))
    return builder.zext(builder.cttz(bits, cgutils.false_bit), ir.IntType(64))


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """array[start : start + lanes], for a constant number of lanes."""
    vector = Vector(array.dtype, lanes.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = context.get_value_type(vector).as_pointer()
        address = builder.bitcast(_address(context, builder, signature, args), pointer)
        return builder.load(address, align=1)

    return vector(array, start, lanes), build


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """array[start : start + lanes] = vector"""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args)
        builder.store(args[2], builder.bitcast(address, args[2].type.as_pointer()), align=1)

    return (types.none(array, start, vector), build) if array.dtype == vector.dtype else None


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """`value` in every lane."""
    vector = Vector(types.unliteral(value), lanes.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[0], value, vector)

    return vector(value, lanes), build


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Each lane as the float type `dtype`. Integers must be below 2^31."""
    result = Vector(dtype.instance_type, vector.lanes)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target = context.get_value_type(result)
        if vector == result:
            return args[0]
        if isinstance(vector.dtype, types.Float):
            wider = result.dtype.bitwidth > vector.dtype.bitwidth
            return (builder.fpext if wider else builder.fptrunc)(args[0], target)
        resize = builder.zext if vector.dtype.bitwidth < 32 else builder.trunc
        return builder.sitofp(resize(args[0], ir.VectorType(_I32, vector.lanes)), target)

    return result(vector, dtype), build


@intrinsic
def look_up(_: Any, pairs: Any, start: Any, table: Any) -> Any:
    """table[low half of pair] for the LANES packed pairs from `start` on.

    By plain loads, which beat the gather instruction on AMD cores and on patched Intel ones.
    """
    vector = Vector(table.dtype, LANES)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        half = ir.IntType(pairs.dtype.bitwidth // 2)
        keys = builder.bitcast(_address(context, builder, signature, args), half.as_pointer())
        # Hide the address, or LLVM picks the keys out of a vector that was loaded from it: slower.
        keys = builder.asm(ir.FunctionType(keys.type, [keys.type]), "", "=r,0", [keys], False)
        values = context.make_array(table)(context, builder, args[2]).data
        result = context.get_value_type(vector)(None)
        for lane in range(LANES):
            key = builder.load(builder.gep(keys, [_I32(2 * lane)]))
            value = builder.load(builder.gep(values, [builder.zext(key, ir.IntType(64))]))
            result = builder.insert_element(result, value, _I32(lane))
        return result

    return vector(pairs, start, table), build


@intrinsic
def prefix_sums(_: Any, vector: Any) -> Any:
    """Lane i holds the sum of lanes 0 to i."""
    lanes = vector.lanes

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, span = args[0], 1
        while span < lanes:  # the upper half of each pair of spans gains the lower half's sum
            carries = [i // span * span - 1 if i & span else lanes for i in range(lanes)]
            sums, span = builder.fadd(sums, _shuffle(builder, sums, carries)), 2 * span
        return sums

    return vector(vector), build


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the float lanes, by halves."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, half = args[0], vector.lanes // 2
        while half:
            low, high = (_shuffle(builder, sums, [*range(i, i + half)]) for i in (0, half))
            sums, half = builder.fadd(low, high), half // 2
        return builder.extract_element(sums, _I32(0))

    return vector.dtype(vector), build


@intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """Lane i holds the sum of the lanes of vectors[i], for a tuple of up to LANES of them."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = cgutils.unpack_tuple(builder, args[0])
        sums += [sums[0].type(None)] * (LANES - len(sums))
        # Two rounds of x86's horizontal add, within each half; then the halves.
        for firsts, step in [([0, 2, 8, 10, 4, 6, 12, 14], 1)] * 2 + [
            ([0, 1, 2, 3, 8, 9, 10, 11], 4)
        ]:
            orders = [ir.VectorType(_I32, LANES)([i + more for i in firsts]) for more in (0, step)]
            pairs = zip(sums[::2], sums[1::2], strict=True)
            sums = [
                builder.fadd(*(builder.shuffle_vector(*pair, o) for o in orders)) for pair in pairs
            ]
        return sums[0]

    return vectors.dtype(vectors), build


@intrinsic
def reinterpret(_: Any, value: Any, dtype: Any) -> Any:
    """The bits of a scalar or a vector, as one `dtype` of the same width."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(dtype.instance_type))

    return dtype.instance_type(value, dtype), build


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    """vector[index]"""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return vector.dtype(vector, index), build


@intrinsic
def shifted_up(_: Any, vector: Any) -> Any:
    """Lane i holds lane i - 1, and lane 0 zero."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _shuffle(builder, args[0], [vector.lanes, *range(vector.lanes - 1)])

    return vector(vector), build


@intrinsic
def first_above(_: Any, vector: Any, limit: Any) -> Any:
    """The first lane greater than `limit`, or the number of lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limits = _as_vector(context, builder, args[1], limit, vector)
        return _first_true(builder, builder.fcmp_ordered(">", args[0], limits))

    return types.uint64(vector, limit), build


@intrinsic
def count_below(_: Any, vector: Any, limit: Any) -> Any:
    """The number of float lanes less than `limit`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        truths = builder.fcmp_ordered(
            "<", args[0], _as_vector(context, builder, args[1], limit, vector)
        )
        return builder.ctpop(
            builder.zext(builder.bitcast(truths, ir.IntType(vector.lanes)), ir.IntType(64))
        )

    return types.uint64(vector, limit), build


@intrinsic
def first_nonzero(_: Any, vector: Any) -> Any:
    """The first integer lane that is not zero, or the number of lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _first_true(builder, builder.icmp_unsigned("!=", args[0], args[0].type(None)))

    return types.uint64(vector), build


@intrinsic
def nonzero_bits(_: Any, vector: Any) -> Any:
    """Bit i says whether integer lane i is not zero."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        truths = builder.icmp_unsigned("!=", args[0], args[0].type(None))
        return builder.zext(builder.bitcast(truths, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.uint64(vector), build


@intrinsic
def where_bits(_: Any, bits: Any, value: Any, vector: Any) -> Any:
    """The vector, with `value` in the lanes whose bits are set."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low = builder.trunc(args[0], ir.IntType(vector.lanes))
        truths = builder.bitcast(low, ir.VectorType(ir.IntType(1), vector.lanes))
        return builder.select(truths, _as_vector(context, builder, args[1], value, vector), args[2])

    return vector(bits, value, vector), build


@intrinsic
def where_above(_: Any, left: Any, right: Any, yes: Any, no: Any) -> Any:
    """`yes if left > right else no` in each float lane. All but `left` may be scalars."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        vectors = [_as_vector(context, builder, value, kind, left) for value, kind in pairs]
        return builder.select(builder.fcmp_ordered(">", *vectors[:2]), *vectors[2:])

    return left(left, right, yes, no), build


@intrinsic
def permute(_: Any, table: Any, indices: Any) -> Any:
    """Lane i holds table[indices[i]], for vectors of 32 bytes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_arm = builder.module.triple.startswith(("aarch64", "arm64"))
        return (_permute_on_arm if is_arm else _permute_by_lanes)(builder, *args)

    return table(table, indices), build


def _permute_by_lanes(builder: Any, table: Any, indices: Any) -> Any:
    """For x86, LLVM makes byte shuffles of it."""
    result = table
    for lane in map(_I32, range(table.type.count)):
        value = builder.extract_element(table, builder.extract_element(indices, lane))
        result = builder.insert_element(result, value, lane)
    return result


def _permute_on_arm(builder: Any, table: Any, indices: Any) -> Any:
    """There LLVM would load single bytes. NEON's table look-up gives 16 at a time."""

    def lanes(first: Any, second: Any, places: range) -> Any:
        mask = ir.Constant(ir.VectorType(_I32, len(places)), list(places))
        return builder.shuffle_vector(first, second, mask)

    halves, half = (range(16), range(16, 32)), ir.VectorType(ir.IntType(8), 16)
    look_up = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(half, [half] * 3), "llvm.aarch64.neon.tbl2.v16i8"
    )
    tables = [lanes(table, table, places) for places in halves]
    found = [builder.call(look_up, [*tables, lanes(indices, indices, places)]) for places in halves]
    return lanes(found[0], found[1], range(32))


@intrinsic
def choose(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no` without a branch, for a condition that cannot be predicted."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(args[0], args[1], context.cast(builder, args[2], no, yes))
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return yes(condition, yes, no), build


@intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    """The index of the lowest set bit."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return bits(bits), build


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    """How many are set."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return bits(bits), build


@intrinsic
def half_bits(_: Any, array: Any) -> Any:
    """Half the width of the array's items, as a constant."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant(types.uint64, array.dtype.bitwidth // 2)

    return types.uint64(array), build


def _prefetcher(to_write: bool) -> Any:
    def prefetch(_: Any, array: Any, index: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            address = builder.bitcast(
                _address(context, builder, signature, args), cgutils.voidptr_t
            )
            kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
            function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
            builder.call(function, [address, _I32(int(to_write)), _I32(3), _I32(1)])

        return types.none(array, index), build

    return intrinsic(prefetch)


# Both start to bring array[index] into the cache, and an index past the end does no harm. The
# second also takes it from the other cores' caches, for which a write would otherwise wait.
prefetch, prefetch_to_write = _prefetcher(False), _prefetcher(True)


@intrinsic
def keep_rolled(_: Any) -> Any:
    """Stop LLVM from unrolling or vectorising the loop that calls this.

    A loop of a few turns, whose number varies, would pay a mispredicted branch for each variant.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        builder.call(nothing, [], attrs=["convergent", "nounwind", "readnone"])

    return types.none(), build


def _define(operators: list[Any], on_integers: Callable | None, on_floats: Callable | None) -> None:
    @intrinsic
    def lanewise(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            instruction = on_floats if isinstance(left.dtype, types.Float) else on_integers
            assert instruction is not None
            return instruction(builder, args[0], _as_vector(context, builder, args[1], right, left))

        return left(left, right), build

    def implementation(left: Any, right: Any) -> Any:
        return (lambda left, right: lanewise(left, right)) if isinstance(left, Vector) else None

    for each in operators:
        overload(each, strict=False, jit_options={"forceinline": True})(implementation)


def _comparison(sign: str) -> Callable:
    return lambda builder, x, y: builder.sext(builder.icmp_unsigned(sign, x, y), x.type)


_B = ir.IRBuilder
_define([operator.add, operator.iadd], _B.add, lambda b, x, y: b.fadd(x, y, flags=["contract"]))
_define([operator.mul, operator.imul], _B.mul, lambda b, x, y: b.fmul(x, y, flags=["contract"]))
_define([operator.sub, operator.isub], _B.sub, _B.fsub)
_define([operator.truediv], None, _B.fdiv)
_define([operator.and_], _B.and_, None)
_define([operator.or_, operator.ior], _B.or_, None)
_define([operator.rshift], _B.lshr, None)
_define([operator.eq], _comparison("=="), None)
_define([operator.le], _comparison("<="), None)
