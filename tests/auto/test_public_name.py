import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "first",
    ["pass", "import phrasematch.auto", "from phrasematch.auto.run import parse_seconds"],
)
def test_the_folder_never_hides_the_function(first):
    program = f"""{first}
import inspect, phrasematch
from phrasematch import auto
assert inspect.isfunction(auto) and phrasematch.auto is auto
assert "time_limit" in inspect.signature(auto).parameters
"""
    subprocess.run([sys.executable, "-c", program], check=True)
