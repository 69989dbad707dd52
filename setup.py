"""Builds the op library with Bazel. The package's metadata is in pyproject.toml."""

import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

sys.path.insert(0, str(Path(__file__).resolve().parent))

from tools import build_library

# What the build takes if the user has no working TensorFlow. It is a range, so that pip picks the
# same series here as for the user. `tensorflow-cpu` is smaller, but exists only for x86-64.
_TENSORFLOW = [
    'tensorflow-cpu>=2.20,<2.23; platform_machine == "x86_64"',
    'tensorflow>=2.20,<2.23; platform_machine != "x86_64"',
    *build_library.requirements(),
]


class BuildWithLibrary(build_py):
    """Puts the library beside the Python files."""

    def run(self) -> None:
        super().run()
        root = Path("python" if self.editable_mode else self.build_lib)
        build_library.build(root.resolve() / "tf_where")


class PlatformDistribution(Distribution):
    """Says that the package holds machine code."""

    def has_ext_modules(self) -> bool:
        return True


class AnyPythonWheel(bdist_wheel):
    """The library is tied to a platform and a TensorFlow, but not to a Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=PlatformDistribution,
    cmdclass={"build_py": BuildWithLibrary, "bdist_wheel": AnyPythonWheel},
    setup_requires=[] if build_library.user_has_tensorflow() else _TENSORFLOW,
)
