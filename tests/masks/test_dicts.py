"""Masks on dicts of tensors."""

import collections

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import arrays
from tests.arrays import as_lists, assert_same_bits, random_bits, random_mask, truth
from tests.modes import SHAPE_ERRORS, op_types, to_numpy

IDS, POINTS = np.int64([7, 8, 9]), np.arange(6.0).reshape(3, 2)
MASK = np.array([True, False, True])
Pair = collections.namedtuple("Pair", "left right")

leaves = st.tuples(
    st.sampled_from([*arrays.ONE_PER_WIDTH, tf.bool, tf.string]), st.sampled_from([(), (2,), (0,)])
).map(lambda kind: lambda rng, shape: random_bits(rng, shape + kind[1], kind[0]))


def dicts_of(children):
    return st.dictionaries(st.sampled_from("abc"), children, min_size=1)


structures = dicts_of(
    st.recursive(
        leaves,
        lambda each: dicts_of(each) | st.builds(Pair, each, each) | st.lists(each, min_size=1),
        max_leaves=3,
    )
)


@hypothesis.settings(max_examples=40)
@hypothesis.given(structures, st.sampled_from([(0,), (5,), (2, 3)]), arrays.seeds)
def test_each_leaf_is_picked_and_put_back_as_in_numpy(structure, shape, seed):
    rng = np.random.default_rng(seed)
    first, second = (
        tf.nest.map_structure(lambda make: tf.constant(make(rng, shape)), structure)
        for _ in range(2)
    )
    mask = random_mask(rng, shape)
    picked = tw.boolean_mask(first, mask)
    results = picked, tw.boolean_unmask(picked, mask, fill_value=second)
    results += (tw.boolean_update(second, mask, picked),)

    def compare(a, b, picked, unmasked, updated):
        assert_same_bits(picked, a[truth(mask)])
        b = b.copy()
        b[truth(mask)] = a[truth(mask)]
        assert_same_bits(unmasked, b)
        assert_same_bits(updated, b)

    tf.nest.map_structure(compare, *to_numpy((first, second, *results)))


def test_a_size_gives_one_padded_which_goes_back(mode):
    def run(ids, points, mask):
        features, fills = {"id": ids, "more": {"point": points}}, {"id": -1, "more": 0.5}
        with tf.GradientTape() as tape:
            tape.watch(points)
            padded = tw.boolean_mask(features, mask, size=3, fill_value=fills)
            back = tw.boolean_unmask(padded, mask, fill_value=4)
        cleared = tw.boolean_update(features, mask, 0)
        return padded, back, cleared["id"], tape.gradient(back["more"]["point"], points)

    padded, back, cleared, gradient = as_lists(mode(run, IDS, POINTS, MASK))
    assert padded == ({"id": [7, 9, -1], "more": {"point": [[0, 1], [4, 5], [0.5, 0.5]]}}, 2)
    assert back == {"id": [7, 4, 9], "more": {"point": [[0, 1], [4, 4], [4, 5]]}}
    assert cleared == [0, 8, 0]
    assert gradient == [[1, 1], [0, 0], [1, 1]]


def test_a_dataset_of_mixed_features_is_filtered_by_the_batch(form):
    features = {
        "score": [0.5, 0.0, 0.0, 2.0],
        "name": ["a", "b", "c", "d"],
        "words": tf.ragged.constant([[1, 2], [3], [], [4]]),
    }
    batches = tf.data.Dataset.from_tensor_slices(features).batch(2)
    kept = list(batches.map(lambda batch: tw.boolean_mask(batch, batch["score"])))
    assert [each["name"].numpy().tolist() for each in kept] == [[b"a"], [b"d"]]
    assert [each["words"].to_list() for each in kept] == [[[1, 2]], [[4]]]


def test_lists_of_numbers_are_tensors_and_the_kinds_of_level_stay():
    features = collections.OrderedDict(z=[1, 2], a=Pair((3, 4), [tf.Variable([5, 6])]))
    kept = tw.boolean_mask(features, [0, 1])
    assert type(kept) is collections.OrderedDict
    assert list(kept) == ["z", "a"]
    assert as_lists(to_numpy(kept)) == {"z": [2], "a": Pair([4], [[6]])}


def test_a_list_at_the_top_is_one_tensor():
    rows = [tf.constant([1, 2]), tf.constant([3, 4])]
    assert tw.boolean_mask(rows, [0, 1]).numpy().tolist() == [[3, 4]]
    assert tw.boolean_unmask(tuple(rows), [1, 0, 1]).numpy().tolist() == [[1, 2], [0, 0], [3, 4]]


def test_a_mask_of_numbers_is_converted_once():
    pick = tf.function(lambda x: tw.boolean_mask({"a": x, "b": -x}, x))
    graph = pick.get_concrete_function(tf.TensorSpec([3])).graph
    (test,) = {each for each in op_types(graph) if "Nonzero" in each}
    assert [op.type for op in graph.get_operations()].count(test) == 1


@pytest.mark.parametrize(
    ("features", "fill_value", "error", "message"),
    [
        ({"a": {"b": [1, 2]}}, None, SHAPE_ERRORS, r"(?s)does not match.*tensor\['a'\]\['b'\]"),
        ({"a": IDS, "b": ["x"] * 3}, -1, TypeError, r"dtype string.*tensor\['b'\]"),
        ({"a": None}, None, TypeError, r"is None(?s:.*)tensor\['a'\]"),
        ({"a": IDS}, {"b": 0}, ValueError, r"fill_value has the keys \['b'\], but tensor has"),
        ({"a": IDS}, {"a": {"b": 0}}, TypeError, r"fill_value is \{'b'"),
        ({"a": (IDS, IDS)}, {"a": [0]}, ValueError, r"fill_value\['a'\] has the keys \[0\]"),
        ({"a": {}}, None, ValueError, "no tensor"),
        ({"a": tf.ragged.constant([[1], [], []])}, None, ValueError, r"size does not.*\['a'\]"),
    ],
)
def test_an_error_names_the_key(features, fill_value, error, message):
    with pytest.raises(error, match=message):
        tw.boolean_mask(features, MASK, size=2, fill_value=fill_value)
