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


@triton.jit(do_not_specialize=["m", "tiles", "span", "groups", "row_shift", "weights", "row_keys"])
def sweep(
    rows,
    columns,
    offset,
    scale,
    m,
    tiles,
    span,
    factor,
    row_shift,
    weights,
    peaks,
    totals,
    masses,
    maxima,
    groups,
    marks,
    counts,
    rate,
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

    A program takes one block of ``ROWS`` of the ``m`` rows through ``span`` of the column
    ``tiles``: one chunk. ``columns``, ``offset`` and ``column_keys`` are padded to whole tiles.
    With ``E = 2**(L + row_shift[i])`` it writes

    - ``totals[chunk, i] = sum_j E`` and ``masses[block, j] = sum_i weights[i] * E``;
    - or, where no safe ``row_shift`` is known, ``peaks[chunk, i] = max_j L`` and the ``totals``
      with minus that as the shift;
    - unless ``groups`` is 0, ``maxima[i, :groups]``, the largest ``L`` in each group of columns.
      ``factor`` then multiplies ``L`` for all else, so that its rounding breaks no tie;
    - a list for each row, chunk and word of a tile, with its length in ``counts`` and ``span``
      places in ``marks``. An item is a word's number and, below it, a bit for each column:
      whether ``rate * E`` exceeds the 31 low bits of ``row_keys[i] * column_keys[j]``. Empty
      words, which are nearly all, are left out.
    """
    block = (tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)).to(tl.int64)
    if block * ROWS >= m:
        return
    i = block * ROWS + tl.arange(0, ROWS)
    inside = i < m
    nearest = tl.minimum(i, m - 1)
    chunk = tl.program_id(1).to(tl.int64)
    first = tl.program_id(1) * span
    last = tl.minimum(first + span, tiles)
    stride: tl.constexpr = 2 * DEPTH if SPLIT else DEPTH
    rows += nearest[:, None] * stride
    peak = tl.full((ROWS,), LOWEST, tl.float32)
    total = tl.zeros((ROWS,), tl.float32)
    if row_shift is not None:
        row_shift = tl.load(row_shift + i, mask=inside, other=float("-inf"))[:, None]
        weights = tl.load(weights + nearest)[:, None]
        masses += block * tiles * COLUMNS
    if marks is not None:
        row_keys = tl.load(row_keys + nearest)[:, None]
        words: tl.constexpr = COLUMNS // WORD
        lists = (i[:, None] * tl.cdiv(tiles, span) + chunk) * words + tl.arange(0, words)[None, :]
        count = tl.zeros((ROWS, words), tl.int32)

    if STEP is None:
        held = _hold(rows, inside, STARTS, WIDTHS)
        widest: tl.constexpr = len(WIDTHS) - 1
        piece = _piece(columns, first, COLUMNS, DEPTH, STARTS[widest], WIDTHS[widest])
        ahead = tl.dot(held[widest], piece)
    for t in range(first, last):
        j = _column_range(t, COLUMNS)
        shift = tl.load(offset + j)[None, :]  # first: the products hide its latency
        if marks is not None:
            keys = tl.load(column_keys + j)[None, :]
        if STEP is None:
            for p in tl.static_range(widest):
                narrow = _piece(columns, t, COLUMNS, DEPTH, STARTS[p], WIDTHS[p])
                ahead = tl.dot(held[p], narrow, ahead)
            tile = ahead * scale + shift
            # Triton waits for a product at once, unless only the next turn's products read it.
            # So the next tile's widest piece is multiplied while this tile is reduced.
            after = tl.minimum(t + 1, last - 1)
            wide = _piece(columns, after, COLUMNS, DEPTH, STARTS[widest], WIDTHS[widest])
            ahead = tl.dot(held[widest], wide)
        else:
            start = columns + tl.cast(t, tl.int64) * (COLUMNS * stride)
            product = _streamed(rows, start, tl.arange(0, COLUMNS) * stride, DEPTH, SPLIT, STEP)
            tile = product * scale + shift
        # The exponentials depend on this branch, which is decided at run time. Without it the
        # assembler moves them in front of the product that was to hide them.
        if totals is None or groups > 0:
            best = tl.max(tl.reshape(tile, (ROWS, COLUMNS // GROUP, GROUP)), 2)
            place = i[:, None] * groups + _column_range(t, COLUMNS // GROUP)[None, :]
            tl.store(maxima + place, best, mask=inside[:, None])
            tile *= factor
        if peaks is not None:
            peak, total = _add(tile, peak, total)
        if row_shift is not None:
            plan = tl.exp2(tile + row_shift)
            total += tl.sum(plan, 1)
            if marks is not None:
                word = _drawn(plan * rate, row_keys * keys)
            shares = plan * weights
            tl.store(masses + j, _column_sums(shares) if STEP is None else tl.sum(shares, 0))
        if marks is not None:
            item = _column_range(t, words)[None, :] << WORD | word.to(tl.uint32).to(tl.int64)
            tl.store(marks + lists * span + count, item, mask=word != 0)
            count += word != 0

    if peaks is not None:
        tl.store(peaks + chunk * m + i, peak, mask=inside)
    if totals is not None:
        tl.store(totals + chunk * m + i, total, mask=inside)
    if marks is not None:
        tl.store(counts + lists, count, mask=inside[:, None])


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
        peak, total = _add(tile * factor, peak, total)
        if maxima is not None:
            tl.store(maxima + p * groups + group, tl.max(tile, 1), mask=p < stop)
    tl.store(peaks + p, peak, mask=p < stop)
    tl.store(totals + p, total, mask=p < stop)


@triton.jit(do_not_specialize=["left", "right", "row_keys"])
def draw(
    rows,
    columns,
    left,
    right,
    offset,
    scale,
    jobs,
    row_shift,
    threshold,
    row_keys,
    column_keys,
    starts,
    counts,
    entries,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    SPLIT: tl.constexpr,
    STEP: tl.constexpr,
):
    """Sample ``E = 2**(L[p, q] + row_shift[p])``, with ``L`` and the jobs as in :func:`probe`.

    Row ``p`` writes its first ``counts[p]`` entries from ``starts[p]`` on, and then sets
    ``counts[p]`` to their true number. So one launch counts, and the next fills. An entry holds
    ``q`` in its low 32 bits and the value in its high ones.
    """
    job = jobs + tl.program_id(0).to(tl.int64) * 4
    stop, first, last = tl.load(job + 1), tl.load(job + 2), tl.load(job + 3)
    p = tl.load(job) + tl.arange(0, ROWS)
    nearest = tl.minimum(p, stop - 1)
    i = tl.load(left + nearest).to(tl.int64)[:, None]
    rows += i * (2 * DEPTH if SPLIT else DEPTH)
    row_shift, row_keys = tl.load(row_shift + nearest)[:, None], tl.load(row_keys + i) | 1
    entries += tl.load(starts + nearest)[:, None]
    room = tl.load(counts + p, mask=p < stop, other=0)[:, None]
    count = tl.zeros((ROWS,), tl.int32)
    for group in range(tl.cdiv(last - first, GROUP).to(tl.int32)):
        q = first + _column_range(group, GROUP)
        j = tl.load(right + tl.minimum(q, last - 1)).to(tl.int64)
        shift = tl.load(offset + q, mask=q < last, other=float("-inf"))[None, :]
        product = _streamed(rows, columns, j * (2 * DEPTH if SPLIT else DEPTH), DEPTH, SPLIT, STEP)
        plan = tl.exp2(product * scale + shift + row_shift)
        uniform = (row_keys * tl.load(column_keys + j)[None, :]) & 0x7FFFFFFF
        chosen = (plan > uniform.to(tl.float32) * (threshold / 2**31)).to(tl.int32)
        place = count[:, None] + tl.cumsum(chosen, 1) - chosen
        value = tl.maximum(plan, threshold).to(tl.uint32, bitcast=True).to(tl.int64)
        tl.store(entries + place, value << 32 | q[None, :], mask=(chosen > 0) & (place < room))
        count += tl.sum(chosen, 1)
    tl.store(counts + p, count, mask=p < stop)


@triton.jit
def _column_range(t, COLUMNS: tl.constexpr):
    return tl.cast(t, tl.int64) * COLUMNS + tl.arange(0, COLUMNS)


@triton.jit
def _hold(rows, inside, STARTS: tl.constexpr, WIDTHS: tl.constexpr):
    held = ()
    for p in tl.static_range(len(WIDTHS)):
        piece = tl.load(rows + STARTS[p] + tl.arange(0, WIDTHS[p])[None, :])
        if p == len(WIDTHS) - 1:
            # What comes straight from a load is put in shared memory, which cannot feed the tensor
            # cores both operands at their rate. The result of an operation is kept in registers.
            piece = tl.where(inside[:, None], piece, 0.0)
        held = held + (piece,)  # noqa: RUF005 (Triton has no unpacking)
    return held


@triton.jit
def _piece(
    columns, t, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, START: tl.constexpr, WIDTH: tl.constexpr
):
    columns += tl.cast(t, tl.int64) * (COLUMNS * DEPTH)
    down = START + tl.arange(0, WIDTH)[:, None]
    return tl.load(columns + (tl.arange(0, COLUMNS)[None, :] * DEPTH + down))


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
def _add(tile, peak, total):
    higher = tl.maximum(peak, tl.max(tile, 1))
    return higher, total * tl.exp2(peak - higher) + tl.sum(tl.exp2(tile - higher[:, None]), 1)


@triton.jit
def _column_sums(tile):
    """Sum the 16 rows of each of 8 warps, then those in one thread: half ``tl.sum``'s shuffles."""
    width: tl.constexpr = tile.shape[1]
    sums = tl.sum(tl.reshape(tile, (8, tile.shape[0] // 8, width)), 1)
    sums = tl.reshape(tl.trans(sums), (width, 2, 2, 2))
    for _ in tl.static_range(3):
        even, odd = tl.split(sums)
        sums = even + odd
    return sums


@triton.jit
def _drawn(chances, keys):
    """Return words with a bit for each entry: whether it exceeds the 31 low bits of its key."""
    height: tl.constexpr = keys.shape[0]
    width: tl.constexpr = keys.shape[1]
    drawn = chances > (keys & 0x7FFFFFFF).to(tl.float32)
    bits = tl.where(drawn, 1 << (tl.arange(0, width) % WORD)[None, :], 0)
    return tl.sum(tl.reshape(bits, (height, width // WORD, WORD)), 2)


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


@triton.jit(do_not_specialize=["count"])
def add_rows(
    out,
    starts,
    indices,
    values,
    panel,
    count,
    width,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Add ``ROWS`` rows of ``matrix @ panel`` to ``out``, ``STEP`` entries of each at a time."""
    i = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    j = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    first = tl.load(starts + i, mask=i < count, other=0).to(tl.int64)
    lengths = (tl.load(starts + i + 1, mask=i < count, other=0) - first).to(tl.int32)
    total = tl.zeros((ROWS, STEP, COLUMNS), out.dtype.element_ty)
    for taken in range(0, tl.max(lengths, 0), STEP):
        k = taken + tl.arange(0, STEP)[None, :, None]
        entry, present = first[:, None, None] + k, k < lengths[:, None, None]
        row = tl.load(indices + entry, mask=present, other=0).to(tl.int64)
        value = tl.load(values + entry, mask=present, other=0.0).to(total.dtype)
        column = j[None, None, :]
        read = tl.load(panel + row * width + column, mask=present & (column < width), other=0.0)
        total += value * read
    out += i[:, None] * width + j[None, :]
    inside = (i < count)[:, None] & (j < width)[None, :]
    tl.store(out, tl.load(out, mask=inside) + tl.sum(total, 1), mask=inside)
