"""Every use of TensorFlow's private API. An upgrade of TensorFlow starts here.

Each use goes through `lookup`. It is `required`, or belongs to a `Feature` that can be lost.
"""

from tf_where._core._tf_private.batching import (
    Batched,
    BatchedCall,
    CannotBatchError,
    batching_rule,
)
from tf_where._core._tf_private.devices import (
    constant,
    device_types,
    eager_placement,
    is_eager_on_a_lone_cpu,
)
from tf_where._core._tf_private.eager import (
    after_each_eager_op,
    have_tangents,
    identity_of,
    is_recording_gradients,
    needs_gradient,
    op_types_in,
)
from tf_where._core._tf_private.functions import inlined, skip_autograph, with_callers_autograph
from tf_where._core._tf_private.gradients import (
    Backprop,
    around_each_gradient,
    identity_of_either,
    is_watched,
)
from tf_where._core._tf_private.graphs import (
    Feed,
    after_each_trace,
    around_each_graph_op,
    before_each_function_is_defined,
    capture_as,
    copy_op,
    function_graph,
    has_own_gradient,
    new_function_graph,
    number_now,
    number_of,
    reroute,
    run_after,
    set_attr,
    variable_dtype,
    written_resources,
)
from tf_where._core._tf_private.lookup import UnsupportedTensorFlowError
from tf_where._core._tf_private.tracing import (
    enclosing_graphs,
    is_tracing_for_a_tape_outside_xla,
    is_tracing_for_dataset,
    is_tracing_for_vectorized_map,
    is_tracing_for_xla,
    is_variable_creator_active,
    is_xla_above,
    retrace_functions_when,
)
from tf_where._core._tf_private.values import (
    EagerTensor,
    broadcast_ragged,
    map_structure_up_to,
    to_tensor_or_ragged,
)

__all__ = [
    "Backprop",
    "Batched",
    "BatchedCall",
    "CannotBatchError",
    "EagerTensor",
    "Feed",
    "UnsupportedTensorFlowError",
    "after_each_eager_op",
    "after_each_trace",
    "around_each_gradient",
    "around_each_graph_op",
    "batching_rule",
    "before_each_function_is_defined",
    "broadcast_ragged",
    "capture_as",
    "constant",
    "copy_op",
    "device_types",
    "eager_placement",
    "enclosing_graphs",
    "function_graph",
    "has_own_gradient",
    "have_tangents",
    "identity_of",
    "identity_of_either",
    "inlined",
    "is_eager_on_a_lone_cpu",
    "is_recording_gradients",
    "is_tracing_for_a_tape_outside_xla",
    "is_tracing_for_dataset",
    "is_tracing_for_vectorized_map",
    "is_tracing_for_xla",
    "is_variable_creator_active",
    "is_watched",
    "is_xla_above",
    "map_structure_up_to",
    "needs_gradient",
    "new_function_graph",
    "number_now",
    "number_of",
    "op_types_in",
    "reroute",
    "retrace_functions_when",
    "run_after",
    "set_attr",
    "skip_autograph",
    "to_tensor_or_ragged",
    "variable_dtype",
    "with_callers_autograph",
    "written_resources",
]
