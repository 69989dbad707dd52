"""Beside a GPU, a compiled function is refused unless XLA is right on its run-time lengths there.

The mock device cannot compile, so these only trace for it.
"""

import pytest

from tests import processes
from tests.cuda.test_mock_device import PACKAGE

SET_UP = """
    import sys, pytest, tensorflow as tf, tf_where as tw
    from tests.cuda.run_time_lengths import *
    columns = REFUSED["columns"]
    refused = lambda: pytest.raises(ValueError, match="On a GPU.*Pass size=")
    with tf.device("CPU:0"):
        inputs = tf.constant([[1.0, 0, 3], [4, 5, 6]]), tf.constant([True, False])
    picked = [[1, 3], [4, 6]]
"""


def run(code, *arguments, capability="9.0"):
    code = f'{SET_UP}\n    assert tf.config.list_logical_devices("GPU")\n{code}'
    return processes.run_code(code, *arguments, package=PACKAGE, MOCK_GPU_CAPABILITY=capability)


def test_elementwise_ops_sums_sized_forms_and_lazy_branches_are_accepted_with_gradients():
    code = """
    print({case: why for case, why in objections(ACCEPTED, with_gradient).items() if why})
    """
    assert run(code) == "{}\n"


def test_anything_else_is_refused():
    code = """
    print([case for case, why in objections(REFUSED, lambda f: f).items() if why is None])
    """
    assert run(code) == "[]\n"


def test_the_error_names_the_op_and_a_plain_graph_is_not_refused():
    code = """
    print("reaches StridedSlice." in objection(compiled(REFUSED["last"]), *specs()))
    print(objection(tf.function(columns, autograph=False), *specs()))
    """
    assert run(code) == "True\nNone\n"


def test_after_tensorflows_own_mask_only_the_packages_functions_are_judged():
    code = """
    def after_stock(consume):
        case = with_gradient(lambda x, keep: consume(tf.boolean_mask(x, keep)))
        return objection(compiled(case), *specs()) is None

    print(after_stock(tf.cumsum), after_stock(lambda v: tw.where_v2(v > 0, v, 0)[-1]))
    print(after_stock(lambda v: attend(tf.reduce_max(v, 0, keepdims=True))))
    print(after_stock(attend), after_stock(lambda v: tw.argwhere(v, size=2)))
    """
    assert run(code).split() == ["True"] * 3 + ["False"] * 2


@pytest.mark.parametrize("capability", ["7.0", "9.0"], ids=["no kernels", "kernels"])
def test_only_a_scope_around_the_call_chooses_the_cpu(capability):
    code = """
    def on_the_cpu(function):
        def run(x, keep):
            with tf.device("CPU:0"):
                return function(x, keep)

        return run

    assert objection(compiled(on_the_cpu(columns)), *specs())
    assert objection(compiled(on_the_cpu(compiled(columns))), *specs())
    function = compiled(columns)
    assert on_the_cpu(function)(*inputs).numpy().tolist() == picked
    outer = tf.function(on_the_cpu(compiled(columns)), autograph=False)
    assert objection(outer, *specs()) is None
    with tf.device("CPU:0"):
        rows = tf.data.Dataset.from_tensors(inputs)
    print(next(iter(rows.map(compiled(columns)))).numpy().tolist() == picked)
    """
    assert run(code, capability=capability) == "True\n"


def test_a_trace_for_the_cpu_is_refused_when_it_is_called_elsewhere():
    code = """
    function = compiled(columns)
    with tf.device("CPU:0"):
        concrete = function.get_concrete_function(*inputs)
        outer = tf.function(lambda *args: function(*args), autograph=False)
        print(outer(*inputs).numpy().tolist() == picked)
    for each in function, concrete, outer, compiled(concrete):
        with refused():
            each(*inputs)
        with refused(), tf.device("GPU:0"):
            each(*inputs)
    with refused(), tf.GradientTape() as tape:
        tape.watch(inputs[0])
        concrete(*inputs)
    """
    assert run(code) == "True\n"


def test_a_plain_trace_is_checked_when_it_is_compiled():
    code = """
    for block in contextlib.nullcontext, tw.portable:
        for case in columns, ACCEPTED["sum"], ACCEPTED["padded unmask"]:
            with block():
                concrete = tf.function(case, autograph=False).get_concrete_function(*specs())
            print(objection(compiled(concrete), *specs()) is None)
    """
    assert run(code).split() == ["False", "True", "True"] * 2


def test_a_model_from_a_machine_with_no_gpu_loads_and_its_calls_are_checked(tmp_path):
    save = """
    module, signature = tf.Module(), specs(2)
    inner = compiled(columns)
    module.columns = tf.function(columns, signature, autograph=False, jit_compile=True)
    module.outer = tf.function(lambda x, keep: inner(x, keep), signature, autograph=False)
    both = lambda x, keep: [ACCEPTED[name](x, keep) for name in ("select", "ones_like")]
    module.trusted = tf.function(with_gradient(both), signature, autograph=False, jit_compile=True)
    with tw.portable():
        tf.saved_model.save(module, sys.argv[1], signatures=module.outer)
    """
    processes.run_code(SET_UP + save, tmp_path, CUDA_VISIBLE_DEVICES="")
    code = """
    model = tf.saved_model.load(sys.argv[1])
    serve = lambda x, keep: model.signatures["serving_default"](x=x, keep=keep)["output_0"]
    assert objection(compiled(model.trusted), *specs(2)) is None
    for function in model.columns, model.outer, serve:
        with refused():
            function(*inputs)
        with tf.device("CPU:0"):
            print(function(*inputs).numpy().tolist() == picked)
    """
    assert run(code, tmp_path).split() == ["True"] * 3
