"""What a project's tests expect of the plugins that run in pytest's own process alone.

PYTEST_DONT_REWRITE
"""

from typing import Any

import pytest

from leakcheck.worker.messages import Request

# These act on the whole run, so they belong to the host alone.
NAMES = (
    *("leakcheck", "leakcheck.plugin", "faulthandler", "timeout", "pytest_timeout", "pytest_cov"),
    *("rerunfailures", "pytest_rerunfailures", "memray", "pytest_memray", "xdist.looponfail"),
)
# The host has checked that the required plugins are there.
ARGS = [*(arg for name in NAMES for arg in ("-p", "no:" + name)), "-o", "required_plugins="]


@pytest.fixture
def no_cover() -> None:
    """pytest-cov's. A worker is never measured."""


@pytest.fixture
def cov() -> None:
    """pytest-cov's, as it is without --cov."""


def lend_options(config: Any, request: Request) -> None:
    """Let a conftest read the host's options and ini keys that no plugin here has declared."""
    for name, value in request["host_options"].items():
        vars(config.option).setdefault(name, value)
    for name, value in request["host_ini"].items():
        if name not in config._parser._inidict:
            config._inicache[name] = value
    getoption, flags = config.getoption, request["host_flags"]
    config.getoption = lambda name, *args, **kwargs: getoption(
        flags.get(name, name), *args, **kwargs
    )
    # A conftest may also implement those plugins' hooks.
    config.pluginmanager.check_pending = lambda: None
