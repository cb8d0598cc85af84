"""A linear term's curves, each as one CASE expression."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from forestkit.data.columns.decoding import levels_of
from forestkit.io.sql.writer import Writer
from forestkit.model.linear import LinearTerm
from forestkit.model.split import level_codes


def curves_sql(writer: Writer, linear: LinearTerm, values: np.ndarray) -> Iterator[str]:
    """`values` has one of the term's values for each item."""
    for feature, (start, stop) in zip(linear.columns.tolist(), pairwise(linear.starts), strict=True):
        knots, own = 2 * linear.knots[start + 1 : stop], values[start + 1 : stop]
        column = writer.columns[feature]
        if (codes := level_codes(column)) is None:
            missing, cell = values[start], writer.as_number(feature)
            cases = [(f"{cell} <= {writer.number(knots[0].item())}", writer.number(own[0].item()))]
            for (low, high), (first, last) in zip(pairwise(knots.tolist()), pairwise(own.tolist()), strict=True):
                share = f"({cell} - {writer.number(low)}) / {writer.number(high - low)}"
                line = f"{writer.number(first)} + {share} * {writer.number(last - first)}"
                cases.append((f"{cell} <= {writer.number(high)}", line))
            other = own[-1]
        else:
            by_code = np.interp(cells := [*codes, column.null_code, column.new_code], knots, own)
            *by_level, missing, other = np.where(np.isnan(cells), values[start], by_code)
            cases = [
                (writer.is_among(feature, [level]), writer.number(float(value)))
                for level, value in zip(levels_of(column, codes).tolist(), by_level, strict=True)
                if value != other
            ]
        cases.insert(0, (writer.is_missing(feature), writer.number(float(missing))))
        whens = " ".join(f"WHEN {condition} THEN {value}" for condition, value in cases)
        yield f"CASE {whens} ELSE {writer.number(float(other))} END"
