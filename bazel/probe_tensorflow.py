"""Prints, as one line of JSON, what the build needs to know of this interpreter's TensorFlow."""

import json

import tensorflow as tf

if __name__ == "__main__":
    facts = {
        "version": tf.__version__,
        "include": tf.sysconfig.get_include(),
        "lib": tf.sysconfig.get_lib(),
        "defines": [flag[2:] for flag in tf.sysconfig.get_compile_flags() if flag.startswith("-D")],
    }
    print(json.dumps(facts))
