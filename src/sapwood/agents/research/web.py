"""Fetch an address, but never a private one that the user did not name."""

import asyncio
import ipaddress
import socket
from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import version

import httpx2

from sapwood.agents.research.documents import MAX_BYTES, MAX_MEGABYTES, text_of
from sapwood.agents.research.passages import Passage, SourceError, split

MAX_REDIRECTS = 5
TIMEOUT_SECONDS = 120
# A gateway turns these into the IPv4 address in their last 32 bits.
TRANSLATED = [ipaddress.ip_network(prefix) for prefix in ("::/96", "::ffff:0:0/96", "64:ff9b::/96")]


@dataclass(frozen=True)
class Page:
    response: httpx2.Response
    body: bytes

    async def passages(self, result: Passage) -> list[Passage]:
        """The page's text, cited as the search result that led to it."""
        if not self.response.is_success:
            raise SourceError(f"{result.source} answered HTTP {self.response.status_code}")
        is_html = "html" in self.response.headers.get("content-type", "")
        encoding = self.response.charset_encoding or "utf-8-sig"
        text = await asyncio.to_thread(text_of, self.body, html=is_html, encoding=encoding)
        return [Passage(result.source, part, result.title) for part in split(text)]


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if any(ip in prefix for prefix in TRANSLATED):
        ip = ipaddress.IPv4Address(ip.packed[-4:])
    return ip.is_global and not ip.is_multicast


async def fetch(address: str, named: Collection[str] = ()) -> Page:
    """`named` are the user's own addresses, whose servers may be private."""
    headers = {"user-agent": f"sapwood/{version('sapwood')}", "connection": "close"}
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            httpx2.AsyncClient(headers=headers, timeout=TIMEOUT_SECONDS) as client,
        ):
            url = httpx2.URL(address)
            trusted = {_server(httpx2.URL(each)) for each in named}
            for _ in range(MAX_REDIRECTS + 1):
                target = url
                if _server(url) not in trusted:
                    target = await _pinned(url)
                page = await _get(client, url, target)
                if not page.response.has_redirect_location:
                    return page
                url = url.join(page.response.headers["location"])
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
        reason = str(error) or "it took too long"
        raise SourceError(f"{address} can't be fetched: {reason}") from None
    raise SourceError(f"{address} redirects too often")


def _server(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


async def _pinned(url: httpx2.URL) -> httpx2.URL:
    """The request goes to the very address that was checked, since a second look-up could give another."""
    if url.scheme not in ("http", "https"):
        raise SourceError(f"{url} is not a web address")
    found = await asyncio.get_running_loop().getaddrinfo(url.host, None, type=socket.SOCK_STREAM)
    addresses = [str(socket_address[0]) for *_, socket_address in found]
    if not all(map(is_public, addresses)):
        raise SourceError(f"{url} is a private address, which is not among the named sources")
    return url.copy_with(host=addresses[0])


async def _get(client: httpx2.AsyncClient, url: httpx2.URL, target: httpx2.URL) -> Page:
    """Ask `target` for the page, under the host name of `url`."""
    host = url.raw_host.decode()
    body = bytearray()
    headers = {"host": url.netloc.decode()}
    async with client.stream("GET", target, headers=headers, extensions={"sni_hostname": host}) as response:
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MAX_BYTES:
                raise SourceError(f"{url} is over {MAX_MEGABYTES} MB")
    return Page(response, bytes(body))
