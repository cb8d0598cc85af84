"""Text scores: linear models of the character n-grams in a text's words. `extraction/ridge.py` fits them.

An n-gram lies within a word, so each distinct word is taken apart once, and a text only sums over its words.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import count, repeat
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from forestkit.data.extractors.parts import Part
from forestkit.data.tables.cells import Cells, Kind
from forestkit.data.tables.text_values import NULL_SPELLINGS, fold_spelling

# Weights are whole multiples of this. Their sums are then exact, and so the same in any order and on any processor.
WEIGHT_UNIT = 2.0**-14

grams_of = CountVectorizer(analyzer="char_wb", ngram_range=(3, 4), lowercase=False).build_analyzer()
_IDEOGRAPH = re.compile("([\u3040-\u30ff\u3400-\u9fff])")  # Chinese and Japanese have no spaces between words.


def words_of(text: str) -> list[str]:
    if text in NULL_SPELLINGS:
        return []
    return (text.lower() if text.isascii() else _IDEOGRAPH.sub(r" \1 ", fold_spelling(text))).split()


def count_items(rows: Iterable[Iterable[str]]) -> tuple[list[str], sparse.csr_array]:
    """The distinct items, and a matrix of how often each row has each."""
    number_by_item: defaultdict[str, int] = defaultdict(count().__next__)
    numbers, starts = array("i"), array("q", [0])
    for items in rows:
        numbers.extend(map(number_by_item.__getitem__, items))
        starts.append(len(numbers))
    shape = len(starts) - 1, len(number_by_item)
    return list(number_by_item), sparse.csr_array((np.ones(len(numbers)), numbers, starts), shape)


def scores_from(sums: np.ndarray) -> np.ndarray:
    """The scores of texts, from the sums of their n-grams' rows of `TextScorer.weights`."""
    return (sums[:, 1:] * WEIGHT_UNIT / np.sqrt(np.maximum(sums[:, :1], 1) * WEIGHT_UNIT)).astype(np.float32)


class Score(NamedTuple):
    """What users are told of one score."""

    subject: str  # Such as "for spam", if the model has classes or several outputs. Otherwise empty.
    raising: tuple[str, ...]  # The words that raise it most, and those that lower it most.
    lowering: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class TextScorer:
    """A text's score is the sum of its n-grams' weights, over the root of the sum of their sizes."""

    grams: tuple[str, ...]
    weights: np.ndarray  # (n_grams, 1 + n_scores) integers, in WEIGHT_UNIT: a size, and a weight for each score.
    scores: tuple[Score, ...]
    # (n_training_rows, n_scores): what the trees were grown on, which is each row's score by weights that were fitted
    # without it. A model that predicts its training rows out of bag needs them again.
    held_out: np.ndarray | None = None

    @property
    def parts(self) -> tuple[Part, ...]:
        return (Part.SCORE,) * len(self.scores)

    @cached_property
    def _number_by_gram(self) -> dict[str, int]:
        return {gram: number for number, gram in enumerate(self.grams)}

    def of_cell(self, cell: str) -> list[float]:
        if not (words := words_of(cell)):
            return [np.nan] * len(self.scores)
        known = self._number_by_gram
        numbers = [known[gram] for gram in grams_of(" ".join(words)) if gram in known]
        return scores_from(self.weights[numbers].sum(axis=0, keepdims=True, dtype=np.float64))[0].tolist()

    def __call__(self, cells: Cells) -> list[Cells]:
        texts, codes = cells.coded()
        words, word_counts = count_items(map(words_of, texts.tolist()))
        grams, gram_counts = count_items(map(grams_of, words))
        numbers = np.fromiter(map(self._number_by_gram.get, grams, repeat(-1)), np.intp, len(grams))
        by_text = scores_from(word_counts @ (gram_counts @ (self.weights[numbers] * (numbers >= 0)[:, None])))
        by_text[np.diff(word_counts.indptr) == 0] = np.nan
        return [Cells(Kind.NUMBER, np.append(own, np.nan)[codes]) for own in by_text.T]
