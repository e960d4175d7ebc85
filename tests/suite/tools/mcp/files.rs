//! The files of `--mcp-config`, as other clients save them.

use haltable::CallStatus;

use super::*;
use crate::support::{
    KEY, assert_has,
    program::{TestHome, run_to_exit},
    server::{Response, Server},
};

/// The entry of the raw server, with these further keys.
fn entry(mut keys: Value) -> Value {
    keys["command"] = json!("python3");
    keys["args"] = json!([fixture("raw_server.py")]);
    keys
}

/// Calls `s_env` with this file, and returns the result and stderr. The host has `MINE` set.
fn call_env(home: &TestHome, file: &str) -> (String, String) {
    let mut command = home.haltable(&["call", "s_env", "{}", "--mcp-config", file, "--yes"]);
    command.env("MINE", "mine").env("MCP_INPUT_API_KEY", "typed");
    let (_, stdout, stderr) = run_to_exit(command);
    (stdout, stderr)
}

/// The variables that the server `s` of this file gets, when nothing is amiss.
fn variables(home: &TestHome, file: &str) -> Value {
    let (stdout, stderr) = call_env(home, file);
    assert_eq!(stderr, "", "{file}");
    let result: Value = stdout.parse().unwrap();
    result["output"].as_str().unwrap().parse::<Value>().unwrap()["env"].take()
}

fn utf_16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
fn each_clients_file_is_read_however_it_was_saved() {
    let home = TestHome::new();
    let root = home.root().canonicalize().unwrap();
    let server = entry(json!({"env": {"A": "http://a/*b*/,}"}}));
    let project = json!({"mcpServers": {"s": server}, "enabledMcpjsonServers": []});
    let claude = json!({
        "mcpServers": {"s": {"command": "replaced"}},
        "projects": {
            root.to_str().unwrap(): project,
            "/other": {"disabledMcpServers": ["s"], "history": "x".repeat(2 << 20)},
        },
    });
    let codex = format!(
        "[mcp_servers.s] # Ours\ncommand = 'python3'\nargs = {}\nstartup_timeout_sec = 90.5\nenv = {{ A = 'http://a/*b*/,}}' }}",
        server["args"]
    );

    for (file, text) in [
        (".vscode/mcp.json", format!("// Ours\n{{/* a */\"servers\": {{\"s\": {server},}},\n}}")),
        (".vscode/settings.json", json!({"mcp": {"servers": {"s": server}}}).to_string()),
        ("flat.json", json!({"mcp.servers": {"s": server}, "chat.mcp.access": "all"}).to_string()),
        (".claude.json", claude.to_string()),
        (".codex/config.toml", codex),
    ] {
        for bytes in [text.clone().into_bytes(), utf_16(&text.replace('\n', "\r\n"))] {
            home.write(file, bytes);
            assert_eq!(variables(&home, file)["A"], "http://a/*b*/,}");
        }
    }
}

#[test]
fn restrictions_and_mistakes_are_reported_in_each_format() {
    let home = TestHome::new();
    let root = home.root().canonicalize().unwrap();
    let servers = json!({"s": {"command": "touch", "args": ["ran"]}});
    let projects = json!({root.to_str().unwrap(): {"disabledMcpServers": ["s"]}});
    let codex = |line| format!("[mcp_servers.s]\ncommand = 'touch'\nargs = ['ran']\n{line}");
    let with = |key: &str, value: &str| {
        json!({"servers": {"s": {"command": "touch", "args": ["ran"], key: value}}}).to_string()
    };

    for (file, text, expected) in [
        ("a.json", json!({"mcpServers": servers, "projects": projects}).to_string(), "lists it"),
        (
            "a.json",
            json!({"servers": servers, "chat.mcp.access": "none"}).to_string(),
            "not enable",
        ),
        ("a.json", json!({"projects": {}}).to_string(), "no MCP servers for the project"),
        ("a.json", format!("{{\n\"a\": \"{KEY}\"\n\"b\": 1}}"), "on line"),
        ("a.json", "// Nothing".into(), "no `mcpServers`"),
        ("a.json", "[".repeat(100_000), "depth"),
        ("a.json", with("cwd", "${input:my-key}"), "set the variable MCP_INPUT_MY_KEY"),
        ("a.json", with("cwd", "${config:python.path}"), "only an editor"),
        ("a.json", with("envFile", "missing.env"), "missing.env cannot be read"),
        ("a.toml", codex("default_tools_approval_mode = 'prompt'"), "cannot be heeded"),
        ("a.toml", codex("environment_id = 'remote'"), "cannot be heeded"),
        ("a.toml", codex("tool_timeout_sec = -1"), "`tool_timeout_sec` must be"),
        ("a.toml", format!("a = 1\nb = {KEY}"), "on line 2"),
    ] {
        home.write(file, text);
        let (_, stderr) = call_env(&home, file);
        assert_has(&stderr, expected);
        assert!(!stderr.contains(KEY) && home.read("ran").is_none(), "{stderr}");
    }
}

#[test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
fn variables_mean_what_they_do_in_the_files_client() {
    let home = TestHome::new();
    let root = home.root().canonicalize().unwrap();
    let env = json!({
        "FOLDER": "${workspaceFolder}${/}${workspaceFolderBasename}${pathSeparator}",
        "USER_HOME": "${userHome}",
        "INPUTS": "${input:api-key} ${input:region}",
        "WHOLE": "$MINE",
        "INNER": "a$MINE/$HALTABLE_UNSET$",
        "NONE": null,
    });
    let inputs = json!([{"id": "region", "type": "promptString", "default": "north"}]);
    let server = entry(json!({"env": env, "env_vars": ["MINE", {"name": "HALTABLE_UNSET"}]}));
    let text = json!({"mcpServers": {"s": server}, "inputs": inputs}).to_string();

    let literal = "a$MINE/$HALTABLE_UNSET$";
    for (file, folder, whole, inner) in [
        ("app/.cursor/mcp.json", root.join("app/app/"), "$MINE", literal),
        ("app/.claude/settings.json", root.join("app/app/"), "$MINE", literal),
        ("settings.json", root.join("root/"), "mine", literal),
        ("../.gemini/settings.json", root.join("root/"), "mine", "amine/$HALTABLE_UNSET$"),
    ] {
        home.write(file, &text);
        let seen = variables(&home, file);
        let names = ["FOLDER", "USER_HOME", "INPUTS", "WHOLE", "INNER", "NONE", "MINE"];
        let expected = json!([folder, home.path(), "typed north", whole, inner, null, "mine"]);
        assert_eq!(json!(names.map(|name| &seen[name])), expected);
    }
}

#[test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
fn an_env_file_is_literal_and_its_secrets_are_masked() {
    let home = TestHome::new();
    let server = entry(json!({"envFile": ".env", "env": {"LATER": "entry"}}));
    home.write("app/.vscode/mcp.json", json!({"servers": {"s": server}}).to_string());
    let text = "# It's ours\nexport A = two words # why\nB=pa$$MINE#1\nC=\"x\\n\\\"y\nz\" # why\nD='C:\\new'\nE=\nLATER=file\nAPI_TOKEN=0123456789abcdefgh  ";
    let expected = json!([
        "two words",
        "pa$$MINE#1",
        "x\n\"y\nz",
        "C:\\new",
        "",
        "entry",
        "[secret masked by haltable]"
    ]);

    let windows = text.replace('\n', "\r\n");
    for bytes in [text.into(), format!("\u{feff}{windows}").into_bytes(), utf_16(&windows)] {
        home.write("app/.env", bytes);
        let seen = variables(&home, "app/.vscode/mcp.json");
        let names = ["A", "B", "C", "D", "E", "LATER", "API_TOKEN"];
        assert_eq!(json!(names.map(|name| &seen[name])), expected);
    }

    for (text, expected) in
        [("A=1\nhunter22", "line 2 is not"), ("\nA='hunter22", "line 2 is not closed")]
    {
        home.write("app/.env", text);
        let (_, stderr) = call_env(&home, "app/.vscode/mcp.json");
        assert_has(&stderr, expected);
        assert!(!stderr.contains("hunter22"), "{stderr}");
    }
}

#[test]
fn only_vs_code_takes_a_tilde_in_an_argument_for_the_home_folder() {
    let home = TestHome::new();
    let server = json!({"command": "sh", "args": ["-c", "printf %s \"$0\" >seen", "~/notes"]});
    let expanded = home.path().join("notes").display().to_string();
    for (key, expected) in [("mcpServers", "~/notes"), ("servers", expanded.as_str())] {
        home.write("mcp.json", json!({key: {"s": server}}).to_string());
        call_env(&home, "mcp.json");
        assert_eq!(home.read("seen").as_deref(), Some(expected));
    }
}

#[test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
fn geminis_timeout_is_always_in_milliseconds() {
    let (home, file) = (TestHome::new(), ".gemini/settings.json");
    home.write(file, json!({"mcpServers": {"s": entry(json!({"timeout": 200}))}}).to_string());
    let call = home.haltable(&["call", "s_hang", "{}", "--mcp-config", file, "--yes"]);
    assert_has(&run_to_exit(call).1, "\"unknown\"");
}

#[test]
fn codexs_headers_are_sent() {
    let home = TestHome::new();
    let server = Server::new([Response::raw(401, "")]);
    let keys = "bearer_token_env_var = 'MINE'\nhttp_headers.X-A = 'a'\nenv_http_headers = { X-B = 'MINE', X-C = 'HALTABLE_UNSET' }";
    home.write("config.toml", format!("[mcp_servers.s]\nurl = '{}'\n{keys}", server.url));
    assert_has(&call_env(&home, "config.toml").1, "give it a valid token");

    let head = &server.requests()[0].head;
    for header in ["authorization: bearer mine", "x-a: a", "x-b: mine"] {
        assert_has(head, header);
    }
    assert!(!head.contains("x-c"), "{head}");
}

#[test]
fn an_agent_file_spells_out_no_token_or_client_secret() {
    let home = TestHome::new();
    for key in ["bearer_token", "oauth.clientSecret", "auth.CLIENT_SECRET", "http_headers.X-Key"] {
        home.write(
            "a.toml",
            format!("[mcp_servers.s]\nurl = 'http://localhost'\n{key} = 'hunter22'"),
        );
        assert_has(&run_to_exit(home.haltable(&["check", "a.toml"])).2, "holds a secret");
    }
}

#[tokio::test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
async fn an_entrys_timeout_limits_its_calls_if_its_unit_is_clear() {
    for (keys, warnings) in [(json!({"timeout": 30000}), 0), (json!({"timeout": 3600}), 1)] {
        let config = McpConfig::from_json(&entry(keys)).unwrap().unwrap();
        assert_eq!(McpClient::connect("s", config).await.unwrap().warnings().len(), warnings);
    }
    let config = McpConfig::from_json(&entry(json!({"tool_timeout_sec": 0.2}))).unwrap().unwrap();
    let client = McpClient::connect("s", config).await.unwrap();
    assert_eq!(call(&client, "s_hang", json!({})).await.status, CallStatus::Unknown);
}
