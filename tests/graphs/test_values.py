"""topological_sort and is_dag, in every mode."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.arrays import as_lists
from tests.modes import SHAPE_ERRORS


def graph(*edges):
    adjacency = np.zeros((4, 4), np.float32)
    for edge in edges:
        adjacency[edge] = 0.5
    return adjacency


GRAPHS = np.stack([graph(), graph((3, 0), (2, 1)), graph((1, 2), (2, 1), (2, 3)), graph((0, 0))])


def test_the_smallest_ready_node_goes_first_and_cycles_stop_it(mode):
    (order, count), is_dag = as_lists(
        mode(lambda a: (tw.topological_sort(a), tw.is_dag(a)), GRAPHS)
    )
    assert order == [[0, 1, 2, 3], [2, 1, 3, 0], [0, -1, -1, -1], [1, 2, 3, -1]]
    assert (count, is_dag) == ([4, 4, 1, 3], [True, True, False, False])


def test_a_graph_of_no_nodes_is_a_dag_and_a_batch_may_be_empty(mode):
    results = mode(
        lambda *each: [tw.is_dag(a) for a in each], np.zeros((0, 0)), np.zeros((0, 2, 2))
    )
    assert as_lists(results) == [True, []]


@pytest.mark.parametrize("shape", [(2, 3), (3,)], ids=str)
def test_an_adjacency_that_is_not_square_is_refused(mode, shape):
    with pytest.raises(SHAPE_ERRORS, match=None if mode.xla and mode.portable else "adjacency"):
        mode(tw.topological_sort, np.ones(shape))


def test_there_is_no_gradient():
    @tf.function
    def gradient(x):
        return tf.gradients(tf.cast(tw.topological_sort(x).values, tf.float32), x)

    assert gradient(tf.constant(GRAPHS)) == [None]


@pytest.mark.cpu
def test_a_dynamic_number_of_nodes_under_xla():
    @tf.function(jit_compile=True)
    def run(adjacency, keep):
        return tw.topological_sort(tw.boolean_mask(tw.boolean_mask(adjacency, keep, 1), keep, 2))

    order, count = run(GRAPHS, np.array([True, True, True, False]))
    assert order.numpy().tolist() == [[0, 1, 2], [0, 2, 1], [0, -1, -1], [1, 2, -1]]
    assert count.numpy().tolist() == [3, 3, 1, 2]
