"""The CUDA build loads with no driver, and has its GPU kernels."""

import subprocess

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

import tf_where as tw
from tests.modes import native_ops
from tests.promises import op_defs
from tools import cuda

SHAPE_INPUTS = {"x_shape", "y_shape", "size"}
_NAMES = """
    BooleanUpdate Dense Dropout Inplace Linear Masked Norm Quantized Ragged Routed SelectFirst
    Topological UniqueRows
"""
CPU_ONLY = tuple(f"TfWhere>{name}" for name in _NAMES.split())
GPU_OPS = [op for name, op in op_defs.current().items() if not name.startswith(CPU_ONLY)]


def gpu_kernels(op):
    return [k for k in kernels.get_registered_kernels_for_op(op).kernel if k.device_type == "GPU"]


def test_the_library_needs_no_cuda_library_and_runs_on_the_cpu():
    info = tw.build_info()
    assert info["cuda"]
    needed = subprocess.check_output(["readelf", "--dynamic", info["library"]], text=True)
    assert "libtensorflow_framework" in needed
    assert "libcuda" not in needed
    with tf.device("CPU:0"):
        assert tw.where_v2([True, False], 1, 0).numpy().tolist() == [1, 0]


@pytest.mark.parametrize("op", GPU_OPS, ids=lambda op: op.name)
def test_each_op_has_gpu_kernels_that_keep_only_shapes_on_the_host(op):
    arguments = {arg.name for arg in [*op.input_arg, *op.output_arg]}
    assert gpu_kernels(op.name)
    for kernel in gpu_kernels(op.name):
        dtypes = {t for c in kernel.constraint if c.name == "T" for t in c.allowed_values.list.type}
        assert set(kernel.host_memory_arg) == arguments & SHAPE_INPUTS
        assert tf.string.as_datatype_enum not in dtypes


@pytest.mark.parametrize(
    "op", ["IsNonzero", "SelectV2", "SelectV2Grad", "BatchSelect", "BatchSelectGrad"]
)
def test_select_has_an_xla_lowering_for_the_gpu(op):
    registered = kernels.get_registered_kernels_for_op(f"TfWhere>{op}").kernel
    assert "XLA_GPU_JIT" in {kernel.device_type for kernel in registered}


@pytest.mark.parametrize(
    ("jit", "expected"), [(False, {"SelectV2", "BooleanMask"}), (True, {"SelectV2"})]
)
def test_on_a_gpu_masks_are_native_except_under_xla(jit, expected):
    @tf.function(jit_compile=jit)
    def run(x):
        with tf.device("GPU:0"):
            x = tw.unique(x, size=4).values  # It has no GPU kernel, so it gets stock ops.
            return tw.boolean_mask(tw.where_v2(x > 0, x, 0), x < 1, size=2)

    graph = run.get_concrete_function(tf.TensorSpec([4])).graph
    assert native_ops(graph) == {f"TfWhere>{op}" for op in expected}


def test_a_missing_toolkit_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(SystemExit, match=r"has no bin/nvcc of CUDA 12"):
        cuda.home()
