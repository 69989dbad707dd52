"""The one way in which this project's C++ is compiled."""

def tf_where_library(name, copts = [], **kwargs):
    """A cc_library with the project's warnings and hidden symbols."""
    native.cc_library(
        name = name,
        copts = ["-Wall", "-fvisibility=hidden", "-fvisibility-inlines-hidden"] + copts,
        linkstatic = True,
        visibility = ["//:__subpackages__"],
        **kwargs
    )
