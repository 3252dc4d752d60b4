"""Tells the machine's faults from one another, and gives each its remedy."""

import errno
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from phrasematch.errors import PhraseMatchError, TrainingFailedError

FREE_MEMORY = "Free some memory, or use --device cpu."
# CUDA has an error class for it; MPS, the CPU and ONNX Runtime only have their wording.
MEMORY_WORDINGS = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)
WRITE_FAULTS = (*DISK_FULL, errno.EFBIG, errno.EIO, *READ_ONLY)
# Windows has its own numbers, and Python translates only a few of them.
WINDOWS_FAULTS = {
    5: errno.EACCES,  # ERROR_ACCESS_DENIED
    19: errno.EROFS,  # ERROR_WRITE_PROTECT
    32: errno.EACCES,  # ERROR_SHARING_VIOLATION
    39: errno.ENOSPC,  # ERROR_HANDLE_DISK_FULL
    112: errno.ENOSPC,  # ERROR_DISK_FULL
    223: errno.EFBIG,  # ERROR_FILE_TOO_LARGE
    1295: errno.EDQUOT,  # ERROR_DISK_QUOTA_EXCEEDED
}
# safetensors and tokenizers pass on Rust's text for an error, and shutil.copytree Python's. The
# words are in the user's language, so only the number is read.
_NUMBER_IN_TEXT = re.compile(r"(\(os error|Os \{ code:|\[WinError|\[Errno) (\d+)")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(words in str(error) for words in MEMORY_WORDINGS)


@contextmanager
def memory_advice(remedy: str = FREE_MEMORY) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise TrainingFailedError("out of memory", "out of memory.", remedy) from None
        raise


def write_fault(error: Exception, platform: str = sys.platform) -> int | None:
    """Its `errno`, if the error is one that a write can meet."""
    if isinstance(error, PhraseMatchError):
        return None
    if isinstance(error, OSError) and error.errno:
        number = WINDOWS_FAULTS.get(getattr(error, "winerror", 0), error.errno)
    elif found := _NUMBER_IN_TEXT.search(str(error)):
        number = int(found[2])
        if platform == "win32" and found[1] != "[Errno":
            number = WINDOWS_FAULTS.get(number, 0)
    else:
        return None
    return number if number in WRITE_FAULTS else None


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
