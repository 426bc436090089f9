import platform
import subprocess
import sys

import pytest

# As XLA does: in a thread, and past the 64 MB that a thread's own arena can hold.
_FAULTS_OF_A_SECOND_BLOCK = """
import resource, threading
from fopro_jax.cpu import reuse_freed_memory

def fill_twice():
    bytearray(b"x") * 2**27
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(b"x") * 2**27
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

reuse_freed_memory()
threading.Thread(target=fill_twice).start()
"""


@pytest.mark.skipif(platform.libc_ver() < ("glibc", "2.35"), reason="needs glibc 2.35 or later")
def test_a_freed_block_is_used_again_without_page_faults():
    command = [sys.executable, "-c", _FAULTS_OF_A_SECOND_BLOCK]
    assert int(subprocess.check_output(command)) < 32
