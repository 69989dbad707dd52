"""Each family in the docs' table does what the table says. `make test-keras-hub` runs these."""

import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.keras import compare, jobs
from tests.keras.compare import ATTENTION, TOKENS, VALID
from tests.keras_hub import families

pytestmark = pytest.mark.cpu


def documented():
    """For each family of the table, whether it attends on the kernel."""
    text = (Path(__file__).parents[2] / "docs/keras.md").read_text()
    rows = re.findall(r"^\| keras-hub's (.*?) \| (yes|no).*? \| yes", text, re.MULTILINE)
    return {name: answer == "yes" for names, answer in rows for name in names.split(", ")}


def test_the_docs_list_the_families_that_are_tested():
    assert documented().keys() == families.FAMILIES.keys()


@pytest.mark.filterwarnings("error:tf_where")
@pytest.mark.parametrize("family", families.FAMILIES)
def test_a_task_trains_as_the_stock_one_on_its_valid_tokens(family):
    model = families.task(family)
    if family == "Whisper":
        model = keras.Model(model.input, model.output["decoder_sequence_output"])
    inputs = families.inputs_of(model)
    shape = (len(TOKENS), *model.output.shape[1:-1])
    is_per_token = len(shape) == 2 and "mask_positions" not in inputs
    labels = np.random.default_rng(1).integers(0, 3, (*shape[:1], 6 if is_per_token else 2))
    labels = labels if len(shape) == 2 else labels[:, 0]
    report = jobs.check_job(
        model,
        inputs,
        VALID if is_per_token else None,
        labels,
        VALID if is_per_token else None,
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        weighted_metrics=["sparse_categorical_accuracy"],
    )
    if family != "Whisper":
        weights = tf.constant(VALID, tf.float32) if is_per_token else None
        step = tf.function(lambda x, y, w: model.compute_loss(x, y, model(x), w), autograph=False)
        types = {
            op.type
            for op in compare.live_ops(step.get_concrete_function(inputs, labels, weights).outputs)
        }
        assert "TfWhere>LinearCrossEntropy" in types
    counts = compare.rows_multiplied(model, inputs)
    # DeBERTa also projects its relative positions, which are more than the tokens.
    assert TOKENS.size not in counts
    assert report.packed
    attentions = 6 if "decoder_token_ids" in inputs else 2
    attentions *= 2 if family == "T5" else 1  # The second is for queries that see nothing.
    assert compare.kernels_of(model, inputs)[ATTENTION] == attentions * documented()[family]
    if family not in ("DeBERTa", "Whisper") and "mask_positions" not in inputs:
        assert not report.skipped
