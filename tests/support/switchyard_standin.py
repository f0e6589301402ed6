"""A stand-in for a user's build of switchyard-server: its flags and pages, and no upstream.

Each answer takes 10 + 2 tokens, and on the route `judged` a verdict of 100 + 5 before it.
The script of STANDIN maps a request's number to "hang", "reset", "blind" or "unsure".
"""

import argparse
import json
import os
import threading
import tomllib
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SCRIPT = json.loads(os.environ.get("STANDIN", "{}"))
counts = Counter()


def models(name, calls, prompt, completion):
    tokens = {"prompt_tokens": calls * prompt, "completion_tokens": calls * completion}
    return {name: {"calls": calls, "errors": 0, "cached_tokens": 0, **tokens}} if calls else {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        judge = {"total_errors": 0, "models": models("judge", counts["verdicts"], 100, 5)}
        stats = {"models": models("weak", counts["answers"], 10, 2), "classifier": judge}
        pages = {"/health": "{}", "/metrics": "switchyard_build_info 1\n"}
        if SCRIPT.get(str(counts["requests"])) != "blind":
            pages["/v1/stats"] = json.dumps(stats)
        self.reply(pages.get(self.path), "text/plain")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        counts.update(requests=1, verdicts=int(body["model"] == "judged"))
        step = SCRIPT.get(str(counts["requests"]))
        if step == "unsure":
            print('x: Model selected algorithm="llm_task_classifier" confidence=0.0', flush=True)
        if step == "hang":
            print("hanging", flush=True)
            threading.Event().wait()
        counts["answers"] = 0 if step == "reset" else counts["answers"] + 1
        choice = {"index": 0, "delta": {"content": r"\boxed{A}"}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 10, "completion_tokens": 2}
        event = json.dumps({"model": "weak", "choices": [choice], "usage": usage})
        self.reply(f"data: {event}\n\ndata: [DONE]\n\n", "text/event-stream")

    def reply(self, text, kind):
        self.send_response(404 if text is None else 200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text or "")))
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write((text or "").encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for flag in ("--config", "--host", "--port"):
        parser.add_argument(flag, required=True)
    args = parser.parse_args()
    config = tomllib.loads(Path(args.config).read_text())
    started = json.dumps({"pid": os.getpid(), "port": args.port, "path": args.config} | config)
    print(started, os.environ.get("UPSTREAM_LOGIN"), flush=True)
    with Path("started.jsonl").open("a") as file:
        print(started, file=file)
    ThreadingHTTPServer((args.host, int(args.port)), Handler).serve_forever()
