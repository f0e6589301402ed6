"""Gateways of a user's own with known faults, and leagues of made-up records."""

import tomlkit

from abreast.evidence import layout
from abreast.evidence.folder import RunFolder
from abreast.evidence.journal import Checked, DroppedOut
from abreast.records import Checks, DropOut, Resources
from abreast.runner.run import conclude
from support.made_up import arm, delay, made_up_evidence
from support.pages import HOSTILE

_PROGRAM = """
import http.client, http.server, itertools, os, time

counter = itertools.count(1)

class Handler(http.server.BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    log_message = lambda *_: None

    def do_POST(self):
        body, number = self.rfile.read(int(self.headers["content-length"])), next(counter)
        EACH_REQUEST
        upstream = http.client.HTTPConnection("{upstream_host}", {upstream_port})
        passed = dict((k, v) for k, v in self.headers.items() if k.lower() != "host")
        upstream.request("POST", self.path, body, passed)
        reply = upstream.getresponse()
        self.send_response(reply.status)
        self.send_header("content-type", reply.getheader("content-type"))
        self.end_headers()
        while piece := reply.read1():
            self.wfile.write(piece)

class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64

print("started", flush=True)
Server(("127.0.0.1", {port}), Handler).serve_forever()
"""


def gateway_file(folder, name, each_request="pass", **settings):
    """Write a plain proxy that runs a line of Python on each request, whose `number` it knows."""
    program = _PROGRAM.replace("EACH_REQUEST", each_request)
    document = {
        "version": "1.0",
        "switched_on": "Nothing.",
        "urls": {"chat": "http://127.0.0.1:{port}/{upstream_endpoint}"},
        "service": {"command": ["{python}", "-S", "proxy.py"], "files": {"proxy.py": program}},
    }
    (path := folder / f"{name}.toml").write_text(tomlkit.dumps(document | settings))
    return path


def made_up_league(folder, delays_ms, change=lambda record: None, events=(), **settings):
    """Write a league whose arms add these delays, give or take a tenth of a ms for each round."""

    def slowed(record):
        if record.arm != "direct":
            delay(record, delays_ms[record.arm] * record.concurrency + record.round / 10)
        return change(record)

    usual = {
        "name": "league",
        "league": {},
        "load": {"concurrency": [1, 8], "rounds": 8, "requests": 8},
        "arms": [arm(name) for name in ["direct", *delays_ms]],
    }
    made_up_evidence(folder, slowed, **usual | settings)
    with RunFolder(folder) as run:
        for event in events:
            run.append(layout.JOURNAL, event)
    return folder


def dropped(name, stage="load", concurrency=8, round_=2, reason="it exited"):
    place = {"model": "m", "concurrency": concurrency, "round": round_}
    return DroppedOut(dropout=DropOut(**place, arm=name, stage=stage, reason=reason))


def crowded_league(folder):
    """Write a league's page with long names, figures far apart, and servers' hostile words."""
    delays = {"nginx": 0.6, "caddy": 0.7, "switchyard": 4, "litellm-postgres==1.108.22": 310}
    checks = Checks(arm="switchyard", passed=53, failed={"fault.retry_after": HOSTILE})
    events = [dropped("dying", reason=HOSTILE), Checked(checks=checks)]
    used = {"resources": Resources(cpu_s=0.4, peak_memory_bytes=2**29)}
    return conclude(made_up_league(folder, delays | {"dying": 20}, events=events, report=used))
