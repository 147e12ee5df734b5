"""What a project's tests expect of the plugins that run in pytest's own process alone.

PYTEST_DONT_REWRITE
"""

from typing import Any, Dict

import pytest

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


def lend_options(config: Any, values: Dict[str, Any], flags: Dict[str, str]) -> None:
    """Let a conftest read the host's `values` of options that no plugin here has declared."""
    for name, value in values.items():
        vars(config.option).setdefault(name, value)
    getoption = config.getoption
    config.getoption = lambda name, *args, **kwargs: getoption(
        flags.get(name, name), *args, **kwargs
    )
    # A conftest may also implement those plugins' hooks.
    config.pluginmanager.check_pending = lambda: None
