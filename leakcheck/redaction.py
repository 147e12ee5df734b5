"""Taking the secrets out of URLs before they are shown or stored."""

import re

_HIDDEN = r"\1****"
_WEB = r"(?i:https?|ftp)://"
# It may hold an @, or a slash that should have been escaped. Digits alone are a port.
_PASSWORD = r"(?:[^/\s]*|(?!\d+/)[^\s@]*)(?=@)"
# Where a text can be read in two ways, what either would hide is hidden.
_LOGINS = (
    # GitHub takes a token as the name, beside a password that is empty or a placeholder.
    r"(://)[^/\s:@]+:(?:x-oauth-basic)?(?:@[^/\s]*)?(?=@)",
    rf"(://[^/\s:@]*:){_PASSWORD}",
    # A name without a password is a token, except in ssh://git@.
    rf"({_WEB})[^/\s:@]+(?=@)",
    # The name is an e-mail address.
    rf"({_WEB}[^/\s:]*@[^/\s:@]*:){_PASSWORD}",
    # The password has a space.
    r"(://[^/\s:@]*:)(?!\d+\s)[^/\s@]+ [^/\n@]*(?=@\S)",
)
_PARAMETER = r"(?i)([?&][\w.-]*(?:token|secret|password|credential|signature|sig|key)=)[^\s&#'\"`]*"


def redact(text: str) -> str:
    return re.sub(_PARAMETER, _HIDDEN, redact_logins(text))


def redact_logins(text: str) -> str:
    """What is left still tells one file from another, which `?key=` may be part of."""
    for login in _LOGINS:
        text = re.sub(login, _HIDDEN, text)
    return text
