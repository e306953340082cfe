"""`make demo`: the example agent and the sweep, run from the built layer against an emulator on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

from layer.builder.target import installed_python
from tests.support import emulator

ROOT = Path(__file__).resolve().parents[1]
SET_UP = """
from langgraph_dynamodb import Connection, create_table
create_table("agents")
Connection().client("s3").create_bucket(Bucket="payloads")
"""
PROCESSES = {
    "A first process": [
        {"thread_id": "monday", "message": "Please remember that I prefer email."},
        {"thread_id": "monday", "message": "Where is order 1001?"},
        {"thread_id": "monday", "message": "It leaks. Please refund order 1001."},
    ],
    "A new process resumes the paused thread, then starts another": [
        {"thread_id": "monday", "approve": True},
        {"thread_id": "friday", "message": "What do you know about me?"},
    ],
}


class Functions:
    """Runs code in new processes that see the layer and the functions' own files, and no other package."""

    def __init__(self, layer, endpoint):
        built_for = json.loads((layer / "langgraph_dynamodb/layer.json").read_text())
        self._python = installed_python(built_for["python"])
        self._environment = emulator.isolated_environment(endpoint) | {
            "PYTHONPATH": os.pathsep.join(map(str, [ROOT / "examples/agent", ROOT / "handlers", layer])),
            "LANGGRAPH_DYNAMODB_TABLE": "agents",
            "LANGGRAPH_DYNAMODB_BUCKET": "payloads",
            "BEDROCK_MODEL_ID": "",
            "no_proxy": "127.0.0.1",
        }

    def run(self, *arguments, stdin=""):
        command = [self._python, "-S", "-B", "-P", *arguments]
        done = subprocess.run(command, env=self._environment, input=stdin, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout

    def invoke(self, handler, events):
        return json.loads(self.run(ROOT / "examples/invoke.py", handler, stdin=json.dumps(events)))


def show(event, result):
    thread, usage = event["thread_id"], result["usage"]
    print(f"[{thread}] user:  {event.get('message', '(approves)')}")
    print(f"[{thread}] agent: {result.get('reply') or '(paused) ' + ' '.join(result['approval_needed'])}")
    print(
        f"    {usage['requests']} requests, {usage['bytes_sent']:,} bytes sent,"
        f" {usage['bytes_received']:,} received"
    )


def main(layer):
    with emulator.ministack() as endpoint:
        functions = Functions(layer, endpoint)
        functions.run("-c", SET_UP)
        for title, turns in PROCESSES.items():
            print(f"\n== {title}")
            events = [{"user_id": "customer-1", **turn} for turn in turns]
            for event, result in zip(events, functions.invoke("app.handler", events), strict=True):
                show(event, result)
        print("\n== The orphan sweep, on events/orphan_sweep.json")
        event = json.loads((ROOT / "events/orphan_sweep.json").read_text())
        print(json.dumps(functions.invoke("orphan_sweep.handler", [event])[0], indent=2))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
