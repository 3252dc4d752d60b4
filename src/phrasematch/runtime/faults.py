"""Tells the machine's faults from one another, and gives each its remedy."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from phrasematch.errors import TrainingFailedError

FREE_MEMORY = "Free some memory, or use --device cpu."
# CUDA has an error class for it; MPS, the CPU and ONNX Runtime only have their wording.
MEMORY_WORDINGS = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(words in str(error) for words in MEMORY_WORDINGS)


@contextmanager
def memory_advice(remedy: str = FREE_MEMORY) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise TrainingFailedError("out of memory", f"out of memory. {remedy}") from None
        raise


def explained(error: OSError) -> str:
    def among(numbers: tuple[int, ...]) -> bool:
        # safetensors and shutil.copytree pass on the system's words, and not its number.
        return error.errno in numbers or any(os.strerror(n) in str(error) for n in numbers)

    where = f" ({error.filename})" if error.filename else ""
    if among(DISK_FULL):
        return (
            f"the disk is full{where}. Finished work is kept: free some space, and run the same "
            "command again."
        )
    if among(READ_ONLY):
        held = ", close any program that has the file open" * (os.name == "nt")
        return f"{error}. Work in a folder that you may write to{held}, or correct the permissions."
    return f"{error}. Check the path, its permissions and the disk."
