"""Tells the machine's faults from one another, and gives each its remedy."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from phrasematch.errors import PhraseMatchError, TrainingFailedError

FREE_MEMORY = "Free some memory, or use --device cpu."
# CUDA has an error class for it; MPS, the CPU and ONNX Runtime only have their wording.
MEMORY_WORDINGS = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)
WRITE_FAULTS = (*DISK_FULL, errno.EFBIG, errno.EIO, *READ_ONLY)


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


def write_fault(error: Exception) -> int | None:
    """The system's number for it, if the error is one that a write can meet."""
    if isinstance(error, PhraseMatchError):
        return None
    if isinstance(error, OSError) and error.errno:
        return error.errno if error.errno in WRITE_FAULTS else None
    # safetensors, tokenizers and shutil.copytree pass on the system's words, and not its number.
    return next((number for number in WRITE_FAULTS if os.strerror(number) in str(error)), None)


def explained(error: OSError) -> str:
    fault = write_fault(error)
    where = f" ({error.filename})" if error.filename else ""
    if fault in DISK_FULL:
        return (
            f"the disk is full{where}. Finished work is kept: free some space, and run the same "
            "command again."
        )
    if fault == errno.EFBIG:
        return (
            f"a file is too large for this disk or this account{where}. Finished work is kept: "
            "raise the limit (`ulimit -f`) or use another disk, and run the same command again."
        )
    if fault in READ_ONLY:
        held = ", close any program that has the file open" if os.name == "nt" else ""
        return f"{error}. Work in a folder that you may write to{held}, or correct the permissions."
    return f"{error}. Check the path, its permissions and the disk."
