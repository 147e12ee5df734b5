"""Taking the secrets out of URLs before they are shown or stored."""

import re

_HIDDEN = "****"
_SECRETS = (
    # A password may hold an @, or a slash that should have been escaped. Digits alone are a port.
    r"(://[^/\s:@]*:)(?:[^/\s]*|(?!\d+/)[^\s@]*)(?=@)",
    # A name without a password is a token, except in ssh://git@.
    r"((?:https?|ftp)://)[^/\s:@]+(?=@)",
    r"(?i)([?&][\w.-]*(?:token|secret|password|credential|signature|sig|key)=)[^\s&#'\"`]*",
)
# GitHub takes a token as the name, beside a password that is empty or a placeholder.
_TOKEN_AS_NAME = r"(://)[^/\s:@]+:(?:x-oauth-basic)?(?=@)"


def redact(text: str) -> str:
    for secret in (_TOKEN_AS_NAME, *_SECRETS):
        text = re.sub(secret, rf"\1{_HIDDEN}", text)
    return text
