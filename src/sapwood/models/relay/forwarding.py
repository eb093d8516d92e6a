"""Send a request on to the provider."""

import httpx2

from sapwood.models.relay.messages import (
    SILENT_SECONDS,
    UNANSWERED,
    UNREACHED,
    HttpReply,
    _passed_on,
)


def new_client() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(timeout=httpx2.Timeout(SILENT_SECONDS, connect=30))


async def post(client: httpx2.AsyncClient, url: str, headers: dict[str, str], body: bytes) -> HttpReply:
    try:
        response = await client.post(url, content=body, headers=headers)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        arrived = isinstance(error, httpx2.ReadError | httpx2.ReadTimeout | httpx2.RemoteProtocolError)
        return HttpReply(UNANSWERED if arrived else UNREACHED, f"no answer from {url}: {error!r}".encode())
    return HttpReply(response.status_code, response.content, _passed_on(response.headers))
