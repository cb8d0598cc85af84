"""The measures of impurity. `protocol` says what each provides, and `registry` names them."""
