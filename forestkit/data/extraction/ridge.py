"""Fitting a `TextScorer`: ridge regression on the TF-IDF of character n-grams, once for each fold.

A training row gets the score of the fit that did not see its fold. New rows get that of the fits' mean.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from forestkit.data.extractors.words import WEIGHT_UNIT, Score, TextScorer, count_items, grams_of, scores_from, words_of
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
CFG = dict(folds="row", penalty=3.0, rank=False, tol=1e-2, nf=5, grams=50000, mint=2)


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


def fit_scorer(cells: Cells, teacher: Teacher) -> TextScorer:
    texts, codes = cells.coded()
    words, word_counts = count_items(map(words_of, [*texts.tolist(), ""]))  # The last is for nulls.
    codes = np.where(codes < 0, len(texts), codes)
    grams, gram_counts = count_items(map(grams_of, words))
    n_texts = gram_counts.T @ word_counts.sum(axis=0)
    kept = np.sort(np.argsort(-n_texts, kind="stable")[: min(CFG["grams"], np.count_nonzero(n_texts >= CFG["mint"]))])
    gram_counts = gram_counts[:, kept]
    idf = np.rint(16 * np.log1p(len(texts) / n_texts[kept]) + 8) / 16
    sizes = np.rint(np.square(idf) / WEIGHT_UNIT)
    norms = np.sqrt(np.maximum(word_counts @ (gram_counts @ sizes), 1) * WEIGHT_UNIT)
    has_words = np.diff(word_counts.indptr) > 0
    units = teacher.units if teacher.units is not None else np.arange(len(codes)) if CFG["folds"] == "row" else codes
    nf = CFG["nf"]
    folds = (np.random.default_rng(0).permutation(units.max() + 1) % nf)[units]
    targets = teacher.targets
    by_word, by_gram = word_counts.T, gram_counts.T

    def solve(job: tuple[int, int]) -> np.ndarray:
        fold, output = job
        weights = teacher.weights * ((folds != fold) & has_words[codes])
        weights /= (weights.sum() / np.count_nonzero(weights)) if weights.any() else 1
        target = targets[:, output] - (weights * targets[:, output]).sum() / max(weights.sum(), 1)
        by_text = np.bincount(codes, weights, len(norms)) / np.square(norms)

        def multiply(vector: np.ndarray) -> np.ndarray:
            scores = word_counts @ (gram_counts @ (idf * vector))
            return idf * (by_gram @ (by_word @ (by_text * scores))) + CFG["penalty"] * vector

        sums = idf * (by_gram @ (by_word @ (np.bincount(codes, weights * target, len(norms)) / norms)))
        operator = LinearOperator((len(idf), len(idf)), multiply, dtype=np.float64)
        return idf * cg(operator, sums, rtol=CFG["tol"])[0] / WEIGHT_UNIT

    jobs = list(product(range(nf), range(targets.shape[1])))
    fits = np.reshape(
        map_on_threads(solve, jobs, threads_worth(teacher.n_threads, word_counts.nnz)), (nf, targets.shape[1], -1)
    )
    held_out = np.empty(targets.shape, np.float32)
    for fold, fit in enumerate(fits):
        by_text = scores_from(word_counts @ (gram_counts @ np.column_stack([sizes, np.rint(fit.T)])))
        held_out[folds == fold] = by_text[codes[folds == fold]]
    held_out[~has_words[codes]] = np.nan
    weights = np.column_stack([sizes, np.rint(fits.mean(axis=0).T)]).astype(np.int32)
    effects = (gram_counts @ weights[:, 1:]) * np.sqrt(by_word @ np.bincount(codes, minlength=len(norms)))[:, None]
    scores = [_describe(subject, words, own) for subject, own in zip(teacher.subjects, effects.T, strict=True)]
    return TextScorer(tuple(grams[index] for index in kept.tolist()), weights, tuple(scores), held_out)


def _describe(subject: str, words: list[str], effects: np.ndarray) -> Score:
    order = np.argsort(effects, kind="stable")
    raising = [words[index] for index in order[::-1][:_N_WORDS_SHOWN] if effects[index] > 0]
    lowering = [words[index] for index in order[:_N_WORDS_SHOWN] if effects[index] < 0]
    return Score(subject, tuple(raising), tuple(lowering))
