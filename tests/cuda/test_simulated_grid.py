"""The kernels' own per-thread code, run on the host."""

from tests import processes


def test_the_gpu_script_checks_and_benchmarks_without_tensorflow(toolkit):
    code = """
        import runpy, sys
        sys.modules["tensorflow"] = sys.modules["torch"] = sys.modules["jax"] = None
        runpy.run_module("gpu_check", run_name="__main__")
    """
    arguments = "check", "bench", "--simulate", "--seeds=150", "--scale=1"
    output = processes.run_code(code, *arguments, is_fresh=True, CUDA_HOME=str(toolkit))
    assert "cases match NumPy on the simulated grid" in output
    assert "| mask token |" in output
