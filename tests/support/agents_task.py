"""A real agent does a scripted task through `abreast record`, against the simulator.

Run as `agents_task.py AGENT PROGRAM FOLDER`, only where there is no network but loopback.
"""

import json
import signal
import subprocess
import sys
from pathlib import Path

from abreast.recording.agents import settings_for
from support.simulated import running_simulator


def script(*calls):
    lines = (f"@call {name} {json.dumps(a) if isinstance(a, dict) else a}" for name, a in calls)
    return "\n".join(["Do this for the zebrafinch project:", *lines])


def codex(shell):
    def run(command):
        return "exec", f"text(await tools.exec_command({json.dumps({'cmd': command})}))"

    task = {"task_name": "copy", "fork_turns": "none", "message": script(run(shell[1]))}
    steps = [("collaboration.spawn_agent", task), ("collaboration.wait_agent", {})]
    options = "exec --skip-git-repo-check --sandbox danger-full-access"
    return "Codex", "https://api.openai.com", options, script(run(shell[0]), *steps, run(shell[2]))


def opencode(shell):
    def run(command):
        return "bash", {"command": command, "description": "A step"}

    task = {"description": "Copy", "subagent_type": "general", "prompt": script(run(shell[1]))}
    steps = script(run(shell[0]), ("task", task), run(shell[2]))
    # Without a title it would ask a model for one, in a call that it does not log.
    options = "run --title Copy --model anthropic/claude-sonnet-4-5"
    return "opencode", "https://api.anthropic.com", options, steps


def main(agent, program, folder):
    # The subagent takes the second step.
    shell = ["seq 300 | tee first", "cp first second && cat second", "wc -l < second > third"]
    name, vendor, options, task = {"codex": codex, "opencode": opencode}[agent](shell)
    home, work = folder / "home", folder / "zebrafinch"
    for each in (home, work):
        each.mkdir()
    variables = {
        "PATH": f"{program.parent}:/usr/bin:/bin",
        "HOME": str(home),
        **dict.fromkeys(["CODEX_API_KEY", "ANTHROPIC_API_KEY"], "zebrafinch-key"),
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
    }
    with running_simulator() as upstream:
        command = ["record", "--upstream", upstream, "--out", folder / "recorded", "--json"]
        with subprocess.Popen(
            [sys.executable, "-m", "abreast", *command], stdout=subprocess.PIPE
        ) as recorder:
            try:
                # The setting is the one that is printed in front of the agent's own vendor.
                setting = settings_for(vendor, json.loads(recorder.stdout.readline())["url"])[name]
                subprocess.run(
                    f"exec env {setting} {options}",
                    shell=True,
                    input=task.encode(),
                    stdout=sys.stderr,
                    cwd=work,
                    env=variables,
                    timeout=180,
                    check=True,
                )
            finally:
                recorder.send_signal(signal.SIGTERM)
            print(recorder.stdout.read().decode())
    sys.exit(recorder.returncode)


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))
