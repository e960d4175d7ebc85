//! Finding files and lines, and what a path that is missing was meant to be.

use haltable::{Agent, Rule, model::ScriptedModel};

use super::*;

fn project() -> TestHome {
    let home = TestHome::new();
    home.write(".gitignore", "built/\n");
    for path in ["a.rs", "src/main.rs", "src/deep/b.rs", "src/c.toml", "built/d.rs", ".git/e.rs"] {
        home.write(path, "");
    }
    home
}

/// Makes a call under one rule, with everything else approved.
async fn under(rule: Rule, home: &TestHome, arguments: Value) -> String {
    let agent = Agent::builder(ScriptedModel::new([])).tool(tool(home)).rule(rule).approve_all();
    let execution = agent.build().unwrap().toolbox().execution("disk_tool", arguments).unwrap();
    execution.run().await.output.to_string()
}

#[tokio::test]
async fn a_glob_finds_the_files_that_git_does_not_ignore_without_approval() {
    let home = &project();
    for (path, pattern, found) in [
        (".", "*.rs", "a.rs\nsrc/deep/b.rs\nsrc/main.rs"),
        (".", "./*.rs", "a.rs"),
        (".", "src/*.{rs,toml}", "src/c.toml\nsrc/main.rs"),
        ("src", "deep/", "src/deep/b.rs"),
        ("src", "src/**/b.rs", "src/deep/b.rs"),
    ] {
        let arguments = json!({"action": "file_find", "path": path, "pattern": pattern});
        assert_eq!(&*tool(home).call(arguments).await.output, found, "{pattern}");
    }

    for (limit, is_complete) in [(2, false), (3, true)] {
        let found = call(home, "file_find", ".", json!({"pattern": "*.rs", "limit": limit})).await;
        assert_eq!(found.data["paths"].as_array().unwrap().len(), limit);
        assert_eq!(found.data["complete"], is_complete);
    }
    fails(home, "file_find", ".", json!({"pattern": "[a"}), "no valid glob").await;
    fails(home, "file_find", "a.rs", json!({"pattern": "*"}), "not a directory").await;
}

#[tokio::test]
async fn neither_a_glob_nor_a_suggestion_names_what_is_secret_or_covered_by_a_rule() {
    let home = &project();
    home.write("server.pem", "");
    symlink("src/deep", home.root().join("short")).unwrap();
    let deny = || Rule::deny("disk_tool").action("file_read").pattern("src/deep/**");

    let find = json!({"action": "file_find", "path": ".", "pattern": "*.{rs,pem}"});
    let found = under(deny(), home, find).await;
    assert!(found.starts_with("a.rs\nsrc/main.rs\n[") && !found.contains("pem"), "{found}");
    for path in ["b.rs", "shrt/b.rs", "src/deeep/b.rs", "server.pen"] {
        let said = under(deny(), home, json!({"action": "file_read", "path": path})).await;
        assert!(said.ends_with("directory_list shows what does."), "{said}");
    }

    let no_lists = Rule::deny("disk_tool").action("directory_list");
    let said = under(no_lists, home, json!({"action": "file_read", "path": "main.rs"})).await;
    assert!(!said.contains("src"), "{said}");
}

#[tokio::test]
async fn a_missing_path_is_answered_with_those_like_it() {
    let home = &project();
    home.write("Shot 9.41\u{202f}AM.txt", "");
    home.write("cafe\u{301}/menu\u{2019}s.txt", "");
    let absolute = home.root().join("src/mian.rs");
    for (typed, meant) in [
        ("Shot 9.41 AM.txt", "`Shot 9.41\u{202f}AM.txt`"),
        ("Shot 9.41 AM.txt", r#""Shot 9.41\u202fAM.txt""#),
        ("caf\u{e9}/menu's.txt", "`cafe\u{301}/menu\u{2019}s.txt`"),
        ("SRC/Main.rs", "`src/main.rs`"),
        ("src/c.yaml", "`src/c.toml`"),
        ("lib/b.rs", "`src/deep/b.rs`"),
        (absolute.to_str().unwrap(), "`src/main.rs`"),
    ] {
        fails(home, "file_read", typed, json!({}), meant).await;
        fails(home, "file_delete", typed, json!({}), meant).await;
        let read = doc_tool(home).call(json!({"action": "text_read", "path": typed})).await;
        assert_has(&read.output, meant);
    }
    assert!(!call(home, "file_read", "other.txt", json!({})).await.output.contains("mean"));
}

#[tokio::test]
async fn a_search_shows_context_once_and_stops_at_its_limit() {
    let home = &TestHome::new();
    home.write("f", "a\nhit\nhit\nb\nc\nd\nhit");
    let search = async |more| call(home, "search", ".", more).await;

    let all = search(json!({"pattern": "hit", "context": 1, "limit": 3})).await;
    assert_eq!(&*all.output, "f-1- a\nf:2: hit\nf:3: hit\nf-4- b\n--\nf-6- d\nf:7: hit");
    assert_eq!(all.data["matches"].as_array().unwrap().len(), 3);
    assert_eq!(all.data["context"][0], json!({"path": "f", "line": 1, "text": "a"}));

    let some = search(json!({"pattern": "hit", "context": 1, "limit": 2})).await;
    assert_has(&some.output, "f-4- b\n[There are more matches.");
    assert_eq!((&all.data["complete"], &some.data["complete"]), (&json!(true), &json!(false)));
}

#[tokio::test]
async fn a_failed_replace_quotes_nothing_that_may_not_be_read() {
    let home = &TestHome::new();
    home.write(".env", "TOKEN = hush");
    home.write("plans", "TOKEN = hush");
    let deny_reads = || Rule::deny("disk_tool").action("file_read");
    for (path, rule, is_quoted) in [
        ("plans", deny_reads().pattern("other"), true),
        (".env", deny_reads().pattern("other"), false),
        ("plans", deny_reads().pattern("plans"), false),
        ("plans", deny_reads(), false),
    ] {
        let edit =
            json!({"action": "file_replace", "path": path, "old_text": "TOKEN=", "new_text": ""});
        let said = under(rule, home, edit).await;
        assert_eq!(said.contains("hush"), is_quoted, "{said}");
    }
}
