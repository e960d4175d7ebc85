"""A schemathesis hook. Made-up ids only meet 404, so it puts in those of a session in mid-run."""

import json
import os
import urllib.request
import uuid
import zlib
from typing import Any

import schemathesis


def request(path: str, body: Any = None) -> Any:
    headers = {"Authorization": f"Bearer {os.environ['HALTABLE_TOKEN']}"}
    data = None if body is None else json.dumps(body).encode()
    url = os.environ["HALTABLE_URL"] + path
    return urllib.request.urlopen(urllib.request.Request(url, data, headers), timeout=30)


def open_calls(session: str) -> list[Any]:
    """The events of the two calls that the mock model makes."""
    request(f"/v1/sessions/{session}/commands", {"type": "prompt", "text": "Go."}).close()
    calls: list[Any] = []
    with request(f"/v1/sessions/{session}/events") as lines:
        while len(calls) < 2:
            line = next(lines)
            if line.startswith(b"data:") and "call" in (event := json.loads(line[5:])):
                calls.append(event)
    return calls


def continue_thread(body: dict[str, Any]) -> None:
    """Points an AG-UI request at a thread that waits for an approval and for the front end."""
    body["threadId"] = str(uuid.uuid4())
    messages = [{"id": "first", "role": "user", "content": "Go."}]
    first = {"runId": "first", "messages": messages, "tools": [{"name": "lookup"}]}
    with request("/v1/ag-ui/default", first | {"threadId": body["threadId"]}) as lines:
        events = [json.loads(line[5:]) for line in lines if line.startswith(b"data:")]
    call = next(event for event in events if event.get("toolCallName") == "lookup")
    live_ids = {
        "resume": {"interruptId": events[-1]["outcome"]["interrupts"][0]["id"]},
        "messages": {"toolCallId": call["toolCallId"]},
    }
    for field, ids in live_ids.items():
        items = body.get(field)
        if isinstance(items, list) and items and isinstance(items[0], dict):
            items[0] |= ids


def before_call(_context: Any, case: Any, _arguments: Any) -> None:
    if "{server}" in case.path:
        case.path_parameters = {"server": "tracker"}
        return
    if "{agent}" in case.path:
        case.path_parameters = {"agent": "default"}
        if isinstance(case.body, dict):
            continue_thread(case.body)
        return
    with request("/v1/sessions", {"tools": [{"name": "lookup"}]}) as made:
        session = json.load(made)["id"]
    calls = open_calls(session)
    case.path_parameters = {"id": session}
    if "{run}" in case.path:
        case.path_parameters["run"] = calls[0]["run"]
    if isinstance(case.body, dict):
        # By the body, so that a failure repeats.
        call = calls[zlib.crc32(ascii(case.body).encode()) % len(calls)]
        case.body |= {key: call[key] for key in ("call", "run") if case.body.get(key)}


schemathesis.hook(before_call)
