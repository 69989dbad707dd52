"""What the compiler made of the kernels in the op library."""

import re
import subprocess

import pytest

import tf_where as tw


@pytest.fixture(scope="module")
def dump(toolkit):
    def run(*flags):
        command = [toolkit / "bin/cuobjdump", *flags, tw.build_info()["library"]]
        return subprocess.check_output(command, text=True, env={"PATH": str(toolkit / "bin")})

    return run


def demangle(names):
    return subprocess.check_output(["c++filt"], input="\n".join(names), text=True).splitlines()


def test_it_has_code_for_turing_to_hopper_and_ptx(dump):
    assert set(re.findall(r"sm_(\d+)", dump("--list-elf"))) == {"75", "80", "86", "89", "90"}
    assert set(re.findall(r"sm_(\d+)", dump("--list-ptx"))) == {"90"}


def test_no_kernel_spills_or_keeps_arrays_in_local_memory(dump):
    usage = re.findall(r"Function (\S+):\s+REG:\d+ STACK:(\d+) .*LOCAL:(\d+)", dump("-res-usage"))
    assert len(usage) > 100
    spilling = demangle(name for name, stack, local in usage if int(stack) or int(local))
    assert not [name for name in spilling if "tf_where" in name]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_the_main_paths_move_128_bits_and_use_no_atomics_and_no_division(dump, architecture):
    _, *parts = re.split(r"Function : (\S+)", dump("-sass", "-arch", architecture))
    kernels = dict(zip(demangle(parts[::2]), parts[1::2], strict=True))
    main = {
        name: code
        for name, code in kernels.items()
        if re.search(r"SelectKernel<|SumKernel<[^,]+, [248],", name)
    }
    assert len(main) == 4 * 2 * 4 + 4 * 2  # Widths, index types and paths; types and index types.
    for name, code in main.items():
        assert re.search(r"LDG\S*\.128", code), name
        assert re.search(r"STG\S*\.128", code), name
        # The GPU divides integers by way of a reciprocal.
        assert not re.search(r"\b(ATOM|RED\.|REDG|MUFU\.RCP)", code), name
