"""Time TI-LSA's decomposition beside ARPACK, PROPACK and scikit-learn's randomized SVD.

All start from the same float32 matrices in memory, so our time includes starting a worker. Each
peer gets the loosest setting that reaches --tol. SciPy's products measure every residual.

    python -m jobs.benchmarks.svd --corpus en=en.txt --corpus es=es.txt \\
        --dictionary en-es=pairs.txt --out runs/svd
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, svds

import hnn_dist
from jobs.common import (
    Arguments,
    Output,
    Row,
    dictionary_matrix,
    labelled,
    positive,
    read_lines,
    run_script,
    timed,
)

WINDOW, MIN_COUNT, SMOOTHING = 5, 5, 0.75


def ppmi_matrix(paths: Sequence[Path]) -> tuple[list[str], sparse.csr_array]:
    """Return one language's words and their positive PMI, with the defaults of ``embed``."""
    tokens: list[str] = []
    for line in chain.from_iterable(map(read_lines, paths)):
        tokens += re.findall(r"[^\W_]+", unicodedata.normalize("NFC", line.lower()))
        tokens += [""] * WINDOW  # so that no window crosses a line
    words = [word for word, count in Counter(tokens).most_common() if word and count >= MIN_COUNT]
    if not words:
        raise hnn_dist.InputError(f"{paths[0]} has no word that occurs {MIN_COUNT} times")
    row_of = {word: row for row, word in enumerate(words)}
    rows = np.array([row_of.get(token, -1) for token in tokens], np.int32)
    counts = sparse.csr_array((len(words), len(words)))
    for gap in range(1, WINDOW + 1):
        pairs = np.array([rows[:-gap], rows[gap:]])
        pairs = pairs[:, (pairs >= 0).all(axis=0)]
        counts += sparse.csr_array((np.ones(pairs.shape[1]), tuple(pairs)), counts.shape)
    pmi = (counts + counts.T).tocoo()
    totals = pmi.sum(axis=1)
    contexts = totals**SMOOTHING / np.sum(totals**SMOOTHING)
    pmi.data = np.maximum(np.log(pmi.data / totals[pmi.row] / contexts[pmi.col]), 0)
    pmi.eliminate_zeros()
    return words, pmi.tocsr().astype(np.float32)


class Trial(NamedTuple):
    """One run of a solver."""

    setting: str
    seconds: float
    products: int
    residual: float


class SciPyOperator(LinearOperator):
    """``(I + D) X (I + D)^T / 4`` in float32 from SciPy's products, which it counts."""

    def __init__(self, matrix: sparse.csr_array, dictionary: sparse.csr_array) -> None:
        super().__init__(np.dtype(np.float32), matrix.shape)
        # Dividing would give float64, and SciPy would then convert X again for every product.
        mix = 0.5 * (sparse.eye_array(matrix.shape[0], dtype=np.float32, format="csr") + dictionary)
        self._matrix, self._transpose_rows = matrix, matrix.T.tocsr()
        self._mix, self._mix_transposed = mix, mix.T.tocsr()
        self.products = 0

    def _matmat(self, x: np.ndarray) -> np.ndarray:
        return self._apply(self._matrix, x)

    def _rmatmat(self, x: np.ndarray) -> np.ndarray:
        return self._apply(self._transpose_rows, x)

    _matvec, _rmatvec = _matmat, _rmatmat

    def _apply(self, matrix: sparse.csr_array, x: np.ndarray) -> np.ndarray:
        self.products += x.size // len(x)
        x = x.astype(np.float32, copy=False)
        if x.size == len(x):
            x = x.ravel()
        return self._mix @ (matrix @ (self._mix_transposed @ x))

    def residual(self, U: np.ndarray, S: np.ndarray, V: np.ndarray) -> float:
        """Return the largest relative residual of singular triplets, as ``decompose`` does."""
        sides = (self.matmat(V) - U * S, self.rmatmat(U) - V * S)
        return float(np.max(np.linalg.norm(sides, axis=1) / np.maximum(S, S.max() / 1000)))

    def trial(self, setting: str, solve: Callable[[], Any]) -> Trial:
        """Time a solver that returns ``U, S, V^T``."""
        self.products = 0
        seconds, (U, S, Vt) = timed(solve)
        return Trial(setting, seconds, self.products, self.residual(U, S, Vt.T))


def arpack(operator: SciPyOperator, rank: int, tol: float) -> Iterator[Trial]:
    """SciPy squares its tolerance for ARPACK, whose test is then exactly our residual."""
    yield run_svds("arpack", operator, rank, math.sqrt(tol))


def propack(operator: SciPyOperator, rank: int, tol: float) -> Iterator[Trial]:
    """Loosen the tolerance until the residual is missed, or tighten it until it is met."""
    setting = math.sqrt(tol)
    yield (trial := run_svds("propack", operator, rank, setting))
    met = trial.residual <= tol
    while (trial.residual <= tol) == met:
        setting *= 2 if met else 0.5
        yield (trial := run_svds("propack", operator, rank, setting))


def randomized(operator: SciPyOperator, rank: int, tol: float) -> Iterator[Trial]:
    """Raise the power iterations to where the residuals so far point, until they suffice.

    The subspace is twice the rank, since the default ten extra columns leave the last triplets
    almost no gap on a spectrum as flat as that of text.
    """
    # The public function refuses an operator.
    from sklearn.utils.extmath import _randomized_svd

    def run(iterations: int) -> Trial:
        settings = {"n_iter": iterations, "n_oversamples": rank, "random_state": 0}
        solve = partial(_randomized_svd, operator, rank, transpose=False, **settings)
        return operator.trial(f"n_iter={iterations}, n_oversamples={rank}", solve)

    iterations, more = 5, 2
    yield (trial := run(iterations))
    while trial.residual > tol:
        iterations, before = iterations + more, trial.residual
        yield (trial := run(iterations))
        rate = max(math.log(before / trial.residual) / more, 0.1)
        more = math.ceil(math.log(trial.residual / tol) / rate)


def run_svds(solver: str, operator: SciPyOperator, rank: int, tol: float) -> Trial:
    start = np.random.default_rng(0).standard_normal(operator.shape[0]).astype(np.float32)
    solve = partial(svds, operator, rank, tol=tol, v0=start, solver=solver)
    return operator.trial(f"tol={tol:.2g}", solve)


PEERS = {"arpack": arpack, "propack": propack, "randomized": randomized}


def main(argv: Sequence[str] | None = None) -> None:
    parser = Arguments(__doc__)
    add = parser.add_argument
    add("--corpus", type=labelled, action="append", required=True, metavar="LANG=FILE")
    add("--dictionary", type=labelled, action="append", required=True, metavar="LANG-LANG=FILE")
    add("--peers", action="append", choices=list(PEERS), help="default: all")
    add("--rank", type=positive, default=300)
    add("--tol", type=float, default=1e-3, help="the largest relative residual")
    add("--repeats", type=positive, default=2, help="runs of our solver; the fastest counts")
    args = parser.parse_args(argv)
    out = Output(args, (path for _, path in args.corpus + args.dictionary))
    words, blocks = {}, {}
    for name in dict(args.corpus):
        words[name], blocks[name] = ppmi_matrix([p for n, p in args.corpus if n == name])
    X = sparse.block_diag(list(blocks.values()), format="csr")
    D = dictionary_matrix(words, args.dictionary)
    operator = SciPyOperator(X, D)

    solve = partial(hnn_dist.decompose, X, D, D, rank=args.rank, tol=args.tol)
    seconds, result = timed(solve, args.repeats)
    residual = operator.residual(result.U, result.S, result.V)
    trials = {"hnn_dist": [Trial(f"tol={args.tol:g}", seconds, result.products, residual)]}
    fastest_peer = math.inf
    for name in args.peers or PEERS:
        trials[name] = []
        for trial in islice(PEERS[name](operator, args.rank, args.tol), 6):
            trials[name].append(trial)
            if trial.residual <= args.tol:
                fastest_peer = min(fastest_peer, trial.seconds)
            elif trial.seconds > max(fastest_peer, 30):
                break  # a tighter setting would be slower still

    def best(name: str) -> Row:
        """Describe the fastest run that met the tolerance, or else the closest."""
        trial = min(trials[name], key=lambda each: (max(each.residual, args.tol), each.seconds))
        verdict = {"reached": trial.residual <= args.tol, "time / ours": trial.seconds / seconds}
        return {"solver": name, **trial._asdict(), **verdict}

    title = f"Rank {args.rank} of {X.shape[0]:,} words with {X.nnz:,} non-zeros"
    every = [{"solver": name, **trial._asdict()} for name in trials for trial in trials[name]]
    out.finish({title: list(map(best, trials)), "Every run": every})


if __name__ == "__main__":
    run_script(main)
