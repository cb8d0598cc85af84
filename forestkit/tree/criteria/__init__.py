"""The measures of impurity. `protocol` says what a criterion provides, and `registry` names the criteria."""
