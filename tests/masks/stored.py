"""This family's part of the model that is stored for each release."""

import tf_where as tw


def results(x):
    packed = tw.boolean_mask(x, x, size=3)
    return {
        "argwhere": tw.argwhere(x),
        "nonzero": tw.nonzero(x, size=3, batch_dims=1).values[0],
        "boolean_mask": packed.values,
        "boolean_unmask": tw.boolean_unmask(packed, x, fill_value=9),
        "boolean_update": tw.boolean_update(x, x, -tw.boolean_mask(x, x)),
    }
