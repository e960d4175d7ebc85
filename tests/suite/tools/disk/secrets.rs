//! Files that usually hold secrets are read only with approval.

use std::{fs, os::unix::fs::symlink};

use haltable::{
    Agent, ApprovalRequest, CallStatus, Decision, ExecuteContext, Rule, model::ScriptedModel,
    tool::IntoTool,
};
use haltable_tools::disk::DiskTool;
use serde_json::json;

use super::{doc_tool, ok, shell, tool};
use crate::support::{assert_has, program::TestHome};

/// A root with `.env` and a key, and with links to them.
fn with_secrets() -> TestHome {
    let home = TestHome::new();
    home.write(".env", "TOKEN=hush");
    home.write(".ssh/work", "hush");
    home.write("src/main.rs", "TOKEN");
    symlink("../.env", home.root().join("src/soft")).unwrap();
    symlink(".ssh", home.root().join("keys")).unwrap();
    fs::hard_link(home.root().join(".env"), home.root().join("src/hard")).unwrap();
    home
}

#[tokio::test]
async fn secrets_are_told_from_their_templates_by_name() {
    let home = &TestHome::new();
    let secret = ".env .env.local .ENV app/.env.production prod.env .env~ example.com.env .netrc \
        .pgpass id_rsa id_ed25519_work tls/example.com.key key.pem.bak .aws/credentials .ssh/work";
    let plain = ".env.example .env.local.sample .env.template example.env .env.dist env.rs \
        .environment id_rsa.pub .ssh/work.pub credentials keys.txt venv/.env/pyvenv.cfg";
    for (paths, status) in [(secret, CallStatus::Denied), (plain, CallStatus::Ok)] {
        for path in paths.split_whitespace() {
            home.write(path, "x");
            let read = tool(home).call(json!({"action": "file_read", "path": path})).await;
            assert_eq!(read.status, status, "{path}: {}", read.output);
        }
    }
}

#[tokio::test]
async fn with_nobody_to_ask_no_tool_reads_a_secret_by_any_path() {
    let home = &with_secrets();
    let absolute = home.root().join(".env");
    let inside = ["./.env", "src/../.env", "src/soft", "src/hard", "keys/work"];
    for path in inside.into_iter().chain(absolute.to_str()) {
        for result in [
            tool(home).call(json!({"action": "file_read", "path": path})).await,
            tool(home).call(json!({"action": "search", "path": path, "pattern": "h"})).await,
            doc_tool(home).call(json!({"action": "text_read", "path": path})).await,
        ] {
            assert_has(&result.output, "nobody to ask");
            assert!(!format!("{result:?}").contains("hush"), "{path}");
        }
    }
    for path in inside {
        let cat = shell(home).call(json!({"commands": format!("cat /work/{path}")})).await;
        assert_has(&cat.output, "usually holds secrets");
    }
    let grep = shell(home).call(json!({"commands": "grep -r TOKEN /work"})).await;
    assert_has(&grep.output, "main.rs:TOKEN");
    assert!(!grep.output.contains("hush"));
}

#[tokio::test]
async fn a_search_passes_over_secrets_and_says_so() {
    let home = &with_secrets();
    assert_eq!(
        ok(home, "search", ".", json!({"pattern": "TOKEN|hush"})).await,
        "src/main.rs:1: TOKEN\n[Files that usually hold secrets, which file_read asks about: 3 passed over.]"
    );
    assert_has(&ok(home, "search", "keys", json!({"pattern": "hush"})).await, "1 passed over");

    let inside = DiskTool::new(home.root().join(".ssh")).into_tool().unwrap();
    let found = inside.call(json!({"action": "search", "path": ".", "pattern": "hush"})).await;
    assert_has(&found.output, "1 passed over");
}

#[tokio::test]
async fn an_approver_is_told_why_and_a_rule_spares_the_question() {
    let home = &with_secrets();
    let cx =
        ExecuteContext::default().with_approver(async |request: ApprovalRequest| {
            match request.preview.or(request.question) {
                Some(reason) if reason.contains("link to `.env`") => Decision::Approve,
                reason => Decision::Deny(format!("{reason:?}")),
            }
        });
    let agent = Agent::builder(ScriptedModel::new([])).tool(tool(home));
    let agent = agent.rule(Rule::allow("disk_tool").action("file_read")).build().unwrap();
    for path in ["src/soft", "src/hard"] {
        let read = json!({"action": "file_read", "path": path});
        let approved = tool(home).call_with(read.clone(), &cx).await;
        assert_eq!(&*approved.output, "TOKEN=hush");
        let allowed = agent.toolbox().execution("disk_tool", read).unwrap().run().await;
        assert_eq!(&*allowed.output, "TOKEN=hush");
    }
}

#[tokio::test]
async fn a_private_key_is_secret_under_any_name_and_code_that_names_one_is_not() {
    let home = &TestHome::new();
    let header = "-----BEGIN PRIVATE KEY-----";
    let body = "QUJD".repeat(16);
    home.write("deploy", format!("{header}\r\n{body}\r\n"));
    home.write("account.json", json!({"private_key": format!("{header}\n{body}\n")}).to_string());
    home.write("parse.py", format!("HEADER = '{header}'\n"));

    let found = ok(home, "search", ".", json!({"pattern": "BEGIN|QUJD"})).await;
    assert!(found.contains("parse.py") && !found.contains(&body), "{found}");
    for path in ["deploy", "account.json"] {
        let read = tool(home).call(json!({"action": "file_read", "path": path})).await;
        assert_has(&read.output, "It needs approval");
    }
}

#[tokio::test]
async fn the_target_of_a_link_with_a_secrets_name_is_secret() {
    let home = &TestHome::new();
    for path in ["conf/local", "conf/absolute", "conf/ssh/work"] {
        home.write(path, "hush");
    }
    home.write("python/pyvenv.cfg", "home");
    symlink("conf/local", home.root().join(".env.local")).unwrap();
    symlink(home.root().join("conf/absolute"), home.root().join("conf/prod.env")).unwrap();
    symlink("conf/ssh", home.root().join(".ssh")).unwrap();
    symlink("python", home.root().join(".env")).unwrap();

    for path in ["conf/local", "conf/absolute", "conf/ssh/work"] {
        for result in [
            tool(home).call(json!({"action": "file_read", "path": path})).await,
            doc_tool(home).call(json!({"action": "text_read", "path": path})).await,
            shell(home).call(json!({"commands": format!("cat /work/{path}")})).await,
        ] {
            assert!(!format!("{result:?}").contains("hush"), "{path}");
        }
    }
    let found = ok(home, "search", ".", json!({"pattern": "h"})).await;
    assert!(found.starts_with("python/pyvenv.cfg:1: home\n[") && found.contains("3 passed over"));
}

async fn is_readable(home: &TestHome, path: &str) -> bool {
    tool(home).call(json!({"action": "file_read", "path": path})).await.is_ok()
}

#[tokio::test]
async fn a_link_counts_from_the_moment_that_it_is_made_moved_or_redirected() {
    let home = &TestHome::new();
    let at = |path: &str| home.root().join(path);
    for path in ["conf/one", "conf/two", "target/unscanned"] {
        home.write(path, "hush");
    }
    let readable =
        async || [is_readable(home, "conf/one").await, is_readable(home, "conf/two").await];
    assert_eq!(readable().await, [true, true]);

    fs::create_dir_all(at("new/deep")).unwrap();
    assert_eq!(readable().await, [true, true]);
    symlink("../../conf/one", at("new/deep/harmless")).unwrap();
    assert_eq!(readable().await, [true, true]);
    fs::rename(at("new/deep/harmless"), at("new/deep/.env")).unwrap();
    assert_eq!(readable().await, [false, true]);
    fs::remove_dir_all(at("new")).unwrap();
    assert_eq!(readable().await, [true, true]);

    symlink("target/hop", at(".env")).unwrap();
    assert_eq!(readable().await, [true, true]);
    symlink("../conf/two", at("target/hop")).unwrap();
    assert_eq!(readable().await, [true, false]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_read_in_an_unchanged_root_lists_no_folder_and_opens_its_file_twice() {
    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

    let home = &TestHome::new();
    home.write("src/main.rs", "fn main() {}");
    home.write("elsewhere/file", "");
    let disk = tool(home);
    let read = json!({"action": "file_read", "path": "src/main.rs", "line_numbers": true});

    // The tests that run meanwhile can push this root out of the process's cache.
    let mut opens = Vec::new();
    for _ in 0..20 {
        let events = inotify::init(CreateFlags::NONBLOCK).unwrap();
        // Closes are watched too, because equal events in a row are merged.
        let flags = WatchFlags::OPEN | WatchFlags::CLOSE_NOWRITE;
        let watches = ["elsewhere", "src/main.rs"]
            .map(|path| inotify::add_watch(&events, home.root().join(path), flags).unwrap());
        assert!(disk.call(read.clone()).await.is_ok());

        let mut buffer = [std::mem::MaybeUninit::uninit(); 1024];
        let mut reader = inotify::Reader::new(&events, &mut buffer);
        let mut counts = [0; 2];
        while let Ok(event) = reader.next() {
            if event.events().contains(inotify::ReadFlags::OPEN) {
                counts[usize::from(event.wd() == watches[1])] += 1;
            }
        }
        opens.push(counts);
    }
    assert!(opens[0] == [1, 2] && opens.contains(&[0, 2]), "{opens:?}");
}
