"""Starts the service on a mock model. A 5xx, a logged fault or an undocumented reply fails."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance,ignored_auth"
CALLS = {"lookup": {}, "disk_tool": {"action": "file_write", "path": "note", "text": "Hello."}}


class Model(BaseHTTPRequestHandler):
    """Answers a prompt with a call for the client and one that needs approval."""

    def do_GET(self) -> None:
        self.send_error(404)

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/mcp":  # It is also an MCP server that needs a sign-in.
            self.send_error(401)
            return
        calls = [
            {"index": at, "id": name, "function": {"name": name, "arguments": json.dumps(given)}}
            for at, (name, given) in enumerate(CALLS.items())
        ]
        choice = {"index": 0, "delta": {"content": "Done."}, "finish_reason": "stop"}
        if request["messages"][-1]["role"] == "user":
            choice |= {"delta": {"tool_calls": calls}, "finish_reason": "tool_calls"}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, *_: object) -> None:
        pass


class ModelServer(ThreadingHTTPServer):
    def handle_error(self, *_: object) -> None:
        """A run that is cancelled hangs up."""


def schemathesis(folder: str, env: dict[str, str], *options: str) -> bool:
    command = [str(Path(sys.executable).with_name("schemathesis"))]
    command += ["--config-file", str(HERE / "schemathesis.toml"), "run"]
    command += [env["HALTABLE_URL"] + "/openapi.json", "--checks", CHECKS, "--seed", sys.argv[2]]
    command += ["--header", f"Authorization: Bearer {env['HALTABLE_TOKEN']}"]
    command += ["--generation-database", "none", "--suppress-health-check", "all", *options]
    return subprocess.run(command, cwd=folder, env=env, check=False).returncode == 0


def main(folder: str) -> bool:
    model = ModelServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    env = {"PATH": os.environ["PATH"], "HALTABLE_TOKEN": secrets.token_hex(16)}
    command = [sys.argv[1], "serve", "--listen", "127.0.0.1:0", "--store", "store.db"]
    command += ["--root", "root", "--tools", "disk", "--max-runs", "10000", "--model", "mock"]
    command += ["--base-url", f"http://127.0.0.1:{model.server_port}/v1"]
    command += ["--users", "users.toml", "--mcp-config", "mcp.json"]
    tracker = {"url": f"http://127.0.0.1:{model.server_port}/mcp", "oauth": {"clientId": "fuzz"}}
    Path(folder, "mcp.json").write_text(json.dumps({"mcpServers": {"tracker": tracker}}))
    Path(folder, "users.toml").write_text("[users.ann]\ntoken_env = 'HALTABLE_TOKEN'")
    Path(folder, "root").mkdir()

    with subprocess.Popen(
        command, cwd=folder, env=env, stderr=subprocess.PIPE, text=True
    ) as server:
        log, faults = server.stderr, list[str]()
        assert log
        lines = (line for line in log if '"level":"INFO"' not in line)
        reader = threading.Thread(target=faults.extend, args=[lines])
        try:
            assert "sign in" in log.readline()
            env["HALTABLE_URL"] = "http://" + json.loads(log.readline())["address"]
            reader.start()
            passed = schemathesis(folder, env)
            env["SCHEMATHESIS_HOOKS"] = str(HERE / "live_sessions.py")
            paths = r"\{(agent|id|server)\}"
            passed &= schemathesis(
                folder, env, "--phases", "coverage,fuzzing", "--include-path-regex", paths
            )
        finally:
            server.terminate()
        reader.join()
    sys.stderr.writelines(faults)
    return passed and not faults and server.returncode == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(scratch))
