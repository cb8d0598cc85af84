"""Single decision trees."""

from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import UNUSED

from forestkit.data.tables.opening import in_memory
from forestkit.data.training import ReadOptions, read_training_set
from forestkit.estimators.stored import GROUPS_NOT_ROUTED, set_fitted
from forestkit.estimators.supervised import Classifier, Regressor, SupervisedEstimator
from forestkit.estimators.tree_storage import TREE
from forestkit.inspection.plots.dot import to_dot
from forestkit.inspection.plots.notebook import tree_html
from forestkit.inspection.report.evidence import Assessment, Rows
from forestkit.inspection.trees.arrays import TreeArrays
from forestkit.inspection.trees.text import Rules, list_rules, to_text
from forestkit.inspection.trees.view import Node, TreeView
from forestkit.model.trees.prune import pruning_path
from forestkit.model.trees.statistics import node_depths
from forestkit.model.trees.tree import Tree
from forestkit.model.walking.predict import find_leaves, paths_to
from forestkit.parameters import CLASS_WEIGHTS, PARAMETERS, Parameter, integer, number, one_of, with_parameters
from forestkit.tree.criteria.registry import CLASSIFICATION_CRITERIA, REGRESSION_CRITERIA
from forestkit.tree.cross_validation import pruning_folds
from forestkit.tree.fitting import FittedTree, fit_tree
from forestkit.tree.params import SHARED_FIELDS, TreeParams

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NOT_METADATA = {"check_input": UNUSED}
CLASSIFIER_PARAMETERS = {
    "criterion": Parameter(
        one_of(*CLASSIFICATION_CRITERIA), "The impurity. 'misclassification' is 1 minus the largest class share."
    ),
    "class_weight": Parameter(
        one_of("balanced") | CLASS_WEIGHTS,
        "A factor for the weight of each class, by label. 'balanced' gives all classes the same weight.",
    ),
}
REGRESSOR_PARAMETERS = {"criterion": Parameter(one_of(*REGRESSION_CRITERIA), "The loss that splits reduce.")}


@with_parameters(
    *SHARED_FIELDS,
    ccp_alpha=Parameter(
        number() | one_of("cv", "cv_1se"),
        PARAMETERS["ccp_alpha"].meaning + " 'cv' chooses the price with the lowest cross-validated squared error or "
        "Brier score, and 'cv_1se' the smallest tree within one standard error of that.",
    ),
)
class DecisionTree(SupervisedEstimator):
    splitter: str = "best"
    cv: Any = 5
    n_jobs: int | None = None

    _storage: ClassVar = TREE
    _attributes: ClassVar = {
        "ccp_alpha_": "The price of a leaf at which the tree was pruned.",
        "pruning_table_": "A `PruningTable`, if ccp_alpha is 'cv' or 'cv_1se'.",
        "max_features_": "How many features each node draws.",
    }

    if TYPE_CHECKING:

        @property
        def _fitted(self) -> FittedTree: ...

    # scikit-learn's trees take `check_input`, and its ensembles pass it. Input is checked all the same.
    __metadata_request__fit = _NOT_METADATA | GROUPS_NOT_ROUTED
    __metadata_request__predict = _NOT_METADATA

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True, groups: Any = None) -> Self:
        """Grow the tree on an array, a sparse matrix, or a pandas, polars or Arrow table.

        With `groups`, a label for each row, the folds of ccp_alpha='cv' keep each group together.
        """
        params = tree_params(self)
        X = in_memory(X)
        data = read_training_set(X, y, sample_weight, self._read_options(params), groups)
        folds_for_seed = partial(pruning_folds, self.cv, X, y, groups, data)
        return set_fitted(self, fit_tree(params, data, folds_for_seed, self.n_jobs))

    def _read_options(self, params: TreeParams) -> ReadOptions:
        return ReadOptions(
            model_name=type(self).__name__,
            classifies=is_classifier(self),
            class_weight=self.class_weight,
            categorical_features=params.categorical_features,
            n_jobs=self.n_jobs,
            costs=getattr(self, "costs", None),
            extract_features=params.extract_features,
            monotonic_cst=params.monotonic_cst,
            holds_out_rows=params.prunes_by_cv,
            keeps_distinct_values=params.splitter == "random",
        )

    def _with_alpha(self, ccp_alpha: float) -> Self:
        """An unfitted copy. Unlike `clone`, it shares the parameters' values, which need not be copyable."""
        return type(self)(**self.get_params(deep=False) | {"ccp_alpha": ccp_alpha})

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """The `ccp_alphas` at which the tree for this data shrinks, with its `impurities` and `n_leaves` at each."""
        path = pruning_path(self._with_alpha(0.0).fit(X, y, sample_weight)._tree)
        return Bunch(ccp_alphas=path.alphas, impurities=path.impurities, n_leaves=path.n_leaves)

    def prune(self, alpha: float | None = None, *, n_leaves: int | None = None) -> Self:
        """A copy, pruned at `alpha` or to the largest tree on the pruning path with at most `n_leaves`."""
        if (alpha is None) == (n_leaves is None):
            raise ValueError("Pass either alpha or n_leaves to prune.")
        if alpha is None:
            integer(1).check("n_leaves", n_leaves)
            path = pruning_path(self._tree)
            alpha = path.alphas[np.argmax(path.n_leaves <= n_leaves)]
        number().check("alpha", alpha)
        pruned = self._fitted.pruned(alpha)
        return set_fitted(self._with_alpha(pruned.ccp_alpha), pruned)

    def _fitted_attributes(self, fitted: FittedTree) -> dict[str, Any]:
        return super()._fitted_attributes(fitted) | {
            "max_features_": fitted.max_features,
            "ccp_alpha_": fitted.ccp_alpha,
            "pruning_table_": fitted.pruning_table,
        }

    @property
    def _tree(self) -> Tree:
        return self._fitted.tree

    @property
    def _view(self) -> TreeView:
        return self._derive("view", TreeView, self._tree, self._schema, self._model.outputs, self._fitted.class_counts)

    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        """For each row, the predicted number, the most probable class or, with `costs`, the cheapest."""
        return super().predict(X)

    def apply(self, X: Any, check_input: bool = True) -> np.ndarray:
        """The index of each row's leaf."""
        return self._on_table(X, partial(find_leaves, self._fitted.model.tree_set))[:, 0]

    def decision_path(self, X: Any, check_input: bool = True) -> sparse.csr_matrix:
        """Rows by nodes, with 1 for the nodes that a row passes through."""
        return paths_to(self._tree, self.apply(X))

    def get_depth(self) -> int:
        """The most splits on the way to any leaf."""
        return int(node_depths(self._tree).max())

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return len(self._tree.leaf_sizes)

    @property
    def tree_(self) -> TreeArrays:
        """The nodes as arrays, with scikit-learn's names and shapes."""
        return self._derive("arrays", TreeArrays, self._view)

    @property
    def root(self) -> Node:
        """The first `Node`, from which all others can be reached."""
        return Node(self._view, 0)

    def to_text(self, max_depth: int | None = None) -> str:
        """The tree as indented lines."""
        return to_text(self.root, max_depth)

    def rules(self) -> Rules:
        """One `Rule` for each leaf, from left to right."""
        return list_rules(self.root)

    def to_dot(self, max_leaves: int | None = 200, output: Any = None) -> str:
        """The tree in Graphviz's language, with the arguments of `plot`."""
        return to_dot(self._view, max_leaves, self._view.shown_column(output))

    def plot(self, ax: "Axes | None" = None, max_leaves: int = 30, output: Any = None) -> "Axes":
        """Draw the tree with matplotlib. A larger tree is cut off where that hides the least gain.

        `output` is the class, or the output's index, that the nodes show. Of two classes the default is the rarer.
        """
        from forestkit.inspection.plots.tree import plot_tree

        return plot_tree(self._view, ax, max_leaves, self._view.shown_column(output))

    @property
    def _repr_html_(self) -> Any:
        return partial(tree_html, self._view, repr(self)) if self.__sklearn_is_fitted__() else super()._repr_html_

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _assess(self, rows: Rows) -> Assessment:
        return super()._assess(rows)._replace(tree=self._view)


def tree_params(tree: DecisionTree) -> TreeParams:
    """The tree's parameters, checked."""
    tree._check()
    return TreeParams.of(tree, splitter=tree.splitter)


@with_parameters(**CLASSIFIER_PARAMETERS)
class DecisionTreeClassifier(Classifier, DecisionTree):
    """An exact CART tree that predicts classes."""

    criterion: str = "gini"
    class_weight: Any = None

    __metadata_request__predict_proba = _NOT_METADATA

    def predict_proba(self, X: Any, check_input: bool = True) -> Any:
        """Rows by `classes_`, or a list of such arrays for several outputs."""
        return super().predict_proba(X)


@with_parameters(**REGRESSOR_PARAMETERS)
class DecisionTreeRegressor(Regressor, DecisionTree):
    """An exact CART tree that predicts numbers."""
