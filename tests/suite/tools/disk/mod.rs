//! `disk_tool` on real files.

mod approvals;
mod code;
mod databases;
mod edits;
mod finding;
mod roots;
mod rules;
mod secrets;

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use haltable::{CallResult, CallStatus, Decision, DynTool, ExecuteContext, tool::IntoTool};
use haltable_tools::{bash::BashTool, disk::DiskTool, doc::DocTool};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::{Value, json};

use crate::support::{assert_has, program::TestHome};

fn tool(home: &TestHome) -> DynTool {
    DiskTool::new(home.root()).into_tool().unwrap()
}

fn doc_tool(home: &TestHome) -> DynTool {
    DocTool::new(home.root()).into_tool().unwrap()
}

/// A shell that sees the root at `/work`.
fn shell(home: &TestHome) -> DynTool {
    BashTool::new().mount(home.root(), "/work").into_tool().unwrap()
}

async fn call(home: &TestHome, action: &str, path: &str, mut more: Value) -> CallResult {
    more["action"] = action.into();
    more["path"] = path.into();
    tool(home)
        .call_with(more, &ExecuteContext::default().with_approver(async |_| Decision::Approve))
        .await
}

async fn ok(home: &TestHome, action: &str, path: &str, more: Value) -> String {
    let result = call(home, action, path, more).await;
    assert_eq!(result.status, CallStatus::Ok, "{action} {path}: {}", result.output);
    result.output.to_string()
}

async fn fails(home: &TestHome, action: &str, path: &str, more: Value, words: &str) {
    let result = call(home, action, path, more).await;
    assert_eq!(result.status, CallStatus::Error, "{action} {path}: {}", result.output);
    assert_has(&result.output, words);
}

fn replace(old: &str, new: &str) -> Value {
    json!({"old_text": old, "new_text": new})
}

#[tokio::test]
async fn files_and_directories_are_made_listed_moved_and_deleted() {
    let home = &TestHome::new();
    ok(home, "file_create", "a/one.txt", json!({"text": "1"})).await;
    ok(home, "directory_create", "a/b/c", json!({})).await;
    ok(home, "file_move", "a/one.txt", json!({"destination": "a/new/two.txt"})).await;
    ok(home, "directory_move", "a", json!({"destination": "z"})).await;
    assert_eq!(ok(home, "directory_list", "z", json!({})).await, "b/\nnew/");
    assert_eq!(home.read("z/new/two.txt").unwrap(), "1");

    ok(home, "file_delete", "z/new/two.txt", json!({})).await;
    fails(home, "file_delete", "z", json!({}), "Use directory_delete").await;
    fails(home, "directory_delete", "z", json!({}), "not empty").await;
    ok(home, "directory_delete", "z/", json!({"all": true})).await;
    assert_has(&ok(home, "directory_list", ".", json!({})).await, "empty");
}

#[tokio::test]
async fn only_reading_needs_no_approval_and_a_missing_parameter_is_named_before_that() {
    let home = TestHome::new();
    let call = async |action| tool(&home).call(json!({"action": action, "path": "."})).await;
    assert_eq!(call("directory_list").await.status, CallStatus::Ok);
    assert_eq!(call("directory_create").await.status, CallStatus::Denied);
    assert_has(
        &call("file_replace").await.output,
        r#""file_replace" needs `old_text` and `new_text`"#,
    );
}

#[tokio::test]
async fn a_call_that_would_not_do_what_was_meant_is_refused() {
    let home = &TestHome::new();
    home.write("d/a", "a");
    fails(home, "file_write", "b", json!({"content": "x"}), r#""file_write" needs `text`"#).await;
    fails(home, "file_move", "d/a", json!({"destination": "new/"}), "Add the file's name").await;
    fails(home, "directory_move", "d", json!({"destination": "./d/e/f"}), "into itself").await;
    assert_eq!(ok(home, "search", ".", json!({"pattern": ""})).await, "d/a:1: a");
}

#[tokio::test]
async fn no_action_leaves_the_root() {
    let home = &TestHome::new();
    let private = home.path().join("private");
    fs::write(&private, "not yours").unwrap();
    home.write("own", "yours");
    symlink("..", home.root().join("up")).unwrap();
    symlink(&private, home.root().join("link")).unwrap();

    let absolute = private.to_str().unwrap();
    let back_out = format!("{}/../private", home.root().display());
    let more = |action: &str| match action {
        "file_write" | "file_create" => json!({"text": "x"}),
        "file_move" | "directory_move" => json!({"destination": "taken"}),
        "file_replace" => json!({"old_text": "not", "new_text": ""}),
        "directory_delete" => json!({"all": true}),
        "search" | "file_find" => json!({"pattern": "yours"}),
        _ => json!({}),
    };
    for path in ["../private", "up/private", absolute, &back_out] {
        let actions = tool(home).parameters()["properties"]["action"]["enum"].clone();
        for action in actions.as_array().unwrap() {
            let action = action.as_str().unwrap();
            fails(home, action, path, more(action), "outside the root").await;
        }
        fails(home, "file_move", "own", json!({"destination": path}), "outside the root").await;
    }
    fails(home, "file_read", "link", json!({}), "outside the root").await;
    fails(home, "file_write", "link", more("file_write"), "outside the root").await;
    assert_eq!(ok(home, "search", ".", more("search")).await, "own:1: yours");
    assert_eq!(fs::read_to_string(private).unwrap(), "not yours");
    assert_eq!(
        ok(home, "file_read", home.root().join("own").to_str().unwrap(), json!({})).await,
        "yours"
    );
}

#[tokio::test]
async fn a_recursive_delete_spares_the_root_and_what_links_lead_to() {
    let home = &TestHome::new();
    home.write("keep/file", "kept");
    home.write("gone/deep/file", "");
    symlink("../keep", home.root().join("gone/link")).unwrap();
    for path in [".", "", "keep/..", "gone/link/", "gone/link/.", home.root().to_str().unwrap()] {
        assert_eq!(
            call(home, "directory_delete", path, json!({"all": true})).await.status,
            CallStatus::Error,
            "{path}"
        );
    }
    ok(home, "directory_delete", "gone", json!({"all": true})).await;
    assert_eq!(ok(home, "search", ".", json!({"pattern": ""})).await, "keep/file:1: kept");
}

#[tokio::test]
async fn create_and_move_overwrite_nothing() {
    let home = &TestHome::new();
    home.write("a", "a");
    home.write("b", "b");
    fails(home, "file_create", "a", json!({"text": "x"}), "`a` exists already").await;
    fails(home, "file_move", "a", json!({"destination": "b"}), "`b` exists already").await;
    assert_eq!([home.read("a").unwrap(), home.read("b").unwrap()], ["a", "b"]);
}

#[tokio::test]
async fn a_write_replaces_the_file_at_once_and_keeps_its_permissions_and_links() {
    let home = &TestHome::new();
    home.write("run.sh", "old");
    let script = home.root().join("run.sh");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o750)).unwrap();
    symlink("run.sh", home.root().join("link")).unwrap();
    let reader = fs::File::open(&script).unwrap();

    ok(home, "file_write", "link", json!({"text": "new"})).await;
    assert_eq!(
        [std::io::read_to_string(reader).unwrap(), home.read("run.sh").unwrap()],
        ["old", "new"]
    );
    assert_eq!(fs::metadata(script).unwrap().permissions().mode() & 0o777, 0o750);
    assert_eq!(ok(home, "directory_list", ".", json!({})).await, "link (a symbolic link)\nrun.sh");
}

#[tokio::test]
async fn a_replace_needs_one_match_and_keeps_every_other_byte() {
    let home = &TestHome::new();
    home.write("f", b"\xef\xbb\xbfa\r\nb\r\ncaf\xe9\nb\nzzz");
    fails(home, "file_replace", "f", replace("q", "x"), "does not occur").await;
    fails(home, "file_replace", "f", replace("b", "x"), "occurs 2 times").await;
    fails(home, "file_replace", "f", replace("zz", "x"), "occurs 2 times").await;

    ok(home, "file_replace", "f", replace("a\nb", "1\nb")).await;
    ok(home, "file_replace", "f", json!({"old_text": "b", "new_text": "2\n3", "all": true})).await;
    assert_eq!(
        fs::read(home.root().join("f")).unwrap(),
        b"\xef\xbb\xbf1\r\n2\r\n3\r\ncaf\xe9\n2\n3\nzzz"
    );
}

#[tokio::test]
async fn a_change_is_previewed_as_a_diff() {
    let home = TestHome::new();
    home.write("f", "one\ntwo\n");
    let arguments =
        json!({"action": "file_replace", "path": "f", "old_text": "two", "new_text": "2"});
    assert_eq!(
        tool(&home).preview(&arguments).await.unwrap(),
        "--- f\n+++ f\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n"
    );
    assert_has(
        &tool(&home)
            .preview(&json!({"action": "file_write", "path": "f", "text": "seen\0"}))
            .await
            .unwrap(),
        "+seen",
    );
    assert_eq!(home.read("f").unwrap(), "one\ntwo\n");
}

#[tokio::test]
async fn a_read_takes_a_range_of_lines_and_cuts_a_large_file() {
    let home = &TestHome::new();
    home.write("f", (1..=100_000).map(|line| format!("zeile {line} 世界\n")).collect::<String>());
    assert_eq!(
        ok(home, "file_read", "f", json!({"offset": 70_000, "limit": 1})).await,
        "zeile 70000 世界\n[More follows from line 70001.]"
    );
    fails(home, "file_read", "f", json!({"offset": 100_001}), "has 100000 lines").await;

    let whole = ok(home, "file_read", "f", json!({})).await;
    assert!(
        whole.len() <= 64 * 1024 && whole.starts_with("zeile 1 ") && !whole.contains('\u{fffd}')
    );
    assert_has(&whole, "zeile 100000 世界\n[Lines 1 to 100000, cut.");
}

#[tokio::test]
async fn text_is_read_however_it_was_saved_and_the_rest_is_described() {
    let home = &TestHome::new();
    mknodat(CWD, home.root().join("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    assert_has(&ok(home, "file_read", "fifo", json!({})).await, "is a FIFO");
    fails(home, "file_write", "fifo", json!({"text": "x"}), "is a FIFO").await;

    let utf16: Vec<_> = "\u{feff}café".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, shown) in [
        ("\u{feff}café".as_bytes(), "café"),
        (&utf16, "café"),
        (b"caf\xe9 noir", "caf\u{fffd} noir\n[\u{fffd} may stand for bytes that are not UTF-8.]"),
        (b"\x7fELF\x02\x01\x01\0\0", "`f` is a binary file, so it was not read."),
        (b"", "[The file is empty.]"),
    ] {
        home.write("f", bytes);
        assert_eq!(ok(home, "file_read", "f", json!({})).await, shown);
    }
}

#[tokio::test]
async fn a_search_honours_gitignore_at_every_level_and_is_bounded() {
    let home = &TestHome::new();
    home.write(".gitignore", "\u{feff}*.log\r\n/src/built/\r\n");
    home.write("src/.gitignore", "!keep.log");
    for path in ["a.log", ".git/config", "src/built/x", "src/b.log", "src/keep.log", "src/main.rs"]
    {
        home.write(path, "first\r\nneedle\r\n");
    }
    home.write("src/binary", "needle\0");
    for path in [".", "src", "./src/"] {
        assert_eq!(
            ok(home, "search", path, json!({"pattern": "^ne+dle$"})).await,
            "src/keep.log:2: needle\nsrc/main.rs:2: needle"
        );
    }
    fails(home, "search", ".", json!({"pattern": "("}), "no valid regex").await;

    home.write("many", "needle\n".repeat(100_000));
    assert!(
        ok(home, "search", "many", json!({"pattern": "needle"}))
            .await
            .ends_with("Narrow `path` or `pattern`.]")
    );
}
