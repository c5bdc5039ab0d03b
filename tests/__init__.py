"""Process settings for the test suite. Python imports this module before conftest.py, and so before NumPy."""

import gc
import os

# With an xdist worker on every core, the numerical libraries' thread pools only compete with each other.
if int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)) >= (os.process_cpu_count() or 1):
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(variable, "1")

# Graph tracing allocates millions of long-lived objects, which the default threshold rescans often.
gc.set_threshold(200_000)
