import gc
import os

# Compiling costs the tests far more than running. These flags halve their time.
QUICK_TO_COMPILE = (
    "--xla_llvm_disable_expensive_passes=true --xla_cpu_parallel_codegen_split_count=1 "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true"
)
os.environ["XLA_FLAGS"] = f"{QUICK_TO_COMPILE} --xla_backend_optimization_level=0"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before NumPy loads; idle threads spin on the other core

import jax
import pytest
from hypothesis import settings

import flashlib  # noqa: F401  keeps libtpu from asking a metadata server

# The tests' tolerances are a CPU's, and only one process at a time could hold a TPU.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
jax.config.update("jax_platforms", os.environ["JAX_PLATFORMS"])
jax.config.update("jax_num_cpu_devices", 8)  # for shard_map
jax.devices()  # XLA has now read its flags. The notebooks train models, and need faster code.
os.environ["XLA_FLAGS"] = f"{QUICK_TO_COMPILE} --xla_backend_optimization_level=1"

gc.set_threshold(200_000)  # tracing makes millions of objects, and few cycles

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def empty_cache(tmp_path_factory):
    """Tests neither read nor fill the cache of whoever runs them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLASHLIB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def strict_jax():
    """No implicit promotion of rank or dtype, as in JAX's own tests."""
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """JAX's caches grow to millions of objects, which every later collection would visit."""
    yield
    gc.collect()
    gc.freeze()
