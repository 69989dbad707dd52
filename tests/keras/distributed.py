"""Trains a fused model on two replicas: `python -m tests.keras.distributed`."""

import warnings

import tf_where as tw
from tests.keras import compare, jobs, test_heads
from tests.together.distributed import make_strategy


def main():
    strategy = make_strategy("mirrored")
    warnings.filterwarnings("error", "tf_where")
    # Keras itself needs a batch that the replicas share evenly.
    data = compare.TOKENS[1:], test_heads.LABELS[1:], test_heads.WEIGHTS[1:]
    with strategy.scope():
        model = test_heads.language_model()
        options = {"loss": test_heads.Sparse(True), "weighted_metrics": ["accuracy"]}
        wanted = jobs.trained(model, data, 3, **options)
        tw.keras.fuse(model, skip_padding=True)
        compare.assert_close(jobs.trained(model, data, 3, **options), wanted)
    print("weights match")


if __name__ == "__main__":
    main()
