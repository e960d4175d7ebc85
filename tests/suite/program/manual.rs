//! The manual's commands, files and whole programs, run against a mock model. Its other Rust
//! examples are doctests.

use std::{
    env, fs,
    net::TcpListener,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use crate::support::{
    assert_has, mcp::*, postgres::Postgres, program::*, server::*, temporal::Temporal,
};

const ANSWER: &str = "The mock has spoken.";
const TOKEN: &str = "0123456789abcdef0123456789abcdef";
const LISTENING: &str = "the service is listening";
/// Lines that build, test or measure the project itself, which no test can do from within.
const PROJECT: [&str; 5] = ["cargo ", "scripts/", "docker ", "mkdir -p fuzz", "HALTABLE_SEEDS="];

fn pages() -> Vec<PathBuf> {
    let listed = ["docs", "docs/tools"].map(|folder| fs::read_dir(repository().join(folder)));
    let pages = listed.into_iter().flat_map(Result::unwrap).map(|entry| entry.unwrap().path());
    let pages = pages.chain([repository().join("README.md")]);
    pages.filter(|page| page.extension().is_some_and(|end| end == "md")).collect()
}

fn blocks(language: &str) -> Vec<String> {
    let fence = format!("\n```{language}\n");
    let of_page = |page| {
        let text = fs::read_to_string(page).unwrap();
        let blocks = text.split(&fence).skip(1).map(|rest| rest.split("\n```").next().unwrap());
        blocks.map(|block| block.replace("\\\n", "")).collect::<Vec<_>>()
    };
    pages().into_iter().flat_map(of_page).collect()
}

fn block(language: &str, with: &str) -> String {
    blocks(language).into_iter().find(|block| block.contains(with)).unwrap()
}

/// A folder with the files that the examples name, and the model that they talk to.
struct Reader {
    home: TestHome,
    model: Server,
    /// Takes the place of port 8080.
    address: String,
}

impl Reader {
    fn new() -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let home = TestHome::new();
        let model = Server::from_fn(|_| Some(text_reply(ANSWER)));
        let copy = |from: &str, to| home.write(to, fs::read(repository().join(from)).unwrap());
        copy("agents/files/coder.toml", "agents/files/coder.toml");
        copy("agents/files/coder.toml", "coder.toml");
        copy("examples/client_tools.py", "examples/client_tools.py");
        copy("tests/fixtures/doc/orders.xlsx", "sales.xlsx");
        home.write("team.toml", block("toml", "[agents."));
        home.write("users.toml", block("toml", "[users."));
        let skill = block("markdown", "name: release");
        home.write(".agents/skills/release/SKILL.md", &skill);
        home.write("../.claude/skills/publish/SKILL.md", skill.replace(": release", ": publish"));
        home.write("skills/review/SKILL.md", skill.replace(": release", ": review"));
        home.write("notes/today.txt", "Buy tea.");
        home.write("shop.db", "");
        home.write("price.json", json!({"type": "object"}).to_string());
        home.write(".mcp.json", json!({"mcpServers": {}}).to_string());
        Self { home, model, address }
    }

    fn command(&self, program: impl Into<PathBuf>) -> Command {
        let like = self.home.haltable_with(&self.model, &[]);
        let mut command = Command::new(program.into());
        command.env_clear().envs(like.get_envs().map(|(name, value)| (name, value.unwrap())));
        command.current_dir(self.home.root());
        command
    }

    fn shell(&self, script: &str) -> Command {
        let script =
            script.replace("127.0.0.1:8080", &self.address).replace("0.0.0.0:8080", &self.address);
        let script = if script.contains("--listen") {
            script
        } else {
            script.replace("haltable serve", &format!("haltable serve --listen {}", self.address))
        };
        let mut bash = self.command("bash");
        bash.args(["-euo", "pipefail", "-c", &format!("exec 2>&1\n{script}")]);
        bash.env("PATH", format!("{}:{}", built_binary("").display(), env::var("PATH").unwrap()));
        for name in ["HALTABLE", "ANN", "MIA", "TRACKER"] {
            bash.env(format!("{name}_TOKEN"), format!("{TOKEN}{name}"));
        }
        bash.env("DOCKER_HOST", format!("unix://{}/no-engine", self.home.path().display()));
        bash
    }

    fn finish(&self, script: &str) -> String {
        let (code, printed, _) = run_to_exit(self.shell(script));
        assert_eq!(code, 0, "{script}\n{printed}");
        printed
    }

    /// Starts a script that does not end by itself, and waits for each of these in turn.
    fn start(&self, script: &str, awaited: &[&str]) -> Job {
        let mut shell = self.shell(script);
        shell.process_group(0);
        let job = Job(PipedChild::start(shell));
        for part in awaited {
            let mut lines =
                std::iter::repeat_with(|| job.0.line()).inspect(|line| println!("{line}"));
            lines.find(|line| line.contains(part));
        }
        job
    }
}

/// A script, which is killed with all that it started.
struct Job(PipedChild);

impl Drop for Job {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0.program.0), Signal::KILL);
    }
}

#[test]
fn each_command_works() {
    let mut ran = 0;
    // Those that need a service or a cluster have tests of their own.
    let is_plain = |block: &String| {
        block.starts_with("docker ") || !(block.contains(":8080") || block.contains("api sessions"))
    };
    for block in blocks("sh").into_iter().filter(is_plain) {
        let reader = Reader::new();
        reader.finish("echo Hello. | haltable chat");
        for line in block.lines().filter(|line| !PROJECT.iter().any(|own| line.starts_with(own))) {
            ran += 1;
            if line.starts_with("haltable serve") {
                reader.start(line, &[LISTENING]);
            } else if line.starts_with("haltable chat") {
                assert_has(&reader.finish(&format!("echo Hello. | {line}")), ANSWER);
            } else if line.starts_with("haltable run") || line.contains("| haltable chat") {
                assert_has(&reader.finish(line), ANSWER);
            } else {
                reader.finish(line);
            }
        }
    }
    assert!(ran > 20, "only {ran} were found");
    assert_eq!(blocks("sh").iter().filter(|block| !is_plain(block)).count(), 4);
}

#[test]
fn each_agent_file_passes_the_check() {
    let is_one = |file: &String| !file.contains("[users.") && !file.contains("dependencies]");
    for file in blocks("toml").into_iter().filter(is_one) {
        let reader = Reader::new();
        reader.home.write("file.toml", file);
        reader.finish("haltable check file.toml");
    }
}

#[test]
#[cfg_attr(not(all(service = "curl", service = "python3")), ignore = "needs curl, jq and Python")]
fn the_services_clients_work() {
    Reader::new().start(&block("sh", "api()"), &[ANSWER, "run_finished"]);

    let reader = Reader::new();
    let _service = reader.start("haltable serve --tools disk", &[LISTENING]);
    assert_has(&reader.finish(&block("sh", "client_tools.py")), ANSWER);

    let script = block("sh", "api()");
    let api = &script[script.find("api()").unwrap()..script.find("id=").unwrap()];
    let requests = block("sh", "delivery-7731");
    let schedules = reader.finish(&format!("{api}{requests}\napi sessions/$id/schedules"));
    assert_has(&schedules, "Count the stock.");

    for body in blocks("json") {
        reader.home.write("body.json", body);
        let post = r#"curl -sf -H "Authorization: Bearer $HALTABLE_TOKEN" --data @body.json"#;
        let made = reader.finish(&format!("{post} http://127.0.0.1:8080/v1/sessions"));
        assert!(serde_json::from_str::<Value>(&made).unwrap()["id"].is_string());
    }
}

#[test]
#[cfg_attr(
    not(all(service = "curl", service = "postgres", service = "python3", service = "temporal")),
    ignore = "needs PostgreSQL, Temporal and Python"
)]
fn the_cluster_starts_and_answers() {
    let reader = Reader::new();
    let postgres = Postgres::start();
    let temporal = Temporal::start();
    let script = block("sh", "haltable worker")
        .replace("HALTABLE_TOKEN=...", "HALTABLE_TOKEN")
        .replace("postgres://agents@db.internal/agents?sslmode=verify-full", &postgres.url())
        .replace("temporal.internal:7233", &temporal.address)
        .replace("/shared/work", ".");
    let _cluster = reader.start(&script, &[LISTENING]);
    assert_has(&reader.finish(&block("sh", "client_tools.py")), ANSWER);
}

/// The page's `no_run` example, which `tests/build.rs` has taken out of it.
fn program(reader: &Reader, page: &str) -> Command {
    let mut command = reader.command(built_binary("examples/manual"));
    command.env("PAGE", page).stdin(Stdio::null());
    command
}

#[test]
fn each_whole_program_is_run_here() {
    assert_eq!(blocks("rust,no_run").len(), 5);
}

#[test]
fn an_agent_file_is_loaded_from_rust() {
    let (code, printed, errors) = run_to_exit(program(&Reader::new(), "agent-files"));
    assert_eq!(code, 0, "{errors}");
    assert_has(&printed, ANSWER);
}

#[test]
fn the_first_example_calls_its_tool() {
    let model =
        Server::new([call_reply(&[("weather", json!({"city": "Tokyo"}))]), text_reply(ANSWER)]);
    let reader = Reader { model, ..Reader::new() };
    assert_eq!(run_to_exit(program(&reader, "README")).1.trim(), ANSWER);
    assert_eq!(reader.model.last_messages("tool"), ["Rain in Tokyo."]);
}

#[test]
fn the_stored_session_goes_on_in_a_second_process() {
    let reader = Reader::new();
    for _ in 0..2 {
        assert_eq!(run_to_exit(program(&reader, "sessions")).1.trim(), ANSWER);
    }
    assert_eq!(reader.model.last_messages("user").len(), 2);
}

#[test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
fn the_mcp_client_offers_the_servers_tools() {
    let reader = Reader::new();
    let (_server, url) = sdk_over_http(&[]);
    let mut client = program(&reader, "mcp");
    client.env("TRACKER_URL", url).env("TRACKER_TOKEN", TOKEN);
    assert_eq!(run_to_exit(client).1.trim(), ANSWER);
    assert_has(&reader.model.requests()[0].body["tools"].to_string(), "tracker_add");
}

#[tokio::test]
async fn the_mounted_router_serves_those_who_signed_in_and_stops_on_ctrl_c() {
    let reader = Reader::new();
    let mut server = program(&reader, "service-router");
    server.env("LISTEN", "127.0.0.1:0");
    let mut server = PipedChild::start(server);
    let url = format!("{}v1/me", server.line().split_whitespace().last().unwrap());
    let get = || reqwest::Client::builder().no_proxy().build().unwrap().get(&url);
    assert_eq!(get().send().await.unwrap().status(), 401);
    let known = get().header("x-signed-in", "mia").send().await.unwrap();
    assert_has(&known.text().await.unwrap(), "mia");
    server.program.signal(Signal::INT);
    assert_eq!(server.program.finish(), Some(0));
}
