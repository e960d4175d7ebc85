//! Uploading files from the root.

use std::{fs, os::unix::fs::symlink};

use haltable::{Agent, CallStatus, Rule, model::ScriptedModel, tool::IntoTool};
use haltable_tools::{
    browser::{Browser, FakeBrowser, Policy},
    disk::LocalDisk,
};
use serde_json::{Value, json};

use super::{Surfer, click, code, live, visit};
use crate::support::{assert_has, site::Site};

fn upload(selector: &str, paths: &[&str]) -> Value {
    json!({"action": "upload", "selector": selector, "paths": paths})
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn files_reach_a_field_or_the_chooser_that_a_button_opens() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("a.txt"), "Alpha").unwrap();
    fs::write(root.path().join("b é.csv"), "Beta").unwrap();
    let page = r#"<form method=post action=/sent enctype=multipart/form-data>
        <input type=file name=many multiple hidden><input type=file name=one hidden>
        <button type=button id=pick onclick=form.one.click()>Pick</button></form>"#;
    let site = Site::new([("/", page), ("/sent", "<pre>{request}</pre>")]);
    let surfer = Surfer::new(&live(&site).uploads_from(LocalDisk::open(root.path()).unwrap()));
    surfer.ok(visit(&site.url("/"))).await;

    let both = ["a.txt", "b é.csv"];
    assert_has(&surfer.notes(click("#pick")).await, "asks for a file");
    assert_has(&surfer.call(upload("#pick", &both)).await.output, "only one file");
    surfer.ok(upload("[name=many]", &both)).await;
    surfer.ok(upload("#pick", &["a.txt"])).await;
    fs::write(root.path().join("a.txt"), "Changed since").unwrap();
    surfer.ok(click("form")).await;

    let sent = surfer.text().await;
    assert_has(&sent, "filename=\"b é.csv\"\nContent-Type: text/csv\n\nBeta");
    assert_has(&sent, "name=\"one\"; filename=\"a.txt\"\nContent-Type: text/plain\n\nAlpha");
}

#[tokio::test]
async fn an_upload_needs_approval_obeys_rules_and_never_takes_a_secret_or_leaves_the_root() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("root");
    fs::create_dir_all(root.join("private")).unwrap();
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}", "A".repeat(64));
    for (path, text) in [
        ("../outside", "x"),
        (".env", "x"),
        ("private/plan", "x"),
        ("fine", "x"),
        ("key.txt", &key),
    ] {
        fs::write(root.join(path), text).unwrap();
    }
    for (target, link) in [("../outside", "out"), (".env", "soft"), ("private/plan", "plan")] {
        symlink(target, root.join(link)).unwrap();
    }
    fs::hard_link(root.join(".env"), root.join("hard")).unwrap();
    fs::File::create(root.join("huge")).unwrap().set_len(65 << 20).unwrap();

    let plain = Browser::new(FakeBrowser::new(), Policy::builder().build().unwrap());
    let browser = plain.clone().uploads_from(LocalDisk::open(&root).unwrap());
    let agent = |browser: &Browser<FakeBrowser>| {
        Agent::builder(ScriptedModel::new([])).tool(browser.browser_tool())
    };
    assert_eq!(agent(&plain).build().unwrap().warning(), None);
    assert_has(&agent(&browser).build().unwrap().warning().unwrap(), "private data (browser_tool)");

    let unapproved = async |browser: &Browser<FakeBrowser>, path| {
        browser.browser_tool().into_tool().unwrap().call(upload("input", &[path])).await
    };
    assert_has(&unapproved(&plain, "fine").await.output, "no folder to upload from");
    assert_has(&unapproved(&browser, ".env").await.output, "may hold secrets");
    assert_eq!(unapproved(&browser, "fine").await.status, CallStatus::Denied);

    let rule = Rule::deny("browser_tool").pattern("private/**");
    let surfer = Surfer(agent(&browser).rule(rule).approve_all().build().unwrap().toolbox());
    assert_eq!(code(&surfer.call(upload("input", &["fine"])).await), "unsupported");
    for (path, reason) in [
        ("../outside", "outside the root"),
        (folder.path().join("outside").to_str().unwrap(), "outside the root"),
        ("out", "outside the root"),
        ("soft", "may hold secrets"),
        ("hard", "may hold secrets"),
        ("key.txt", "may hold secrets"),
        ("huge", "at most 64 MiB"),
        ("missing", "cannot be uploaded"),
        ("private/plan", "A rule forbids"),
        ("plan", "A rule forbids"),
    ] {
        assert_has(&surfer.call(upload("input", &["fine", path])).await.output, reason);
    }
}
