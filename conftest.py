"""Set-up for the tests and the doctests."""

import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# A GPU would multiply float32 with 10 bits of precision. The tests' own processes inherit this.
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"

import hypothesis
import pytest
import tensorflow as tf

import tf_where as tw

pytest_plugins = ["tests.mode_sampling"]

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

if tw.build_info()["cuda"]:
    # Tests start other processes, which need a share of the GPU.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    tf.config.experimental.enable_tensor_float_32_execution(False)
else:
    # With a GPU in sight, a CPU-only build would run every test on the stock forms.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_runtest_setup(item):
    if item.get_closest_marker("cpu") and tf.config.get_visible_devices("GPU"):
        pytest.fail(
            "This test needs a process that sees no GPU. Use `make test`, or else set "
            "CUDA_VISIBLE_DEVICES= or pass -m 'not cpu'."
        )


def pytest_collection_finish():
    """Tracing makes millions of objects. By default, the collector walks them again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True, scope="session")
def _library_is_loaded():
    """Without this, a missing library would let every test pass on the stock forms."""
    info = tw.build_info()
    assert info["native"], f"{info['reason']}. Run `make build`."


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(tf=tf, tw=tw)
