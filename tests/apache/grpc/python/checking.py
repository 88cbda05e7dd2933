"""What both check programs share. `tests/apache/README.md` has their calling convention."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

PATIENCE_SECONDS = 90
ON_PROXY = os.environ.get("SERVER") == "proxy"


def equal(what: str, expected: object, actual: object) -> None:
    if expected != actual:
        raise AssertionError(f"{what}: expected {expected!r}, got {actual!r}")


def eventually(what: Callable[[], str], condition: Callable[[], bool]) -> None:
    """Waits for a condition. The description is made at the end, so it can say how far things got."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {PATIENCE_SECONDS} s for {what()}")
        time.sleep(0.1)


def run(checks: Mapping[str, Callable[[str, str], None]]) -> bool:
    """Calls each check that the command line names with the endpoint and its topic. Returns whether all passed."""
    endpoint, prefix, *names = sys.argv[1:]

    def passes(name: str) -> bool:
        try:
            checks[name](endpoint, f"{prefix}-{name}")
        except Exception:
            say(f"failed {name}\n{traceback.format_exc()}")
            return False
        say(f"passed {name}")
        return True

    with ThreadPoolExecutor(len(names)) as pool:
        return all(list(pool.map(passes, names)))


def say(line: str) -> None:
    # One write, so that the lines of two threads do not mix.
    print(line + "\n", end="", flush=True)
