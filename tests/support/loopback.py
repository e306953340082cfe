"""A small HTTP server on loopback, to stand in for a service that no emulator covers."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def serve(respond):
    """Yield the URL of a server that answers with `respond(path, body)`: a JSON value, and headers."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            value, headers = respond(self.path, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            body = json.dumps(value).encode()
            # The client may be a process that has been stopped.
            with contextlib.suppress(ConnectionError):
                self.send_response(200)
                for name, text in {"Content-Type": "application/json", **headers}.items():
                    self.send_header(name, text)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        do_GET = do_POST = do_PATCH = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def bedrock_reply(*content):
    """An answer of Bedrock's Converse API, for `serve`."""
    return {
        "output": {"message": {"role": "assistant", "content": list(content)}},
        "stopReason": "tool_use" if "toolUse" in content[-1] else "end_turn",
        "usage": {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2},
        "metrics": {"latencyMs": 1},
    }, {}
