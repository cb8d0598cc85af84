"""Single decision trees."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import UNUSED

from forestkit.data.tables.opening import in_memory
from forestkit.data.training import ReadOptions, TrainingSet, read_training_set
from forestkit.inspection.arrays import TreeArrays
from forestkit.inspection.plots.dot import to_dot
from forestkit.inspection.pruning_table import PruningTable
from forestkit.inspection.text import Rules, list_rules, to_text
from forestkit.inspection.view import Node, TreeView
from forestkit.io.models import (
    read_class_counts,
    read_model,
    read_pruning_table,
    write_class_counts,
    write_pruning_table,
)
from forestkit.io.state import Reader, Writer, require
from forestkit.model.predict import find_leaves, paths_to
from forestkit.model.prune import prune_at, pruning_path
from forestkit.model.statistics import count_classes, merge_leaves, node_depths
from forestkit.model.tree import Tree
from forestkit.model.tree_set import TreeSet
from forestkit.parameters import PARAMETERS, Parameter, integer, number, one_of, with_parameters
from forestkit.tree.base import Classifier, Model, Regressor, TreeEstimator
from forestkit.tree.cross_validation import cross_validate_path, pruning_folds
from forestkit.tree.growing.grower import Grower, Plan
from forestkit.tree.planning import make_plan

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NOT_METADATA = {"check_input": UNUSED}


@with_parameters(
    ccp_alpha=Parameter(
        number() | one_of("cv", "cv_1se"),
        PARAMETERS["ccp_alpha"].meaning + " 'cv' chooses the price with the lowest cross-validated squared error or "
        "Brier score, and 'cv_1se' the smallest tree within one standard error of that.",
    )
)
class DecisionTree(TreeEstimator):
    splitter: str = "best"
    cv: Any = 5

    _attributes: ClassVar = {
        "ccp_alpha_": "The price of a leaf at which the tree was pruned.",
        "pruning_table_": "A `PruningTable`, if ccp_alpha is 'cv' or 'cv_1se'.",
        "max_features_": "How many features each node draws.",
    }

    _class_counts = None  # Once fitted with weights: leaves by classes, the rows that were observed.

    # scikit-learn's trees take `check_input`, and its ensembles pass it. Input is checked all the same.
    __metadata_request__fit = __metadata_request__predict = _NOT_METADATA

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Grow the tree on an array, a sparse matrix, or a pandas, polars or Arrow table."""
        X = in_memory(X)
        data, plan = self._prepare(X, y, sample_weight)
        grower = Grower(plan)
        seed = self._seed_for(plan)
        weights = np.ones(len(data.y)) if data.weights is None else data.weights
        tree = grower.grow(weights, seed)
        alpha = plan.ccp_alpha
        attributes = {}
        if isinstance(self.ccp_alpha, str):
            folds = pruning_folds(self.cv, X, y, data, 0 if self.random_state is None else seed)
            table = PruningTable.choosing(self.ccp_alpha, cross_validate_path(tree, grower, data, weights, folds, seed))
            alpha = table.alpha[table.chosen]
            attributes = {"pruning_table_": table}
            tree = prune_at(tree, alpha)
        class_counts = None
        if data.weights is not None and data.outputs.classes is not None:
            leaves = find_leaves(TreeSet([tree]), data.matrix)[:, 0]
            class_counts = count_classes(tree, leaves, data.y, data.outputs.n_classes)
        model = Model(data.schema, data.outputs, TreeSet([tree]))
        self._adopt(
            model, max_features_=plan.max_features, ccp_alpha_=float(alpha), _class_counts=class_counts, **attributes
        )
        return self

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> tuple[TrainingSet, Plan]:
        parameters = self._checked_parameters()
        read_options = ReadOptions(
            type(self).__name__,
            is_classifier(self),
            parameters.get("class_weight"),
            self.categorical_features,
            holds_out_rows=isinstance(self.ccp_alpha, str),
            keeps_all_values=self.splitter == "random",
        )
        data = read_training_set(X, y, sample_weight, read_options)
        return data, make_plan(parameters, data, in_forest=False)

    def _seed_for(self, plan: Plan) -> int:
        return self._draw_seed() if plan.draws_features or self.random_state is not None else 0

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """The `ccp_alphas` at which the tree for this data shrinks, with its `impurities` and `n_leaves` at each."""
        data, plan = self._unfitted_copy().set_params(ccp_alpha=0.0)._prepare(X, y, sample_weight)
        weights = np.ones(len(data.y)) if data.weights is None else data.weights
        path = pruning_path(Grower(plan).grow(weights, self._seed_for(plan)))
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
        tree = prune_at(self._tree, alpha)
        alpha = max(float(alpha), self.ccp_alpha_)
        pruned = self._unfitted_copy().set_params(ccp_alpha=alpha)
        counts = None if self._class_counts is None else merge_leaves(self._class_counts, self._tree, tree)
        model = self._model._replace(tree_set=TreeSet([tree]))
        pruned._adopt(model, max_features_=self.max_features_, ccp_alpha_=alpha, _class_counts=counts)
        return pruned

    def _write_fitted(self, writer: Writer) -> dict[str, Any]:
        table = write_pruning_table(writer, self.pruning_table_) if hasattr(self, "pruning_table_") else None
        counts = None if self._class_counts is None else write_class_counts(writer, self._class_counts)
        fields = writer.fields({"n_tried": self.max_features_, "alpha": self.ccp_alpha_})
        return fields | {"pruning_table": table, "class_counts": counts}

    def _read_fitted(self, header: dict[str, Any], reader: Reader) -> None:
        schema, outputs, trees = read_model(reader, header["model"], is_classifier(self), 0)
        stored = header["fitted"]
        require(len(trees) == 1, "it has more than one tree")
        attributes = {"max_features_": int(stored["n_tried"]), "ccp_alpha_": float(reader.value(stored["alpha"]))}
        table = stored["pruning_table"] and {"pruning_table_": read_pruning_table(reader, stored["pruning_table"])}
        counts = stored["class_counts"]
        counts = None if counts is None else read_class_counts(reader, counts, trees[0], outputs)
        self._adopt(Model(schema, outputs, TreeSet(trees)), _class_counts=counts, **attributes, **table or {})

    @property
    def _tree(self) -> Tree:
        return self._model.tree_set.trees[0]

    @property
    def _view(self) -> TreeView:
        schema, outputs, _ = self._model
        return self._derive("view", lambda: TreeView(self._tree, schema, outputs, self._class_counts))

    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        """The most probable class, or the predicted number, for each row."""
        return super().predict(X)

    def apply(self, X: Any, check_input: bool = True) -> np.ndarray:
        """The index of each row's leaf."""
        return self._leaves(X)[:, 0]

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
        return self._derive("arrays", lambda: TreeArrays(self._view))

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

    def to_dot(self, max_leaves: int | None = 200) -> str:
        """The tree in Graphviz's language. A larger tree is cut off where that hides the least gain."""
        return to_dot(self._view, max_leaves)

    def plot(self, ax: "Axes | None" = None, max_leaves: int = 30) -> "Axes":
        """Draw the tree with matplotlib. A larger tree is cut off where that hides the least gain."""
        from forestkit.inspection.plots.tree import plot_tree

        return plot_tree(self._view, ax, max_leaves)


@with_parameters()
class DecisionTreeClassifier(Classifier, DecisionTree):
    """An exact CART tree that predicts classes."""

    __metadata_request__predict_proba = _NOT_METADATA

    def predict_proba(self, X: Any, check_input: bool = True) -> Any:
        """Rows by `classes_`, or a list of such arrays for several outputs."""
        return super().predict_proba(X)


@with_parameters()
class DecisionTreeRegressor(Regressor, DecisionTree):
    """An exact CART tree that predicts numbers."""
