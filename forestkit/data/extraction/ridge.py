"""Fitting a `TextScorer`: ridge regression on the TF-IDF of character n-grams, once for each fold.

A training row gets the score of the fit that did not see its fold. New rows get that of the fits' mean.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from forestkit.data.extractors.words import JOINT, WEIGHT_UNIT, Score, TextScorer, count_items, grams_of, scores_from, terms_of
from forestkit.data.tables.cells import Cells
from forestkit.data.targets.outputs import Outputs
from forestkit.threads import map_on_threads, threads_worth

_N_FOLDS = 5
_MAX_SCORES = 32  # More classes or outputs share so many.
_MAX_GRAMS = 50_000
_MIN_TEXTS = 2  # An n-gram must be in so many.
_PENALTY = 3.0
_TOLERANCE = 1e-2
_N_WORDS_SHOWN = 8
CFG = dict(folds="row", penalty=(1.5,), rank=True, tol=1e-2, nf=5, grams=50000, mint=2, height=2, step=0.5, known=0)


@dataclass(frozen=True)
class Teacher:
    """What the scores learn from, for each training row."""

    y: np.ndarray
    outputs: Outputs
    weights: np.ndarray
    units: np.ndarray | None  # Groups or copies, which must share a fold.
    n_threads: int

    @cached_property
    def targets(self) -> np.ndarray:
        """A column for each score, with a variance of about 1."""
        if self.outputs.classes is None:
            from scipy.stats import rankdata

            values = rankdata(self.y, axis=0) if CFG["rank"] else self.y
        else:
            values = self.outputs.one_hot(self.y)
        if values.shape[1] > _MAX_SCORES:
            values = values @ np.random.default_rng(0).choice([-1.0, 1.0], (values.shape[1], _MAX_SCORES))
        values = values.toarray() if sparse.issparse(values) else values
        values = values - values.mean(axis=0)
        return values / np.where(values.any(axis=0), values.std(axis=0), 1)

    @property
    def subjects(self) -> list[str]:
        """What each score is for."""
        outputs = self.outputs
        if outputs.n_values > _MAX_SCORES or outputs.n_outputs > 1:
            return [str(number + 1) for number in range(self.targets.shape[1])]
        return [""] if outputs.classes is None else [f"for {name}" for name in outputs.names[-outputs.n_values :]]


class _Design:
    """The TF-IDF of some distinct texts, as a product: texts by terms, terms by grams, and a height for each gram."""

    def __init__(self, texts: list[str]) -> None:
        terms, term_counts = count_items(map(terms_of, texts))
        self.has_words = np.diff(term_counts.indptr) > 0
        n_texts = np.bincount(term_counts.indices, minlength=len(terms))
        # Most pairs are in one text only, and so teach nothing.
        kept = np.flatnonzero((n_texts >= CFG["mint"]) | np.array([JOINT not in term for term in terms], bool))
        self.terms = [terms[index] for index in kept.tolist()]
        self.term_counts = term_counts[:, kept]
        grams, gram_counts = count_items(map(grams_of, self.terms))
        n_texts = n_texts[kept] @ gram_counts
        n_kept = min(CFG["grams"], np.count_nonzero(n_texts >= CFG["mint"]))
        kept = np.sort(np.argsort(-n_texts, kind="stable")[:n_kept])
        self.grams = tuple(grams[index] for index in kept.tolist())
        self.gram_counts = gram_counts[:, kept]
        # Rounding keeps the last bit of the system's logarithm out of the result.
        idf = np.rint(16 * np.log1p(len(texts) / n_texts[kept]) + 8) / 16
        self.heights = idf * np.where([JOINT in gram for gram in self.grams], CFG["height"], 1)
        self.sizes = np.rint(np.square(self.heights) / WEIGHT_UNIT)
        self.norms = np.sqrt(np.maximum(self.sum_by_text(self.sizes), 1) * WEIGHT_UNIT)

    def sum_by_text(self, by_gram: np.ndarray) -> np.ndarray:
        return self.term_counts @ (self.gram_counts @ by_gram)

    def scores(self, weights: np.ndarray) -> np.ndarray:
        return scores_from(self.sum_by_text(np.column_stack([self.sizes, weights])))

    def solve(self, weights: np.ndarray, sums: np.ndarray, penalty: float) -> np.ndarray:
        """Each gram's weight, in WEIGHT_UNIT. Each text has a weight, and a weighted sum of its rows' targets."""
        by_term, by_gram = self.term_counts.T, self.gram_counts.T
        heights = self.heights
        weights = weights / np.square(self.norms)

        def multiply(vector: np.ndarray) -> np.ndarray:
            return heights * (by_gram @ (by_term @ (weights * self.sum_by_text(heights * vector)))) + penalty * vector

        operator = LinearOperator((len(heights), len(heights)), multiply, dtype=np.float64)
        solution, _ = cg(operator, heights * (by_gram @ (by_term @ (sums / self.norms))), rtol=CFG["tol"])
        return np.rint(heights * solution / WEIGHT_UNIT)


def fit_scorer(cells: Cells, teacher: Teacher) -> TextScorer:
    texts, codes = cells.coded()
    codes = np.where(codes < 0, len(texts), codes)
    design = _Design([*texts.tolist(), ""])  # The last is for nulls.
    units = teacher.units if teacher.units is not None else np.arange(len(codes)) if CFG["folds"] == "row" else codes
    nf = CFG["nf"]
    folds = (np.random.default_rng(0).permutation(units.max() + 1) % nf)[units]
    targets = teacher.targets
    row_weights = teacher.weights / teacher.weights.mean() * design.has_words[codes]
    n_threads = threads_worth(teacher.n_threads, design.term_counts.nnz)

    def solve(job: tuple[int, int, float]) -> np.ndarray:
        fold, output, penalty = job
        weights = row_weights * (folds != fold)
        centred = targets[:, output] - (weights * targets[:, output]).sum() / (weights.sum() or 1)
        return design.solve(*(np.bincount(codes, own, len(texts) + 1) for own in (weights, weights * centred)), penalty)

    P = CFG["penalty"]
    trials = design.scores(np.transpose(map_on_threads(solve, [(0, 0, own) for own in P], n_threads)))
    errors = np.square(trials[codes] - targets[:, :1]) * (row_weights * (folds == 0))[:, None]
    jobs = list(product(range(nf), range(targets.shape[1]), [P[errors.sum(axis=0).argmin()]]))
    fits = np.reshape(map_on_threads(solve, jobs, n_threads), (nf, targets.shape[1], len(design.grams)))
    held_out = np.empty(targets.shape)
    for fold, fit in enumerate(fits):
        held_out[folds == fold] = design.scores(fit.T)[codes[folds == fold]]
    held_out[~design.has_words[codes]] = np.nan
    weights = np.rint(fits.mean(axis=0).T)
    noise = np.sqrt(np.square(design.scores((fits[0] - fits[1]).T)[codes]).mean())
    step = 2.0 ** math.frexp(max(CFG["step"] * noise, WEIGHT_UNIT))[1] / 2

    n_rows = np.bincount(codes, minlength=len(texts) + 1) @ design.term_counts
    is_word = np.array([JOINT not in term for term in design.terms], bool)
    effects = (design.gram_counts @ weights) * (np.sqrt(n_rows) * is_word)[:, None]
    scores = [_describe(subject, design.terms, own) for subject, own in zip(teacher.subjects, effects.T, strict=True)]
    scorer = TextScorer(design.grams, np.column_stack([design.sizes, weights]).astype(np.int32), step, tuple(scores))
    return replace(scorer, held_out=scorer.rounded(held_out))


def _describe(subject: str, words: list[str], effects: np.ndarray) -> Score:
    order = np.argsort(effects, kind="stable")
    raising = [words[index] for index in order[::-1][:_N_WORDS_SHOWN] if effects[index] > 0]
    lowering = [words[index] for index in order[:_N_WORDS_SHOWN] if effects[index] < 0]
    return Score(subject, tuple(raising), tuple(lowering))
