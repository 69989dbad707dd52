"""The op library as a file: on its own, and as the package loads it."""

from pathlib import Path

import tensorflow as tf

import tf_where as tw
from tests import processes


def test_build_info_describes_the_library():
    info = tw.build_info()
    assert Path(info["library"]).is_file()
    assert (info["tensorflow"], info["reason"]) == (tf.__version__, None)
    assert info["simd"] in ("avx512", "avx2", "baseline")


def test_the_library_works_without_the_package_eagerly_and_in_a_v1_graph():
    code = """
        import sys, tensorflow as tf
        ops = tf.load_op_library(sys.argv[1])
        print(ops.tf_where_select_v2([True, False], [[1, 2], [3, 4]], 0).numpy().tolist())
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            x = tf.compat.v1.placeholder(tf.int32)
            rows = ops.tf_where_batch_select([True, False], x, 0)
            print(session.run(rows, {x: [[1, 2], [3, 4]]}).tolist())
        assert "tf_where" not in sys.modules
    """
    output = processes.run_code(code, tw.build_info()["library"], package=None)
    assert output.splitlines() == ["[[1, 0], [3, 0]]", "[[1, 2], [0, 0]]"]


def test_import_and_tracing_leave_tensorflows_settings_open():
    code = """
        import tensorflow as tf, tf_where as tw
        tw.build_info()
        with tf.Graph().as_default():
            tw.where_v2([True], 1, 0)
        tf.config.threading.set_intra_op_parallelism_threads(3)
        print(tw.where_v2([True], 1, 0).numpy())
    """
    assert processes.run_code(code).strip() == "[1]"


def test_without_tensorflow_the_import_says_what_to_install():
    code = """
        import sys
        sys.modules["tensorflow"] = None
        try:
            import tf_where
        except ImportError as error:
            print(error)
    """
    assert "pip install 'tensorflow-cpu" in processes.run_code(code, is_fresh=True)


def test_a_forked_process_takes_the_settings_that_tests_give_it():
    code = """
        import os, sys, tensorflow as tf
        from tensorflow.python.eager import context
        assert "tf_where" not in sys.modules
        context.enable_run_metadata()
        tf.function(lambda x: tf.sin(x * 2 + 1) * x - 3, autograph=False)(tf.ones(3))
        print("_XlaRun" in str(context.export_run_metadata()), len(os.listdir("/proc/self/task")))
    """
    flags = "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit"
    assert processes.run_code(code, TF_XLA_FLAGS=flags).split()[0] == "True"
    few, many = (processes.run_code(code, TF_NUM_INTRAOP_THREADS=n).split() for n in ("1", "21"))
    assert (few[0], int(many[1]) - int(few[1]) >= 20) == ("False", True)
