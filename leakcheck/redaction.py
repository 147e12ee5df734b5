"""Taking the secrets out of URLs before they are shown or stored."""

import re

_HIDDEN = r"\1****"
_WEB = r"(?i:https?|ftp)://"
# A name may be an e-mail address, and a password may hold an @ too. The host follows the last one.
_NAME = r"(?!\[)[^/\s:]*"
_LOGINS = (
    # GitHub takes a token as the name, beside a password that is empty or a placeholder.
    r"(://)[^/\s:@]+:(?:x-oauth-basic)?(?=@[^/\s@]*(?:[/\s]|$))",
    rf"(://{_NAME}:)[^/\s]*(?=@)",
    # A slash or a space that should have been escaped. Digits before one are a port.
    rf"({_WEB}{_NAME}:)(?!\d+[/\s]|\*+@)(?:[^\s@]*|[^/\n@]*)(?=@\S)",
    # A name without a password is a token, except in ssh://git@.
    rf"({_WEB})[^/\s:]+(?=@[^/\s@]*(?:[/\s]|$))",
)
_PARAMETER = r"(?i)([?&][\w.-]*(?:token|secret|password|credential|signature|sig|key)=)[^\s&#'\"`]*"


def redact(text: str) -> str:
    return re.sub(_PARAMETER, _HIDDEN, redact_logins(text))


def redact_logins(text: str) -> str:
    """What is left still tells one file from another, which `?key=` may be part of."""
    for login in _LOGINS:
        text = re.sub(login, _HIDDEN, text)
    return text
