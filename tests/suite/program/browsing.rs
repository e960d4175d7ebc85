//! The browser tools on the command line.

use serde_json::{Value, json};
use x11rb::{connection::Connection, protocol::xproto::ConnectionExt};

use crate::{
    support::{
        assert_has,
        program::*,
        server::*,
        site::{NO_RESPONSE, Site, WatchedChromium},
    },
    tools::computer::display::Xvfb,
};

fn shop() -> Site {
    let page = "Tea costs 4 euros. Ask for K-123456. <form method=post action=/buy><button>Buy</button></form>";
    Site::new([("/", page), ("/buy", NO_RESPONSE)])
}

#[test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
fn an_agent_file_sets_the_policy_and_pins_the_schema_and_nothing_is_left() {
    let home = TestHome::new();
    let site = shop();
    let watched = WatchedChromium::new();
    let schema = "[extract_schema]\ntype = 'object'\nproperties.price.type = 'number'";
    let policy = format!("allow_host = ['{}']\nredact = ['K-\\d+']", site.host);
    home.write("a.toml", format!("tools = ['extract']\n{policy}\n{schema}"));
    let server = Server::new([
        call_reply(&[("extract_tool", json!({"url": site.url("/")}))]),
        call_reply(&[("final_answer", json!({"price": 4}))]),
        text_reply("Four."),
    ]);
    let mut command = home.haltable_with(&server, &["run", "Price?", "--agent", "a.toml"]);
    command.env("HALTABLE_CHROMIUM", watched.program());
    assert_eq!(run_to_exit(command).1, "Four.\n");
    assert_has(&server.requests()[1].body.to_string(), "Ask for [redacted].");
    assert_has(&server.last_messages("tool")[0], r#""value":{"price":4}"#);
    assert!(!watched.folder().exists());

    home.write("b.toml", "allow_host = ['10.0.0.1']\nextract_schema = { '$ref' = '#' }");
    let stderr = run_to_exit(home.haltable(&["check", "b.toml"])).2;
    assert!(stderr.contains("b.toml:1: ") && stderr.contains("b.toml:2: "), "{stderr}");
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn an_approval_grants_an_act_and_a_killed_host_leaves_it_for_review() {
    let home = TestHome::new();
    let site = shop();
    let watched = WatchedChromium::new();
    let buy = json!({"url": site.url("/"), "steps": [{"action": "click", "selector": "button"}]});
    let server = Server::new([call_reply(&[("act_tool", buy)])]);
    let options = ["run", "Buy.", "--json", "--tools", "act", "--allow-host", &site.host];
    let mut command = home.haltable_with(&server, &options);
    command.arg("--chromium").arg(watched.program()).env("TMPDIR", home.path());
    let mut run = PipedChild::start(command);
    let call = run.event("approval_requested")["call"].clone();
    assert_eq!(site.requests(), [""; 0]);
    run.send(json!({"type": "approve", "call": call}));
    site.wait_for_request("POST /buy").await;

    let processes = watched.processes("");
    assert!(processes.alive() > 3);
    let start_another = || {
        let mut command = home.haltable(&["tools"]);
        command.env("TMPDIR", home.path());
        assert_eq!(run_to_exit(command).0, 0);
    };
    start_another();
    drop(run);
    processes.wait_until_gone();
    assert!(watched.folder().join("profile").exists());
    start_another();
    assert!(!watched.folder().exists());

    let listed = run_to_exit(home.haltable(&["operations", "--json"])).1;
    let operation: Value = serde_json::from_str(&listed).unwrap();
    assert_eq!(
        (&operation["status"], &operation["url"]),
        (&json!("unknown"), &json!(site.url("/")))
    );
    let dismiss = ["operations", "--dismiss", operation["id"].as_str().unwrap()];
    assert_eq!(
        run_to_exit(home.haltable(&dismiss)),
        (0, "".into(), "There is nothing to review.\n".into())
    );
    assert_eq!(run_to_exit(home.haltable(&dismiss)).0, 2);
}

#[test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
fn it_uploads_from_the_root_what_the_rules_allow() {
    let home = TestHome::new();
    home.write("out/report.txt", "Figures");
    home.write("notes.txt", "Private");
    home.write("out/plan.txt", "Unreadable");
    let page = "<input type=file onchange='files[0].text().then(text => fetch(`/got?${text}`))'>";
    let site = Site::new([("/", page)]);
    let call = |arguments| call_reply(&[("browser_tool", arguments)]);
    let upload = |path| call(json!({"action": "upload", "selector": "input", "paths": [path]}));
    let server = Server::new([
        call(json!({"action": "visit", "url": site.url("/")})),
        upload("notes.txt"),
        upload("out/plan.txt"),
        upload("out/report.txt"),
        text_reply("Sent."),
    ]);
    let options = [
        "run",
        "Go.",
        "--allow-host",
        &site.host,
        "--allow=browser",
        "--allow=browser:upload(out/**)",
        "--deny=disk:file_read(out/plan.txt)",
    ];
    assert_eq!(run_to_exit(home.haltable_with(&server, &options)).1, "Sent.\n");

    let sent: Vec<_> = site.requests().into_iter().filter(|it| it.contains("/got")).collect();
    assert!(sent.len() == 1 && sent[0].contains("/got?Figures"), "{sent:?}");
}

#[tokio::test]
#[cfg_attr(not(all(service = "chromium", service = "xvfb")), ignore = "needs Chromium and Xvfb")]
async fn the_window_is_shown_on_a_display_and_is_refused_without_one() {
    let home = TestHome::new();
    let page = "<button onclick=fetch('/never')>Go</button>";
    let site = Site::new([("/", page), ("/never", NO_RESPONSE)]);
    home.write("a.toml", format!("allow_host = ['{}']\nshow_browser = true", site.host));
    let call = |arguments| call_reply(&[("browser_tool", arguments)]);
    let server = Server::new([
        call(json!({"action": "visit", "url": site.url("/")})),
        call(json!({"action": "click", "selector": "button"})),
    ]);

    let visit = json!({"action": "visit", "url": site.url("/")}).to_string();
    let options = ["call", "browser", &visit, "--allow-host", &site.host, "--show-browser"];
    assert_has(&run_to_exit(home.haltable(&options)).1, "needs a display");

    // The run stays at the approval of the click, and the window with it.
    let xvfb = Xvfb::with_screen("1400x900x24").await;
    let mut command = home.haltable_with(&server, &["run", "Go.", "--json", "--agent", "a.toml"]);
    command.env("DISPLAY", format!(":{}", xvfb.number));
    let mut run = PipedChild::start(command);
    let call = run.event("approval_requested")["call"].clone();

    let (x11, screen) = x11rb::connect(Some(&xvfb.name)).unwrap();
    let windows = x11.query_tree(x11.setup().roots[screen].root).unwrap().reply().unwrap().children;
    let width_of = |window| Some(x11.get_geometry(window).ok()?.reply().ok()?.width);
    assert!(windows.into_iter().filter_map(width_of).any(|width| width > 1000));
    run.send(json!({"type": "approve", "call": call}));
    site.wait_for_request("/never").await;
}
