"""Runs an agent's tools in this process: python3 client_tools.py URL PROMPT, with HALTABLE_TOKEN."""

import json
import os
import sys
import threading
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import Any


def count_words(_stop: threading.Event, text: str) -> Any:
    """Counts the words of a text."""
    return {"words": len(text.split())}


def wait(stop: threading.Event, seconds: float) -> Any:
    """Waits for some seconds."""
    if stop.wait(seconds):
        print("The wait was stopped.")
    return "The time is up."


TOOLS: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
    "count_words": (count_words, {"text": {"type": "string"}}),
    "wait": (wait, {"seconds": {"type": "number"}}),
}


def request(path: str, body: Any = None) -> Any:
    headers = {"Authorization": f"Bearer {os.environ['HALTABLE_TOKEN']}"}
    data = None if body is None else json.dumps(body).encode()
    return urllib.request.urlopen(urllib.request.Request(sys.argv[1] + path, data, headers))


def answer(session: str, call: Any, stop: threading.Event) -> None:
    try:
        result = {"data": TOOLS[call["tool"]][0](stop, **call["arguments"])}
    except Exception as error:  # noqa: BLE001 (the model is told, and goes on)
        result = {"error": str(error)}
    try:
        request(f"{session}/commands", {"type": "result", "call": call["call"], **result})
    except urllib.error.HTTPError as refusal:
        if refusal.code != 422:  # The call has ended meanwhile.
            raise


def main() -> None:
    tools = [
        {
            "name": name,
            "description": function.__doc__,
            "parameters": {"type": "object", "properties": takes, "required": list(takes)},
        }
        for name, (function, takes) in TOOLS.items()
    ]
    session = "/v1/sessions/" + json.load(request("/v1/sessions", {"tools": tools}))["id"]
    request(f"{session}/commands", {"type": "prompt", "text": sys.argv[2]})

    running: dict[str, tuple[threading.Thread, threading.Event]] = {}
    for line in request(f"{session}/events"):
        if not line.startswith(b"data:"):
            continue
        event = json.loads(line[5:])
        if event["type"] == "call_started" and event["tool"] in TOOLS:
            stop = threading.Event()
            thread = threading.Thread(target=answer, args=(session, event, stop))
            running[event["call"]] = thread, stop
            thread.start()
        elif event["type"] == "call_finished" and event["call"] in running:
            # If we have not answered yet, it was cancelled or timed out.
            thread, stop = running.pop(event["call"])
            stop.set()
            thread.join()
        elif event["type"] == "run_finished" and "parent" not in event:
            print(event["text"])
            return


if __name__ == "__main__":
    main()
