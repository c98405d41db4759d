"""A compiled hash table that numbers the distinct texts in Arrow's string views.

A view has 16 bytes: the length in 4, then the text itself if it fits in 12, and otherwise its first 4 bytes, the number
of the buffer that holds it, and its offset there.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from logit_sql.aggregate.compiled.simd import compiled
from logit_sql.expr.nodes import Array

_SLOTS = 1 << 16
_MOST_TEXTS = _SLOTS // 2
_INLINE = 12
_RECENT_BITS = 12
_ODD = 0x2545F4914F6CDD1D  # multiplying by a large odd number spreads each bit over those above it


@intrinsic
def _word_at(_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], context.get_value_type(types.CPointer(types.int64))), align=1)

    return types.int64(types.int64), generate


@compiled
def _mixed(state: int, word: int) -> int:
    state = (state ^ word) * _ODD
    return state ^ (state >> 32)


@compiled
def _same_middle(one: int, other: int, last: int) -> bool:
    differences = 0
    for at in range(20, last, 8):
        differences |= _word_at(one + at) ^ _word_at(other + at)
    return differences == 0


@compiled
def number_texts(views: int, buffers: Array, is_null: Array, numbers: Array) -> Array:
    """Fill `numbers`, and return each number's first row; or nothing, if there are too many. Null has the number 0.

    `views` and `buffers` are addresses. `is_null` is empty if no row is.
    """
    slots = np.zeros(_SLOTS, np.uint16)
    known = np.empty((_MOST_TEXTS, 5), np.int64)
    recent = np.full((1 << _RECENT_BITS, 3), -1, np.int64)  # a view and its number
    first_rows, count, n_missed = np.zeros(_MOST_TEXTS, np.int64), 1, 0
    for row in range(len(numbers)):
        if len(is_null) and is_null[row]:
            numbers[row], first_rows[0] = 0, row
            continue
        view = views + 16 * row
        head, place = _word_at(view), _word_at(view + 8)
        # Short texts, and those that came from a dictionary as in Parquet, repeat their views and need not be read.
        entry = np.uint64((head * _ODD + place) * _ODD) >> np.uint64(64 - _RECENT_BITS)
        views_repeat = n_missed < len(recent) + row // 8
        if views_repeat and (recent[entry, 0] == head) & (recent[entry, 1] == place):
            numbers[row] = recent[entry, 2]
            continue
        n_missed += 1
        length = head & 0xFFFFFFFF
        # Lengths come in no order, so masks and overlapping words stand in for branches, up to 28 bytes.
        outside = (_INLINE - length) >> 63
        stored = buffers[np.uint64(place & 0xFFFFFFFF & outside)] + (place >> 32)
        text = (stored & outside) | ((view + 4) & ~outside)
        last = max(length - 8, 4)
        second, third, tail = _word_at(text + 4), _word_at(text + min(12, last)), _word_at(text + last)
        state = _mixed(_mixed(_mixed(head * _ODD, second), third), tail)
        for at in range(20, last, 8):
            state = _mixed(state, _word_at(text + at))
        slot = np.uint16((state * _ODD) >> 48)
        number = slots[slot]
        while number:
            same = (known[number, 0] == head) & (known[number, 1] == second)
            same &= (known[number, 2] == third) & (known[number, 3] == tail)
            if same and (last <= 20 or _same_middle(known[number, 4], text, last)):
                break
            slot = np.uint16(slot + 1)
            number = slots[slot]
        if not number:
            if count == _MOST_TEXTS:
                return first_rows[:0]
            number = np.uint16(count)
            slots[slot] = number
            known[number] = head, second, third, tail, text
            first_rows[number] = row
            count += 1
        numbers[row] = number
        recent[entry, 0], recent[entry, 1], recent[entry, 2] = head, place, number
    return first_rows[:count].copy()
