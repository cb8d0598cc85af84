"""Text scores: linear models of a text's words, pairs of words, and character n-grams. `extraction/ridge.py` fits them.

A text is a set of terms, which are its words and pairs. A term's grams are itself and, for a word, the n-grams in it.
So each distinct term is taken apart once, and a text only sums over its terms.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, count, pairwise, repeat
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from forestkit.data.extractors.parts import Part
from forestkit.data.tables.arrays import code_objects
from forestkit.data.tables.cells import Cells, Kind
from forestkit.data.tables.text_formats import sample_of
from forestkit.data.tables.text_values import NULL_SPELLINGS, fold_spelling

# Weights are whole multiples of this. Their sums are then exact, and so the same in any order and on any processor.
WEIGHT_UNIT = 2.0**-14
JOINT = "\t"  # Between the words of a pair, and around a whole word. No word and no n-gram holds one.
_FEW_TEXTS = 32  # So few are left to their levels.
_MIN_WORDS = 1.5  # On average, in the texts that get a score.
_MIN_LETTERS = 4
_N_CHARACTERS_CHECKED = 200
_LIST_MARKS = str.maketrans("|,;", "   ")  # As in "comedy|drama".

_ngrams_of = CountVectorizer(analyzer="char_wb", ngram_range=(2, 4), lowercase=False).build_analyzer()
_IDEOGRAPH = re.compile("([\u3040-\u30ff\u3400-\u9fff])")  # Chinese and Japanese have no spaces between words.


def plain_text(text: str) -> str:
    """The text in lower case, with one space between its words. Empty for a null."""
    if text in NULL_SPELLINGS:
        return ""
    return " ".join((text.lower() if text.isascii() else _IDEOGRAPH.sub(r" \1 ", fold_spelling(text))).split())


def holds_words(texts: np.ndarray) -> bool:
    """Whether there are many distinct texts, with several words, or with more letters than a code has."""
    sample = sample_of(texts) if len(texts) > _FEW_TEXTS else []
    starts = [plain_text(text[:_N_CHARACTERS_CHECKED]) for text in sample]
    n_words = sum(len(text.translate(_LIST_MARKS).split()) for text in starts)
    n_letters, n_digits = (sum(map(is_kind, "".join(starts))) for is_kind in (str.isalpha, str.isdigit))
    return n_words > _MIN_WORDS * len(sample) or n_letters > max(_MIN_LETTERS * len(sample), n_digits)


def plain_texts(cells: Cells) -> tuple[list[str], np.ndarray]:
    """The distinct `plain_text`s, of which the first is empty, and each row's index into them."""
    texts, codes = cells.coded()
    distinct, by_text = code_objects(["", *map(plain_text, texts.tolist())], "X")
    return distinct, by_text[codes + 1]


def terms_of(plain: str) -> Iterable[str]:
    """The distinct words and pairs of neighbours. The first and the last word are also paired with nothing."""
    words = plain.split()
    return words and dict.fromkeys([*words, *map(JOINT.join, pairwise(["", *words, ""]))])


def grams_of(term: str) -> list[str]:
    return [term] if JOINT in term else [f"{JOINT}{term}{JOINT}", *_ngrams_of(term)]


def count_items(rows: Iterable[Iterable[str]]) -> tuple[list[str], sparse.csr_array]:
    """The distinct items, and a matrix of how often each row has each."""
    number_by_item: defaultdict[str, int] = defaultdict(count().__next__)
    numbers, starts = array("i"), array("q", [0])
    for items in rows:
        numbers.extend(map(number_by_item.__getitem__, items))
        starts.append(len(numbers))
    shape = len(starts) - 1, len(number_by_item)
    return list(number_by_item), sparse.csr_array((np.ones(len(numbers)), numbers, starts), shape)


def count_terms(texts: list[str], min_texts: int) -> tuple[list[str], sparse.csr_array]:
    """`count_items` for `terms_of` these plain texts, without the pairs that are in fewer than `min_texts` of them.

    Pairs are found as numbers, which is several times faster than as text.
    """
    words, by_word = count_items(text and ["", *text.split()] for text in texts)  # Word 0 ends the text before it too.
    sequence = np.append(by_word.indices, 0).astype(np.int64)
    pairs, numbers = np.unique(sequence[:-1] * len(words) + sequence[1:], return_inverse=True)
    by_pair = sparse.csr_array((by_word.data, numbers, by_word.indptr), (len(texts), len(pairs)), copy=True)
    for counts in (by_word, by_pair):
        counts.sum_duplicates()
        counts.data[:] = 1
    is_kept = by_pair.sum(axis=0) >= min_texts
    firsts, seconds = (own.tolist() for own in np.divmod(pairs[is_kept], len(words) or 1))
    terms = words[1:] + [words[first] + JOINT + words[second] for first, second in zip(firsts, seconds, strict=True)]
    counts = sparse.hstack([by_word[:, 1:], by_pair[:, is_kept]], format="csr")
    counts.indices, counts.indptr = sparse.safely_cast_index_arrays(counts)  # The solver waits for memory.
    return terms, counts


def scores_from(sums: np.ndarray) -> np.ndarray:
    """The exact scores of texts, from the sums of their grams' rows of `TextScorer.weights`."""
    return sums[:, 1:] * WEIGHT_UNIT / np.sqrt(np.maximum(sums[:, :1], 1) * WEIGHT_UNIT)


class Score(NamedTuple):
    """What users are told of one score."""

    subject: str  # Such as "for spam", if the model has classes or several outputs. Otherwise empty.
    raising: tuple[str, ...]  # The words that raise it most, and those that lower it most.
    lowering: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class TextScorer:
    """A text's score is the sum of its grams' weights, over the root of the sum of their sizes."""

    grams: tuple[str, ...]
    weights: np.ndarray  # (n_grams, 1 + n_scores) integers, in WEIGHT_UNIT: a size, and a weight for each score.
    step: float  # Scores are rounded to this power of two. By finer digits, trees would only tell rows apart.
    scores: tuple[Score, ...]
    # The plain texts that several training rows had keep the score that the trees learned for them.
    known: tuple[str, ...] = ()
    known_scores: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))
    # (n_training_rows, n_scores): what the trees were grown on, which is each row's score by weights that were fitted
    # without it. A model that predicts its training rows out of bag needs them again.
    held_out: np.ndarray | None = None

    @property
    def parts(self) -> tuple[Part, ...]:
        return (Part.SCORE,) * len(self.scores)

    @cached_property
    def _number_by_gram(self) -> dict[str, int]:
        return {gram: number for number, gram in enumerate(self.grams)}

    @cached_property
    def _number_by_text(self) -> dict[str, int]:
        return {text: number for number, text in enumerate(self.known)}

    def rounded(self, scores: np.ndarray) -> np.ndarray:
        return (np.rint(scores / self.step) * self.step + 0.0).astype(np.float32)  # Adding 0 turns -0 into 0.

    def finished(self, scores: np.ndarray, texts: list[str]) -> np.ndarray:
        """The scores of these plain texts, from the exact ones: rounded, replaced if known, and NaN for a null."""
        scores = self.rounded(scores)
        for row, text in enumerate(texts):
            if not text or text in self._number_by_text:
                scores[row] = self.known_scores[self._number_by_text[text]] if text else np.nan
        return scores

    def of_cell(self, cell: str) -> list[float]:
        text, known = plain_text(cell), self._number_by_gram
        numbers = [known[gram] for term in terms_of(text) for gram in grams_of(term) if gram in known]
        sums = self.weights[numbers].sum(axis=0, keepdims=True, dtype=np.float64)
        return self.finished(scores_from(sums), [text])[0].tolist()

    def __call__(self, cells: Cells) -> list[Cells]:
        texts, codes = plain_texts(cells)
        terms, term_counts = count_terms(texts, 1)
        is_used = np.array([JOINT not in term or term in self._number_by_gram for term in terms], bool)
        grams, gram_counts = count_items(map(grams_of, compress(terms, is_used.tolist())))
        numbers = np.fromiter(map(self._number_by_gram.get, grams, repeat(-1)), np.intp, len(grams))
        by_term = gram_counts[:, numbers >= 0] @ self.weights[numbers[numbers >= 0]]
        by_text = self.finished(scores_from(term_counts[:, is_used] @ by_term), texts)
        return [Cells(Kind.NUMBER, own.astype(np.float64)[codes]) for own in by_text.T]
