"""A scripted researcher, a web site on loopback, and a PDF."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from testbed.server import call


def step(action="finish", answer="", quotes=(), confidence=0.9, notes="", **more):
    return call("submit", action=action, answer=answer, quotes=list(quotes), confidence=confidence, notes=notes, **more)


def verdict(word, **more):
    return call("submit", verdict=word, **more)


def in_order(*replies):
    left = iter(replies)
    return lambda _: next(left)


def briefs(server):
    return [request.body["messages"][1]["content"] for request in server.requests]


class Site:
    """`answer` maps a path to (status, headers, body)."""

    def __init__(self, answer):
        self.paths = []
        self.times = []
        site = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                site.paths.append(self.path)
                site.times.append(time.monotonic())
                status, headers, body = answer(self.path)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body.encode() if isinstance(body, str) else body)

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()


def pdf(text):
    stream = f"BT /F1 12 Tf 20 700 Td ({text}) Tj ET"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R /Resources <</Font <</F1 5 0 R>> >> >>",
        f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    body = "%PDF-1.4\n"
    table = "xref\n0 6\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{each}\nendobj\n"
    return f"{body}{table}trailer\n<< /Size 6 /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n".encode()
