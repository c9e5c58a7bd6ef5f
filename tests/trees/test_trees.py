import lightgbm
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hpcml
from hpcml.parallel import resources
from hpcml.trees import ordering
from hpcml.trees.rowsets import RowSet
from tests.helpers import own_rows


def table(rows=3001, seed=0, extra=0):
    """Sorted by its quantity, so that `trend`'s ranges on the ranks do not overlap."""
    random = np.random.default_rng(seed)
    a, b, noise = random.normal(size=(3, rows))
    kind = random.zipf(1.3, rows) % 40
    quantity = np.sin(2 * a) + (b > 0.5) * a + np.cos(kind) + 0.3 * noise
    frame = pd.DataFrame({"a": a, "kind": [f"k{k}" for k in kind], "b": np.where(b > 1, np.nan, b)})
    frame["steps"], frame["constant"] = random.integers(5, size=rows), 1.5
    frame = frame.join(pd.DataFrame(random.normal(size=(rows, extra))).add_prefix("noise"))
    order = np.argsort(quantity)
    return frame.iloc[order].reset_index(drop=True), quantity[order]


def estimator(loss, **settings):
    kind = (
        hpcml.GradientBoostingRegressor if loss == "squared" else hpcml.GradientBoostingClassifier
    )
    return kind(loss=loss, **settings)


def labels_for(loss, quantity):
    return {
        "squared": quantity,
        "logistic": quantity > 0,
        "softmax": np.digitize(quantity, [-1, 1]),
    }[loss]


def as_categories(frame):
    return frame.astype({"kind": "category"})


@pytest.mark.mpi
@pytest.mark.parametrize("partition", ["rows", "columns"])
@pytest.mark.parametrize(("loss", "extra"), [("squared", 0), ("logistic", 61), ("softmax", 9)])
def test_the_model_is_the_same_on_any_ranks_and_across_a_resume(
    world, folder, monkeypatch, partition, loss, extra
):
    frame, quantity = table(extra=extra)
    frame["trend"] = np.arange(len(frame)) // 700 + frame["a"] % 1
    labels = labels_for(loss, quantity)
    weights, own = 1 + frame["steps"].to_numpy() / 3, own_rows(len(frame), world)
    settings = {"leaves": 13, "row_share": 0.7, "column_share": 0.8} if extra else {"l2": 3}
    alone = estimator(loss, trees=4, threads=1, **settings).fit(frame, labels, weights)
    monkeypatch.setattr(ordering, "_WORTHWHILE_ROWS", 0)
    monkeypatch.setattr(resources, "cores_per_rank", lambda _: 3)
    for trees, threads, mode in ((2, 3, "auto"), (4, 2, partition)):
        model = estimator(loss, trees=trees, threads=threads, partition=mode, **settings)
        model.set_params(comm=world.comm, run=folder).fit(frame[own], labels[own], weights[own])
    assert model.to_lightgbm() == alone.to_lightgbm()


@pytest.mark.mpi
@pytest.mark.parametrize("partition", ["rows", "columns"])
def test_the_traffic_follows_its_formula(world, partition):
    features = np.random.default_rng(0).normal(size=(100_003, 16))
    own, ranks = own_rows(len(features), world), world.size
    model = estimator("squared", trees=2, partition=partition, comm=world.comm)
    model.fit(features[own], np.sin(features[own]).sum(axis=1))
    splits = model._model.forest.trees()[0][0]
    by_rows, by_columns = 2 * 8 * 256 * 16 * len(splits), splits["rows"].sum() / 8
    expected = (ranks - 1) * (
        {"rows": by_rows, "columns": by_columns}[partition] + ranks * 64 * 2 * len(splits)
    )
    assert 0.9 * expected <= model.metrics_[1]["bytes_sent"] <= 1.25 * expected


@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
def test_lightgbm_predicts_the_same_from_the_export_and_learns_no_better(loss):
    (frame, quantity), (test, truth) = table(), table(seed=1)
    frame["kind"] = frame["kind"].where(frame.index % 19 > 0)
    test.loc[::17, "kind"] = None
    test.loc[::7, "a"], test.loc[::11, "kind"], test.loc[::13, "steps"] = np.nan, "unseen", 99
    model = estimator(loss, trees=30).fit(frame, labels_for(loss, quantity))
    ours = model.predict(test) if loss == "squared" else model.predict_proba(test)
    loaded = lightgbm.Booster(model_str=model.to_lightgbm()).predict(as_categories(test))
    np.testing.assert_allclose(ours[:, 1] if loss == "logistic" else ours, loaded, atol=1e-12)

    peer = (lightgbm.LGBMRegressor if loss == "squared" else lightgbm.LGBMClassifier)(
        n_estimators=30, verbose=-1
    )
    peer.fit(as_categories(frame), labels_for(loss, quantity))
    test, truth = table(seed=2)
    assert (
        model.score(test, labels_for(loss, truth))
        > peer.score(as_categories(test), labels_for(loss, truth)) - 0.01
    )


@pytest.mark.parametrize(
    "limits", [{"leaves": 300}, {"leaves": 40, "depth": 4}, {"leaves": 9, "l2": 50}]
)
def test_a_tree_is_lightgbms_where_the_bins_are_exact(limits):
    random = np.random.default_rng(0)
    features = random.integers(1, 30, size=(20_000, 4)).astype(float)
    features[::5, 0] = np.nan
    labels = np.nansum(np.sin(features / 3), axis=1) * features[:, 1] + random.normal(size=20_000)
    ours = (
        estimator("squared", trees=1, learning_rate=1, **limits)
        .fit(features, labels)
        .predict(features)
    )
    peer = lightgbm.LGBMRegressor(
        num_leaves=limits["leaves"], max_depth=limits.get("depth", -1), verbose=-1
    )
    peer.set_params(n_estimators=1, learning_rate=1, reg_lambda=limits.get("l2", 0)).fit(
        features, labels
    )
    assert np.isclose(ours, peer.predict(features), atol=0.01).mean() > 0.99


def test_early_stopping_keeps_the_best_rounds():
    (frame, quantity), validation = table(400), table(300, seed=1)
    model = estimator("squared", trees=500, learning_rate=0.5, patience=5).fit(
        frame, quantity, validation=validation
    )
    assert model.n_iter_ == model.rounds_ + 5 < 500
    errors = [
        ((m.predict(validation[0]) - validation[1]) ** 2).mean()
        for m in (
            model,
            *(
                estimator("squared", trees=model.rounds_ + more, learning_rate=0.5).fit(
                    frame, quantity
                )
                for more in (0, -1, 5)
            ),
        )
    ]
    assert errors[0] == errors[1] < min(errors[2:])


def test_importances_follow_the_inputs_order():
    model = estimator("squared", trees=10).fit(*table())
    shares = dict(zip(model.feature_names_in_, model.feature_importances_, strict=True))
    assert shares["constant"] == 0 and shares["steps"] < 0.01 < min(
        shares["a"], shares["kind"], shares["b"]
    )


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_the_labels_units_do_not_matter(scale, offset):
    frame, quantity = table()
    plain = estimator("squared", trees=10).fit(frame, quantity).score(frame, quantity)
    labels = scale * quantity + offset
    assert estimator("squared", trees=10).fit(frame, labels).score(frame, labels) == pytest.approx(
        plain, abs=0.005
    )


@given(st.integers(1, 400), st.integers(0, 2**32))
def test_row_sets_divide_as_plain_arrays_do(size, seed):
    random = np.random.default_rng(seed)
    rows, members, bag = RowSet.of_range(0, size), np.arange(size), np.full(7, 2**64 - 1, np.uint64)
    for _ in range(4):
        bins, goes_left = random.integers(256, size=448, dtype=np.uint8), random.random(256) < 0.6
        left = rows.going_left(bins, np.packbits(goes_left, bitorder="little"))
        np.testing.assert_array_equal(rows.unpacked(rows.packed(left)), left)
        side = random.integers(2)
        rows, members = rows.divided(left)[side], members[goes_left[bins[members]] != side]
        assert rows.rows(bag, np.empty(404, np.uint32)).tolist() == members.tolist()
        assert rows.size == len(members)
