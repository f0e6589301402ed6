"""A chat server whose prompts say what it does: gym_upstream.py PORT SCRIPT.json.

The script maps a word of a prompt to what its tries get in turn: a reply's text or an HTTP status.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        prompt = request["messages"][-1]["content"]
        tries = next((SCRIPT[word] for word in prompt.split() if word in SCRIPT), ["Hello"])
        step = tries.pop(0) if len(tries) > 1 else tries[0]
        status = step if isinstance(step, int) else 200
        said = {"role": "assistant", "content": step}
        choice = {
            "index": 0,
            "finish_reason": "stop",
            "delta" if request.get("stream") else "message": said,
        }
        usage = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}
        reply = {"id": "r", "model": "scripted", "choices": [choice], "usage": usage}
        body = json.dumps(reply if status == 200 else {"error": {"message": f"no: {prompt}"}})
        if request.get("stream"):
            body = f"data: {body}\n\ndata: [DONE]\n\n"
        else:
            settings = ("temperature", "max_completion_tokens", "cache_prompt")
            # In one write, or two threads' lines would mix.
            values = " ".join(str(request.get(name)) for name in settings)
            print(f"asked with {values}\n", end="", flush=True)
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    SCRIPT = json.loads(Path(sys.argv[2]).read_text())
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
