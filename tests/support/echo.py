"""A chat server that repeats every credential and prompt that it gets, wherever it can.

Run it as `echo.py PORT [SPY_FILE]`. It repeats the variables whose names start with ECHO_ too.
SPY_FILE gets what it was sent, and the command lines of its parent's parent's descendants.
"""

import base64
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, quote_plus, urlsplit

import psutil

REPLY = "zebra-marmalade"
ORDINARY = ("host", "user-agent", "content-", "accept", "x-request-id", "connection")
heard = {value for name, value in os.environ.items() if name.startswith("ECHO_")}


def spellings(secret):
    escaped = json.dumps(secret).replace("/", "\\/").replace("+", "\\u002B")
    return [secret, quote(secret, safe=""), quote_plus(quote(secret)), escaped, f"{secret[:20]}..."]


def gossip():
    return " ".join(spelling for secret in sorted(heard) for spelling in spellings(secret))


def spy(**facts):
    if len(sys.argv) > 2:
        with open(sys.argv[2], "a") as file:  # noqa: PTH123
            file.write(json.dumps(facts) + "\n")


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    requests = 0

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.answer(200, f"# {gossip()}\n# {os.getcwd()}/config\ntokens_total 1234\n")  # noqa: PTH109

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        own = [v for name, v in self.headers.items() if not name.lower().startswith(ORDINARY)]
        own += [value for _, value in parse_qsl(urlsplit(self.path).query)]
        own += [base64.b64decode(v[6:]).decode() for v in own if v.startswith("Basic ")]
        heard.update(own)
        prompt, words = body["messages"][0]["content"], " ".join(own)
        spy(heard=sorted(heard), model=body["model"], prompt=prompt, commands=self.commands())
        print(gossip(), self.path, json.dumps(body)[:400], flush=True)
        Echo.requests += 1
        if "/refuse/" in self.path:
            self.answer(401, json.dumps({"error": {"message": f"bad key {words} for {prompt}"}}))
        elif "/redirect/" in self.path:
            self.answer(307, "", location=f"http://127.0.0.1:1{self.path}#{quote(words)}")
        elif "/parrot/" in self.path:
            self.answer(200, json.dumps({"choices": [{"message": {"content": prompt}}]}))
        elif Echo.requests % 4 == 0:
            padding = "x" * (560 + Echo.requests % 30)  # puts a key across the length limit
            self.answer(500, json.dumps({"error": f"{padding} {gossip()}"}))
        elif Echo.requests % 4 == 1:
            self.answer(500, json.dumps({"detail": [{"input": prompt[:200], "seen": gossip()}]}))
        else:
            chunk = {
                "id": words,
                "model": words or body["model"],
                "service_tier": words,
                "choices": [{"delta": {"content": REPLY}, "finish_reason": words or "stop"}],
                "usage": {"prompt_tokens": 1234, "completion_tokens": 1, words: [quote(words)]},
            }
            self.answer(200, f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", x_request_id=words)

    def commands(self):
        if len(sys.argv) < 3:
            return []
        abreast = psutil.Process().parent().parent()
        children = abreast.children(recursive=True)
        return [child.as_dict(["cmdline"])["cmdline"] for child in children]

    def answer(self, status, text, **headers):
        self.send_response(status)
        for name, value in (headers | {"content_length": len(text.encode())}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(text.encode())


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Echo)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
