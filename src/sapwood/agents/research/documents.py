"""The text of a file or a page."""

import io
import logging
import re
import unicodedata
from html.parser import HTMLParser

from sapwood.agents.research.passages import SourceError

MAX_MEGABYTES = 50
MAX_BYTES = MAX_MEGABYTES * 10**6
INLINE_TAGS = frozenset(
    {"a", "abbr", "b", "cite", "code", "em", "i", "mark", "small", "span", "strong", "sub", "sup", "u"}
)
LIGATURE = re.compile("[\ufb00-\ufb06]")
NOT_TEXT = "it is neither UTF-8 text nor a PDF"


def text_of(data: bytes, *, html: bool = False, encoding: str = "utf-8-sig") -> str:
    if _is_pdf(data):
        return _pdf_text(data)
    try:
        text = data.decode(encoding)
    except (UnicodeError, LookupError):
        raise SourceError(NOT_TEXT) from None
    if "\0" in text:
        raise SourceError(NOT_TEXT)
    if html:
        return _html_text(text)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _is_pdf(data: bytes) -> bool:
    """A byte order mark or blank space may come before the signature."""
    return data[:1024].lstrip(b"\xef\xbb\xbf \r\n").startswith(b"%PDF-")


def _pdf_text(data: bytes) -> str:
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    try:
        pages = PdfReader(io.BytesIO(data)).pages
        text = "\n\n".join(page.extract_text() for page in pages)
    except Exception as error:  # pypdf raises every kind for a damaged file.
        raise SourceError(f"the PDF can't be read: {error}") from None
    if not text.strip():
        raise SourceError("the PDF has no text, so it may be a scan")
    # Ligatures become plain letters, so that words are found.
    text = LIGATURE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return text.encode(errors="replace").decode()


def _html_text(html: str) -> str:
    collector = _TextCollector()
    collector.feed(html)
    collector.close()
    lines = [line.strip() for line in "".join(collector.parts).split("\n")]
    return "\n".join(line for line in lines if line)


class _TextCollector(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._break_line_at(tag)

    def handle_endtag(self, tag: str) -> None:
        self._break_line_at(tag)

    def handle_data(self, data: str) -> None:
        # The parser is in this mode inside a script or a style sheet.
        if self.cdata_elem not in ("script", "style"):
            self.parts.append(data)

    def _break_line_at(self, tag: str) -> None:
        if tag not in INLINE_TAGS:
            self.parts.append("\n")
