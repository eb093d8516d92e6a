"""The text of a file or a page."""

import io
import logging
import re
import unicodedata
from html.parser import HTMLParser

from sapwood.agents.research.passages import SourceError

MAX_BYTES = 50_000_000
INLINE = frozenset({"a", "abbr", "b", "cite", "code", "em", "i", "mark", "small", "span", "strong", "sub", "sup", "u"})


def text_of(data: bytes, *, html: bool = False, encoding: str = "utf-8-sig") -> str:
    if data[:1024].lstrip(b"\xef\xbb\xbf \r\n").startswith(b"%PDF-"):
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
    # Ligatures become plain letters, so that words are found.
    plain = re.sub("[\ufb00-\ufb06]", lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return plain.encode(errors="replace").decode()


class _Page(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self._parts: list[str] = []
        self.feed(html)
        self.close()
        self.text = "\n".join(filter(None, map(str.strip, "".join(self._parts).split("\n"))))

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.handle_endtag(tag)

    def handle_endtag(self, tag: str) -> None:
        self._parts.append("" if tag in INLINE else "\n")

    def handle_data(self, data: str) -> None:
        # The parser is in this mode inside a script or a style sheet.
        if self.cdata_elem not in ("script", "style"):
            self._parts.append(data)
