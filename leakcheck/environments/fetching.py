"""Asking an index for a page, with the login, the trust and the patience that uv would have."""

import ssl
import time
import warnings
from urllib.parse import SplitResult, unquote, urlsplit

import requests
from urllib3.exceptions import InsecureRequestWarning

from leakcheck.environments.indexes import Indexes, host_and_port

_SILENCE_SECONDS = 30  # uv's own limit
_FIRST_PAUSE_SECONDS = 0.25  # it doubles; Retry-After is not obeyed, since it can ask for hours
_PASSING_FAULTS = {408, 429, *range(500, 600)}  # proxies have statuses of their own, such as 520
_LOST = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError)
_NEEDS_LOGIN = {401, 407}


class _Session(requests.Session):
    def rebuild_auth(
        self, prepared_request: requests.PreparedRequest, response: requests.Response
    ) -> None:
        """After any redirect, requests would put $NETRC's login in place of ours."""
        if self.should_strip_auth(response.url, prepared_request.url or ""):
            super().rebuild_auth(prepared_request, response)


def get(url: str, indexes: Indexes, accept: str) -> requests.Response:
    for attempt in range(indexes.retries):
        try:
            answer = _get_once(url, indexes, accept)
            if answer.status_code not in _PASSING_FAULTS:
                return answer
        except _LOST as error:
            if is_closed(error):
                raise
        time.sleep(_FIRST_PAUSE_SECONDS * 2**attempt)
    return _get_once(url, indexes, accept)


def is_closed(error: Exception) -> bool:
    status = getattr(getattr(error, "response", None), "status_code", None)
    return status in _NEEDS_LOGIN or isinstance(error, requests.exceptions.SSLError)


def _get_once(url: str, indexes: Indexes, accept: str) -> requests.Response:
    parts = urlsplit(url)
    public = parts._replace(netloc=host_and_port(parts))
    is_trusted = {public.hostname, public.netloc, "*"} & set(indexes.trusted_hosts)
    certificates = indexes.certificates or ssl.get_default_verify_paths().cafile
    with _Session() as session, warnings.catch_warnings():
        warnings.simplefilter("ignore", InsecureRequestWarning)  # the user has named the host
        if not (is_trusted or indexes.certificates):
            adapter = requests.adapters.HTTPAdapter()
            adapter.init_poolmanager(1, 1, ssl_context=ssl.create_default_context())  # SSL_CERT_DIR
            session.mount("https://", adapter)
        return session.get(
            public.geturl(),
            auth=_login(parts),
            headers={"Accept": accept},
            timeout=_SILENCE_SECONDS,
            verify=False if is_trusted else certificates or True,
        )


def _login(parts: SplitResult) -> requests.auth.HTTPBasicAuth | None:
    """With none, requests takes $NETRC's. That file may also have the password of a lone name."""
    name, password = (unquote(word or "") for word in (parts.username, parts.password))
    saved = requests.utils.get_netrc_auth(parts.geturl())
    if not (name or password) or (saved and saved[0] == name and not password):
        return None
    return requests.auth.HTTPBasicAuth(name.encode(), password.encode())
