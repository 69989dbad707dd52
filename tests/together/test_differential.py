"""No chain of public functions differs between modes, or ends the process."""

import pytest

from tests import processes

pytestmark = pytest.mark.cpu  # Beside a GPU, most chains are refused.

CHAINS = 20
FLAGS = {"plain": "", "auto-clustering": "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit"}


@pytest.mark.parametrize("flags", FLAGS.values(), ids=FLAGS)
@pytest.mark.parametrize("first_seed", [0, CHAINS])
def test_random_chains_agree_with_eager_execution(flags, first_seed):
    output = processes.run(
        "-m", "tests.together.differential", first_seed, CHAINS, TF_XLA_FLAGS=flags
    )
    assert output == f"{CHAINS} chains ran\n"
