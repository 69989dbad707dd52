"""The public names, their parameters, and the changes that would break a program."""

import inspect

import tf_where as tw

_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def _describe(value):
    """Each parameter's name, kind and default. A named tuple's are its fields."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(value).parameters.values()
    ]


def current():
    described = {name: _describe(getattr(tw, name)) for name in tw.__all__}
    described |= {f"keras.{name}": _describe(getattr(tw.keras, name)) for name in tw.keras.__all__}
    return described | {"build_info()": [[key, "KEY", ""] for key in tw.build_info()]}


def breaks(old_names, new_names):
    for name, old in old_names.items():
        if (new := new_names.get(name)) is None:
            yield f"{name} is gone"
            continue
        for position, parameter in enumerate(old):
            candidates = new[position : position + 1] if parameter[1] in _POSITIONAL else new
            if parameter not in candidates:
                yield f"{name} changed {parameter[0]}"
        is_tuple = name[0].isupper()  # One more field would break unpacking.
        for parameter in new:
            if parameter not in old and (is_tuple or parameter[2] is None):
                yield f"{name} gained {parameter[0]}"
