"""Every family of keras-hub that has code here."""

import keras

from tf_where.keras import _patches
from tf_where.keras._families import alibi, bart, gemma, gpt, gpt_oss, llama, moe, phi3, smollm3, t5
from tf_where.keras._families.record import Family

# By the name of the task's class.
FAMILIES = {
    each.task: each
    for module in (alibi, bart, gemma, gpt, gpt_oss, llama, moe, phi3, smollm3, t5)
    for each in vars(module).values()
    if isinstance(each, Family)
}
# Some families share one.
KINDS = list({id(kind): kind for each in FAMILIES.values() for kind in each.kinds}.values())


def family_of(task: keras.Layer) -> Family | None:
    """That of a task which generates, if it is known."""
    base = _patches.hub_class(task, *FAMILIES)
    return None if base is None else FAMILIES[base.__name__]
