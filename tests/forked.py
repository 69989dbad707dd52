"""What a forked process does in place of `python ARGUMENTS`. This file must not import tf_where."""

import os
import runpy
import sys


def main(arguments, environment, folder, path, outputs):
    for stream, name in zip((sys.stdout, sys.stderr), outputs, strict=True):
        os.dup2(os.open(name, os.O_WRONLY), stream.fileno())
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.path[:] = path
    sys.path_importer_cache.clear()
    first, *rest = arguments
    if first == "-c":
        sys.argv = [first, *rest[1:]]
        # AutoGraph and Keras look a function's module up by its name.
        module = sys.modules["__main__"] = type(sys)("__main__")
        exec(rest[0], vars(module))
    elif first == "-m":
        sys.argv = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = list(arguments)
        runpy.run_path(first, run_name="__main__")
