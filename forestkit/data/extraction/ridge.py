"""Fitting a `TextScorer`: ridge regression on the TF-IDF of a text's grams, once for each fold.

A training row gets the score of the fit that did not see its fold, and a new text that of the fits' mean. Equal texts
share a fold. So a score is only as good as it will be for a new text, and what a known one adds is left to its level.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, product

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.stats import rankdata

from forestkit.data.extractors.words import (
    JOINT,
    WEIGHT_UNIT,
    Score,
    TextScorer,
    count_items,
    count_terms,
    grams_of,
    plain_texts,
    scores_from,
)
from forestkit.data.tables.cells import Cells
from forestkit.data.targets.outputs import Outputs
from forestkit.threads import map_on_threads, threads_worth

_N_FOLDS = 10  # With fewer, a training row's score is clearly worse than a new row's, and so are scores out of bag.
_MAX_SCORES = 32  # More classes or outputs share so many, each of which is for a random half of them.
_MAX_GRAMS = 50_000  # The commonest are kept.
_MIN_TEXTS = 2  # A gram that is in fewer teaches nothing.
_TERM_HEIGHT = 2  # A whole word or pair counts as much as several of the n-grams in a word.
_PENALTY = 1.5
_TOLERANCE = 0.01  # Of the solver. Stopping early is one more penalty.
_STEPS_PER_NOISE = 2  # Scores are rounded to about the difference between two folds' scores, over this.
_N_WORDS_SHOWN = 8
_PUNCTUATION = ".,:;!?()\"'&-"  # It is not shown at the ends of a word.


@dataclass(frozen=True)
class Teacher:
    """What the scores learn from, for each training row."""

    y: np.ndarray
    outputs: Outputs
    weights: np.ndarray
    groups: np.ndarray | None  # If given, these share folds, and equal texts need not.
    n_threads: int

    def take(self, rows: np.ndarray) -> Teacher:
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, y=self.y[rows], weights=self.weights[rows], groups=groups)

    @cached_property
    def targets(self) -> np.ndarray:
        """A standardised column for each score. Numbers are ranked, so that no wild one decides a word's weight."""
        values = rankdata(self.y, axis=0) if self.outputs.classes is None else self.outputs.one_hot(self.y)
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
            return [f"(no. {number + 1})" for number in range(self.targets.shape[1])]
        return [""] if outputs.classes is None else [f"for {name}" for name in outputs.names[-outputs.n_values :]]


class _Design:
    """The TF-IDF of some distinct texts, as a product: texts by terms, terms by grams, and a height for each gram."""

    def __init__(self, texts: list[str]) -> None:
        self.terms, self.term_counts = count_terms(texts, _MIN_TEXTS)  # A rare word may still hold common n-grams.
        self.is_word = np.array([JOINT not in term for term in self.terms], bool)

        grams, gram_counts = count_items(map(grams_of, self.terms))
        n_texts = self.term_counts.sum(axis=0) @ gram_counts
        kept = np.sort(np.argsort(-n_texts, kind="stable")[: min(_MAX_GRAMS, np.count_nonzero(n_texts >= _MIN_TEXTS))])
        self.grams = tuple(grams[index] for index in kept.tolist())
        self.gram_counts = gram_counts[:, kept]

        # Rounding keeps the last bit of the system's logarithm out of the result.
        idf = np.rint(16 * (np.log1p(len(texts) / n_texts[kept]) + 0.5)) / 16
        self.heights = idf * np.where([JOINT in gram for gram in self.grams], _TERM_HEIGHT, 1)
        self.sizes = np.square(self.heights) / WEIGHT_UNIT
        self.norms = np.sqrt(np.maximum(self._sum_by_text(self.sizes), 1) * WEIGHT_UNIT)

    def _sum_by_text(self, by_gram: np.ndarray) -> np.ndarray:
        return self.term_counts @ (self.gram_counts @ by_gram)

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """By text, for weights of shape (n_grams, n_scores)."""
        return scores_from(self._sum_by_text(np.column_stack([self.sizes, weights])))

    def solve(self, weights: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Each gram's weight, in WEIGHT_UNIT. Each text has a weight, and a weighted sum of its rows' targets."""
        by_term, by_gram, heights = self.term_counts.T, self.gram_counts.T, self.heights
        weights = weights / np.square(self.norms)

        def multiply(vector: np.ndarray) -> np.ndarray:
            return heights * (by_gram @ (by_term @ (weights * self._sum_by_text(heights * vector)))) + _PENALTY * vector

        operator = LinearOperator((len(heights), len(heights)), multiply, dtype=np.float64)
        solution, _ = cg(operator, heights * (by_gram @ (by_term @ (sums / self.norms))), rtol=_TOLERANCE)
        return np.rint(heights * solution / WEIGHT_UNIT)

    def describe(self, subject: str, weights: np.ndarray) -> Score:
        """A word counts by its weight, and by the root of the number of texts that have it."""
        effects = (self.gram_counts @ weights) * np.sqrt(self.term_counts.sum(axis=0)) * self.is_word
        order = np.argsort(effects, kind="stable")

        def words_at(indices: np.ndarray, sign: int) -> tuple[str, ...]:
            words = (self.terms[index].strip(_PUNCTUATION) for index in indices if sign * effects[index] > 0)
            return tuple(dict.fromkeys(filter(None, words)))[:_N_WORDS_SHOWN]

        return Score(subject, words_at(order[::-1][: 4 * _N_WORDS_SHOWN], 1), words_at(order[: 4 * _N_WORDS_SHOWN], -1))


def fit_scorer(cells: Cells, teacher: Teacher, earlier: TextScorer | None = None) -> TextScorer:
    """A scorer, with these rows' held-out scores. With an `earlier` one, that one with these held-out scores."""
    texts, codes = plain_texts(cells)
    design = _Design(texts)
    units = codes if teacher.groups is None else teacher.groups
    folds = (np.random.default_rng(0).permutation(units.max() + 1) % _N_FOLDS)[units]
    targets = teacher.targets
    row_weights = teacher.weights / teacher.weights.mean() * (codes > 0)

    def solve(job: tuple[int, int]) -> np.ndarray:
        fold, output = job
        weights = row_weights * (folds != fold)
        centred = targets[:, output] - (weights * targets[:, output]).sum() / (weights.sum() or 1)
        return design.solve(*(np.bincount(codes, own, len(texts)) for own in (weights, weights * centred)))

    jobs = list(product(range(_N_FOLDS), range(targets.shape[1])))
    solved = map_on_threads(solve, jobs, threads_worth(teacher.n_threads, design.term_counts.nnz))
    fits = np.reshape(solved, (_N_FOLDS, targets.shape[1], len(design.grams))).transpose(0, 2, 1)
    held_out = np.empty(targets.shape)
    for fold, fit in enumerate(fits):
        held_out[folds == fold] = design.scores(fit)[codes[folds == fold]]
    if earlier:
        return replace(earlier, held_out=earlier.finished(held_out, [texts[code] for code in codes.tolist()]))

    weights = np.rint(fits.mean(axis=0))
    noise = np.sqrt(np.square(design.scores(fits[0] - fits[1])[codes]).mean())
    step = math.ldexp(0.5, math.frexp(max(noise / _STEPS_PER_NOISE, WEIGHT_UNIT))[1])
    scores = tuple(map(design.describe, teacher.subjects, weights.T, strict=True))
    scorer = TextScorer(design.grams, np.column_stack([design.sizes, weights]).astype(np.int32), step, scores)
    held_out = np.where(codes[:, None] > 0, scorer.rounded(held_out), np.float32(np.nan))

    last_rows = np.zeros(len(texts), np.intp)
    last_rows[codes] = np.arange(len(codes))
    is_known = (np.bincount(codes, minlength=len(texts)) > 1) & (np.arange(len(texts)) > 0)
    is_known[codes[folds != folds[last_rows[codes]]]] = False  # Groups have put this text in several folds.
    known = tuple(compress(texts, is_known.tolist()))
    return replace(scorer, known=known, known_scores=held_out[last_rows[is_known]], held_out=held_out)
