"""Reading the columns of arrays, sparse matrices and pandas, polars and Arrow tables."""
