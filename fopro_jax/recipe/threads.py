"""LAPACK's threads wait by spinning, which on a busy machine takes 50 times as long as one."""

from contextlib import AbstractContextManager

import scipy.linalg  # noqa: F401  The controller finds only the libraries that are loaded.
import threadpoolctl

_CONTROLLER = threadpoolctl.ThreadpoolController()


def one_thread() -> AbstractContextManager[object]:
    return _CONTROLLER.limit(limits=1, user_api="blas")
