"""Which addresses a request lets its searches show and its fetches reach."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from urllib.parse import unquote

from pydantic import AnyHttpUrl, ValidationError

from strictcall.errors import RequestError

_URL = re.compile(r"https?://[^\s<>\"'`\]]+", re.I)
_SCHEME = re.compile(r"^https?://", re.I)
# Parsers disagree on the host of such an address, so the MCP server's might reach another.
_AMBIGUOUS = re.compile(r"[\\\s]|^[^/]*//[^/?#]*@")


def urls_in(text: str) -> list[str]:
    found = (url.rstrip(".,;:!?*") for url in _URL.findall(text))
    return [url if "(" in url else url.partition(")")[0] for url in found]


def is_mentioned(url: str, texts: Iterable[str]) -> bool:
    """Whole, but with or without its scheme and a last slash, as people write addresses."""
    bare = re.escape(_SCHEME.sub("", url).removesuffix("/"))
    pattern = re.compile(rf"(?:(?<=://)|(?<![\w./@-])){bare}/?(?![\w/%=&@-]|[.:?]\w)")
    return any(map(pattern.search, texts))


def web_address(url: str) -> AnyHttpUrl | None:
    """In its normal form. None for any other scheme, such as `file`."""
    try:
        return AnyHttpUrl(url) if _SCHEME.match(url) and not _AMBIGUOUS.search(url) else None
    except ValidationError:
        return None


class DomainFilter:
    """A domain covers its subdomains, and a path after it covers what is below that path."""

    def __init__(self, allowed: Sequence[str], blocked: Sequence[str]) -> None:
        self._allowed, self._blocked = list(map(_rule, allowed)), list(map(_rule, blocked))
        self.is_on = bool(allowed or blocked)

    def passes(self, url: str) -> bool:
        if not (address := web_address(url)):
            return False
        is_allowed = not self._allowed or any(_covers(one, address) for one in self._allowed)
        return is_allowed and not any(_covers(one, address) for one in self._blocked)


def _rule(domain: str) -> AnyHttpUrl:
    rule = web_address("https://" + _SCHEME.sub("", domain.strip()).lstrip("."))
    if rule is None or rule.query or "," in str(rule.host):
        reason = "is not a domain, such as 'example.com' or 'example.com/docs'"
        raise RequestError(f"{domain[:200]!r} in a hosted tool's filter {reason}", "tools")
    return rule


def _covers(rule: AnyHttpUrl, address: AnyHttpUrl) -> bool:
    domain, host = (str(one.host).rstrip(".") for one in (rule, address))
    folder, path = (
        re.sub("/+", "/", unquote(one.path or "")).rstrip("/") for one in (rule, address)
    )
    return (
        (fnmatchcase(host, domain) or fnmatchcase(host, f"*.{domain}") or host == domain)
        and rule.port in (443, address.port)
        and fnmatchcase(f"{path}/", f"{folder}/*")
    )
