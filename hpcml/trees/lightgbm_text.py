"""LightGBM's text model. Features are in the input's order, and a category is its level's place."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from hpcml.trees.saved import SavedTrees

_CATEGORICAL, _MISSING_GOES_LEFT, _MISSING_IS_NAN = 1, 2, 8


def lightgbm_text(model: SavedTrees) -> str:
    return "".join(lightgbm_parts(model))


def lightgbm_parts(model: SavedTrees) -> Iterator[str]:
    """The text, a tree at a time."""
    outputs, order, names = len(model.base), model.input_order(), model.names()
    objective = "binary sigmoid:1" if outputs == 1 else f"multiclass num_class:{outputs}"
    head = {
        "version": "v4",
        "num_class": outputs,
        "num_tree_per_iteration": outputs,
        "label_index": 0,
        "max_feature_idx": len(order) - 1,
        "objective": objective if model.encoding.classes else "regression",
        "feature_names": [re.sub(r'[\s",:=\[\]{}]|^$', "_", names[feature]) for feature in order],
        "feature_infos": ["none"] * len(order),
    }
    yield "\n".join(["tree", *_lines(head), "", ""])
    places = np.argsort(order)
    for number, (splits, leaves) in enumerate(model.forest.trees()):
        base = model.base[number] if number < outputs else 0
        lines = _lines(_tree(model, splits, leaves, places, base))
        yield "\n".join([f"Tree={number}", *lines, "", "", ""])
    levels = json.dumps(model.encoding.levels or None)
    yield "\n".join(["end of trees", "", f"pandas_categorical:{levels}", ""])


def _lines(fields: dict[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        yield f"{name}={' '.join(map(str, value)) if is_list else value}"


def _tree(
    model: SavedTrees, splits: np.ndarray, leaves: np.ndarray, places: np.ndarray, base: float
) -> dict[str, Any]:
    thresholds, kinds, category_sets = [], [], list[np.ndarray]()
    for split in splits:
        goes_left = np.unpackbits(split["bin_set"], bitorder="little")
        if (column := split["feature"] - len(model.bins.cuts)) < 0:
            thresholds.append(model.bins.cuts[split["feature"], split["bin"] - 1])
            kinds.append(_MISSING_IS_NAN + _MISSING_GOES_LEFT * goes_left[0])
        else:
            levels = goes_left[model.bins.of_levels(column)]
            thresholds.append(len(category_sets))
            kinds.append(_MISSING_IS_NAN + _CATEGORICAL)
            category_sets.append(
                np.packbits(np.pad(levels, (0, -len(levels) % 32)), bitorder="little").view("<u4")
            )
    left, right = _children(splits["leaf"].tolist())
    fields = {
        "num_leaves": len(leaves),
        "num_cat": len(category_sets),
        "split_feature": places[splits["feature"]],
        "split_gain": splits["gain"],
        "threshold": thresholds,
        "decision_type": kinds,
        "left_child": left,
        "right_child": right,
    }
    for prefix, nodes in (("leaf", leaves), ("internal", splits)):
        fields[f"{prefix}_value"] = nodes["value"] + base
        fields[f"{prefix}_weight"], fields[f"{prefix}_count"] = nodes["hessian"], nodes["rows"]
    if category_sets:
        fields["cat_boundaries"] = np.cumsum([0, *map(len, category_sets)])
        fields["cat_threshold"] = np.concatenate(category_sets)
    return fields | {"is_linear": 0, "shrinkage": 1}


def _children(parents: list[int]) -> tuple[list[int], list[int]]:
    """A child is the next split of its leaf, or else that leaf as ~leaf."""
    following = [~leaf for leaf in range(len(parents) + 1)]
    left, right = [0] * len(parents), [0] * len(parents)
    for split, leaf in reversed(list(enumerate(parents))):
        left[split], right[split], following[leaf] = following[leaf], following[split + 1], split
    return left, right
