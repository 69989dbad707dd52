"""Op definitions are stored in users' models, so they may change only in compatible ways."""

import pytest
import tensorflow as tf

from tests import op_defs


def test_no_stored_definition_is_broken():
    assert not list(op_defs.breaks(op_defs.stored(), op_defs.current()))


def test_the_snapshot_is_up_to_date():
    assert op_defs.stored() == op_defs.current(), "Run `python -m tests.op_defs`."


def add_attr_with_default(op):
    op.attr.add(name="extra", type="int").default_value.i = 1


@pytest.mark.parametrize(
    ("change", "is_break"),
    [
        (lambda op: op.input_arg.pop(), True),
        (lambda op: setattr(op.output_arg[0], "name", "renamed"), True),
        (lambda op: op.attr.pop(), True),
        (lambda op: op.attr.add(name="extra", type="int"), True),
        (lambda op: setattr(op.attr[1].default_value, "b", False), True),
        (lambda op: op.attr[0].allowed_values.list.type.pop(), True),
        (lambda op: op.attr[0].allowed_values.list.type.append(tf.int8.as_datatype_enum), False),
        (add_attr_with_default, False),
    ],
)
def test_the_check_tells_breaks_from_compatible_changes(change, is_break):
    changed = op_defs.stored()
    change(changed["TfWhere>SelectV2Grad"])
    assert bool(list(op_defs.breaks(op_defs.stored(), changed))) == is_break
