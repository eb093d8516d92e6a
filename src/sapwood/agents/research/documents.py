"""The text of a file or a page."""

import io
import logging
from html.parser import HTMLParser

from sapwood.agents.research.passages import SourceError

MAX_BYTES = 50_000_000
BLOCKS = frozenset({"p", "div", "br", "li", "tr", "td", "th", "pre", "h1", "h2", "h3", "h4", "title"})


def text_of(data: bytes, *, html: bool = False, encoding: str = "utf-8-sig") -> str:
    if data.startswith(b"%PDF-"):
        return _from_pdf(data)
    try:
        text = data.decode(encoding)
    except (UnicodeError, LookupError):
        raise SourceError("it is neither UTF-8 text nor a PDF") from None
    if "\0" in text:
        raise SourceError("it is neither UTF-8 text nor a PDF")
    return _Page(text).text if html else text.replace("\r\n", "\n").replace("\r", "\n")


def _from_pdf(data: bytes) -> str:
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    try:
        text = "\n\n".join(page.extract_text() for page in PdfReader(io.BytesIO(data)).pages)
    except Exception as error:  # pypdf raises every kind for a damaged file.
        raise SourceError(f"the PDF can't be read: {error}") from None
    if not text.strip():
        raise SourceError("the PDF has no text, so it may be a scan")
    return text.encode(errors="replace").decode()


class _Page(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self._parts: list[str] = []
        self.feed(html)
        self.close()
        self.text = "\n".join(filter(None, map(str.strip, "".join(self._parts).split("\n"))))

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._parts.append("\n" if tag in BLOCKS else "")

    def handle_data(self, data: str) -> None:
        # The parser is in this mode inside a script or a style sheet.
        if self.cdata_elem not in ("script", "style"):
            self._parts.append(data)
