"""Fetch an address, but never a private one that the user did not name."""

import asyncio
import ipaddress
import socket
from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import version

import httpx2

from sapwood.agents.research.documents import MAX_BYTES, text_of
from sapwood.agents.research.passages import Passage, SourceError, split

REDIRECTS = 5
SECONDS = 120
# A gateway turns these into the IPv4 address in their last 32 bits.
TRANSLATED = [ipaddress.ip_network(prefix) for prefix in ("::/96", "::ffff:0:0/96", "64:ff9b::/96")]


@dataclass(frozen=True)
class Page:
    response: httpx2.Response
    body: bytes

    async def passages(self, of: Passage) -> list[Passage]:
        if not self.response.is_success:
            raise SourceError(f"{of.source} answered HTTP {self.response.status_code}")
        html = "html" in self.response.headers.get("content-type", "")
        encoding = self.response.charset_encoding or "utf-8-sig"
        text = await asyncio.to_thread(text_of, self.body, html=html, encoding=encoding)
        return [Passage(of.source, part, of.title) for part in split(text)]


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if any(ip in prefix for prefix in TRANSLATED):
        ip = ipaddress.IPv4Address(ip.packed[-4:])
    return ip.is_global and not ip.is_multicast


async def fetch(address: str, named: Collection[str] = ()) -> Page:
    """`named` are the user's own addresses, whose servers may be private."""
    agent = {"user-agent": f"sapwood/{version('sapwood')}", "connection": "close"}
    try:
        async with asyncio.timeout(SECONDS), httpx2.AsyncClient(headers=agent, timeout=SECONDS) as client:
            url, trusted = httpx2.URL(address), {_server(httpx2.URL(each)) for each in named}
            for _ in range(REDIRECTS + 1):
                page = await _get(client, url, url if _server(url) in trusted else await _pinned(url))
                if not page.response.has_redirect_location:
                    return page
                url = url.join(page.response.headers["location"])
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
        raise SourceError(f"{address} can't be fetched: {str(error) or 'it took too long'}") from None
    raise SourceError(f"{address} redirects too often")


def _server(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


async def _pinned(url: httpx2.URL) -> httpx2.URL:
    """The request goes to the very address that was checked, since a second look-up could give another."""
    if url.scheme not in ("http", "https"):
        raise SourceError(f"{url} is not a web address")
    found = await asyncio.get_running_loop().getaddrinfo(url.host, None, type=socket.SOCK_STREAM)
    addresses = [str(each[4][0]) for each in found]
    if not all(map(is_public, addresses)):
        raise SourceError(f"{url} is a private address, which is not among the named sources")
    return url.copy_with(host=addresses[0])


async def _get(client: httpx2.AsyncClient, url: httpx2.URL, target: httpx2.URL) -> Page:
    host, body = url.raw_host.decode(), bytearray()
    headers = {"host": url.netloc.decode()}
    async with client.stream("GET", target, headers=headers, extensions={"sni_hostname": host}) as response:
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MAX_BYTES:
                raise SourceError(f"{url} is over {MAX_BYTES // 10**6} MB")
    return Page(response, bytes(body))
