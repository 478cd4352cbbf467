# mypy: ignore-errors
"""The Triton programs. Triton reads annotations as types, so only constants carry one.

All logarithms here are to base 2, the base of the hardware's exponential. Every address is
computed in 64 bits. An argument that is None removes its part of a program at compile time.
"""

import triton
import triton.language as tl

from hnn_dist.kernels.gpu import shapes

GROUP = tl.constexpr(shapes.GROUP)
WORD = tl.constexpr(shapes.WORD)
LOWEST = tl.constexpr(shapes.LOWEST)


@triton.jit(do_not_specialize=["m", "tiles", "span", "lift", "row_keys"])
def sweep(
    rows,
    columns,
    offset,
    scale,
    m,
    tiles,
    span,
    factor,
    lift,
    peaks,
    totals,
    maxima,
    marks,
    row_keys,
    column_keys,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    SPLIT: tl.constexpr,
    STEP: tl.constexpr,
    STARTS: tl.constexpr,
    WIDTHS: tl.constexpr,
):
    """Reduce ``L = scale * rows @ columns.T + offset``, which never leaves the registers.

    A program takes ``ROWS`` of the ``m`` rows through ``span`` of the column ``tiles``: one
    chunk. ``columns``, ``offset`` and ``column_keys`` are padded to whole tiles. It writes

    - ``peaks[chunk, i] = max_j L`` and ``totals[chunk, i] = sum_j 2**(L - peak)``;
    - or, where the caller knows a safe ``lift``, ``totals[chunk, i] = sum_j 2**(L + lift[i])``;
    - ``maxima[i, g]``, the largest ``L`` in each group of columns;
    - ``marks[i, w]``, one bit a column: whether ``2**(L + lift[i])`` exceeds the 31 low bits
      of ``row_keys[i] + column_keys[j]``.

    A ``factor`` multiplies ``L`` for the sums alone, so that its rounding breaks no tie.
    """
    block = tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)
    if block.to(tl.int64) * ROWS >= m:
        return
    i = block.to(tl.int64) * ROWS + tl.arange(0, ROWS)
    inside = i < m
    nearest = tl.minimum(i, m - 1)
    first = tl.program_id(1) * span
    last = tl.minimum(first + span, tiles)
    stride: tl.constexpr = 2 * DEPTH if SPLIT else DEPTH
    rows += nearest[:, None] * stride
    peak = tl.full((ROWS,), LOWEST, tl.float32)
    total = tl.zeros((ROWS,), tl.float32)
    if lift is not None:
        lift = tl.load(lift + nearest)[:, None]
    if marks is not None:
        row_keys = tl.load(row_keys + nearest)[:, None]

    if STEP is None:
        # Triton reloads an operand on every turn of a loop unless it is also used outside it.
        # Taking the first tile here keeps the held rows in their registers.
        held = _hold(rows, inside, STARTS, WIDTHS)
        tile = _held_tile(held, columns, offset, scale, first, COLUMNS, DEPTH, STARTS, WIDTHS)
        peak, total = _add(tile, peak, total, factor, lift, totals)
        _record(tile, i, inside, first, tiles, maxima, marks, lift, row_keys, column_keys)
        first += 1
    for t in range(first, last):
        if STEP is None:
            tile = _held_tile(held, columns, offset, scale, t, COLUMNS, DEPTH, STARTS, WIDTHS)
        else:
            start = columns + tl.cast(t, tl.int64) * (COLUMNS * stride)
            product = _streamed(rows, start, tl.arange(0, COLUMNS) * stride, DEPTH, SPLIT, STEP)
            tile = product * scale + tl.load(offset + _column_range(t, COLUMNS))[None, :]
        peak, total = _add(tile, peak, total, factor, lift, totals)
        _record(tile, i, inside, t, tiles, maxima, marks, lift, row_keys, column_keys)

    place = tl.program_id(1).to(tl.int64) * m + i
    if peaks is not None:
        tl.store(peaks + place, peak, mask=inside)
    if totals is not None:
        tl.store(totals + place, total, mask=inside)


@triton.jit(do_not_specialize=["left", "right", "groups"])
def probe(
    rows,
    columns,
    left,
    right,
    offset,
    scale,
    factor,
    jobs,
    peaks,
    totals,
    maxima,
    groups,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    SPLIT: tl.constexpr,
    STEP: tl.constexpr,
):
    """Reduce blocks of ``L[p, q] = scale * rows[left[p]] . columns[right[q]] + offset[q]``.

    A program's job is four numbers: its range of at most ``ROWS`` of ``p``, and its range of ``q``.
    It writes ``peaks[p]`` and ``totals[p]`` as :func:`sweep` does, and ``maxima[p, :groups]``.
    """
    job = jobs + tl.program_id(0).to(tl.int64) * 4
    stop, first, last = tl.load(job + 1), tl.load(job + 2), tl.load(job + 3)
    p = tl.load(job) + tl.arange(0, ROWS)
    stride: tl.constexpr = 2 * DEPTH if SPLIT else DEPTH
    rows += tl.load(left + tl.minimum(p, stop - 1)).to(tl.int64)[:, None] * stride
    peak = tl.full((ROWS,), LOWEST, tl.float32)
    total = tl.zeros((ROWS,), tl.float32)
    for group in range(tl.cdiv(last - first, GROUP).to(tl.int32)):
        q = first + _column_range(group, GROUP)
        j = tl.load(right + tl.minimum(q, last - 1)).to(tl.int64)
        shift = tl.load(offset + q, mask=q < last, other=float("-inf"))[None, :]
        tile = _streamed(rows, columns, j * stride, DEPTH, SPLIT, STEP) * scale + shift
        peak, total = _add(tile, peak, total, factor, None, totals)
        if maxima is not None:
            tl.store(maxima + p * groups + group, tl.max(tile, 1), mask=p < stop)
    tl.store(peaks + p, peak, mask=p < stop)
    tl.store(totals + p, total, mask=p < stop)


@triton.jit
def _column_range(t, COLUMNS: tl.constexpr):
    return tl.cast(t, tl.int64) * COLUMNS + tl.arange(0, COLUMNS)


@triton.jit
def _hold(rows, inside, STARTS: tl.constexpr, WIDTHS: tl.constexpr):
    held = ()
    for p in tl.static_range(len(WIDTHS)):
        piece = tl.load(rows + STARTS[p] + tl.arange(0, WIDTHS[p])[None, :])
        if p == len(WIDTHS) - 1:
            # What comes straight from a load is put in shared memory, which has no room for the
            # widest piece. The result of an operation is kept in registers.
            piece = tl.where(inside[:, None], piece, 0.0)
        held = held + (piece,)  # noqa: RUF005 (Triton has no unpacking)
    return held


@triton.jit
def _held_tile(
    held,
    columns,
    offset,
    scale,
    t,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    STARTS: tl.constexpr,
    WIDTHS: tl.constexpr,
):
    shift = tl.load(offset + _column_range(t, COLUMNS))  # first: the products hide its latency
    columns += tl.cast(t, tl.int64) * (COLUMNS * DEPTH)
    across = tl.arange(0, COLUMNS)[None, :] * DEPTH
    product = tl.zeros((held[0].shape[0], COLUMNS), tl.float32)
    for p in tl.static_range(len(WIDTHS)):
        down = STARTS[p] + tl.arange(0, WIDTHS[p])[:, None]
        product = tl.dot(held[p], tl.load(columns + (across + down)), product)
    return product * scale + shift[None, :]


@triton.jit
def _streamed(rows, columns, across, DEPTH: tl.constexpr, SPLIT: tl.constexpr, STEP: tl.constexpr):
    inner = across[None, :] + tl.arange(0, STEP)[:, None]
    product = tl.zeros((rows.shape[0], across.shape[0]), tl.float32)
    for k in range(0, 3 * DEPTH if SPLIT else DEPTH, STEP):
        # Split: low . high, high . low, high . high. Tensor cores truncate, so small terms first.
        # Without the hints, Triton 3.6 loads these one number at a time.
        left = tl.multiple_of(tl.where(k < DEPTH, k + DEPTH, k % DEPTH), STEP) if SPLIT else k
        right = tl.multiple_of(k % (2 * DEPTH), STEP) if SPLIT else k
        a = tl.load(rows + left + tl.arange(0, STEP)[None, :])
        product = tl.dot(a, tl.load(columns + right + inner), product)
    return product


@triton.jit
def _add(tile, peak, total, factor, lift, totals):
    if totals is not None:
        if factor is not None:
            tile *= factor
        if lift is None:
            higher = tl.maximum(peak, tl.max(tile, 1))
            total = total * tl.exp2(peak - higher) + tl.sum(tl.exp2(tile - higher[:, None]), 1)
            peak = higher
        else:
            total += tl.sum(tl.exp2(tile + lift), 1)
    return peak, total


@triton.jit
def _record(tile, i, inside, t, tiles, maxima, marks, lift, row_keys, column_keys):
    height: tl.constexpr = tile.shape[0]
    width: tl.constexpr = tile.shape[1]
    if maxima is not None:
        best = tl.max(tl.reshape(tile, (height, width // GROUP, GROUP)), 2)
        _store_tile(maxima, best, i, inside, t, tiles)
    if marks is not None:
        keys = row_keys + tl.load(column_keys + _column_range(t, width))[None, :]
        kept = tl.exp2(tile + lift) > (keys & 0x7FFFFFFF).to(tl.float32)
        bits = tl.where(kept, 1 << (tl.arange(0, width) % WORD)[None, :], 0)
        words = tl.sum(tl.reshape(bits, (height, width // WORD, WORD)), 2)
        _store_tile(marks, words, i, inside, t, tiles)


@triton.jit
def _store_tile(out, values, i, inside, t, tiles):
    width: tl.constexpr = values.shape[1]
    place = (i[:, None] * tiles + t) * width + tl.arange(0, width)[None, :]
    tl.store(out + place, values, mask=inside[:, None])


@triton.jit(do_not_specialize=["count", "width", "k"])
def select(values, chosen, count, width, k, ROWS: tl.constexpr, STEP: tl.constexpr):
    """Write the positions of each row's ``k <= width`` largest values, best and lowest first.

    A value and its position form one 64-bit key. Keys are distinct, so the next best is the
    largest key below the last, and any input, even NaN, gives valid positions.
    """
    i = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    values += tl.minimum(i, count - 1)[:, None] * width
    least = tl.full((ROWS, STEP), -(2**63), tl.int64)
    previous = tl.full((ROWS,), 2**63 - 1, tl.int64)
    for rank in range(k):
        best = least
        for start in range(0, width, STEP):
            position = start + tl.arange(0, STEP)[None, :]
            inside = position < width
            bits = tl.load(values + position, mask=inside, other=0.0).to(tl.int32, bitcast=True)
            ordered = tl.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
            key = (ordered.to(tl.int64) << 32) | (width - position).to(tl.uint32).to(tl.int64)
            best = tl.maximum(best, tl.where(inside & (key < previous[:, None]), key, least))
        previous = tl.max(best, 1)
        tl.store(chosen + i * k + rank, width - previous.to(tl.int32), mask=i < count)


@triton.jit(do_not_specialize=["left", "right", "count"])
def pair_products(
    rows,
    columns,
    left,
    right,
    out,
    count,
    DIMENSION: tl.constexpr,
    PAIRS: tl.constexpr,
    STEP: tl.constexpr,
):
    """Write ``out[p] = rows[left[p]] . columns[right[p]]`` in float32, without tensor cores."""
    p = tl.program_id(0).to(tl.int64) * PAIRS + tl.arange(0, PAIRS)
    nearest = tl.minimum(p, count - 1)
    rows += tl.load(left + nearest).to(tl.int64)[:, None] * DIMENSION
    columns += tl.load(right + nearest).to(tl.int64)[:, None] * DIMENSION
    partial = tl.zeros((PAIRS, STEP), tl.float32)
    for start in range(0, DIMENSION, STEP):
        k = start + tl.arange(0, STEP)[None, :]
        a = tl.load(rows + k, mask=k < DIMENSION, other=0.0)
        partial += a * tl.load(columns + k, mask=k < DIMENSION, other=0.0)
    tl.store(out + p, tl.sum(partial, 1), mask=p < count)
