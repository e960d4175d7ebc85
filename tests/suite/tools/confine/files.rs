//! What confined code can read and write.

use std::os::unix::fs::symlink;

use haltable::store::SqliteStore;

use super::*;

const SECRET: &str = "made-up-4409";

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn code_changes_only_the_root_and_reads_only_what_is_named() {
    let home = TestHome::new();
    home.write("../private/note", SECRET);
    home.write("../shared/note", "shared\n");
    symlink("../private/note", home.root().join("link")).unwrap();
    let tool = tool_of(ConfinedEval::new(home.root()).read(home.path().join("shared")));

    let code =
        "echo in > in; echo out > ../out; cat ../shared/note; echo a > ~/a; echo b > $(mktemp)";
    assert_eq!(run(&tool, code).await, "shared\n");
    assert_eq!(names_in(&home.root()), ["in", "link"]);
    assert_eq!(names_in(home.path()), ["private", "root", "shared"]);
    let refused =
        ["cat ../private/note", "cat link", "touch ../shared/note", "cat ~/a", "test -w /"];
    assert_all_fail(&tool, &refused).await;
    assert_all_fail(&tool, &["test -w /usr", "test -w /etc", "ls /var"]).await;
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn secret_files_are_hidden_under_any_name() {
    let home = TestHome::new();
    for path in [".env", "a/b/server.key", ".aws/credentials", "values", "../shared/.env", "store"]
    {
        home.write(path, SECRET);
    }
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}{SECRET}", "A".repeat(100));
    home.write("account.json", key);
    home.write(".env.example", "example\n");
    home.write("node_modules/roots/bundle.pem", "public\n");
    symlink("values", home.root().join("prod.env")).unwrap();
    fs::hard_link(home.root().join(".env"), home.root().join("a/copy.rs")).unwrap();
    let driver = ConfinedEval::new(home.root()).read(home.path().join("shared"));
    let tool = tool_of(driver.hide(home.root().join("store")));

    let output = run(&tool, "find . ../shared ! -type d -exec cat {} +").await;
    assert!(!output.contains(SECRET) && output.contains("example") && output.contains("public"));
    let refused = ["echo > .env", "rm .env", "mv .env x", "ln .env x", "mv .aws x", "mv a/b a/c"];
    assert_all_fail(&tool, &refused).await;
    assert_eq!(home.read(".env").unwrap(), SECRET);
    // The folders around a secret are otherwise as any other.
    assert_eq!(run(&tool, "touch a/b/x && ln a/b/x y").await, NO_OUTPUT);
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn a_secret_is_hidden_from_the_next_call_on_and_no_locked_folder_shelters_it() {
    let home = TestHome::new();
    home.write("a/b/note", "");
    let tool = tool_in(&home);
    run(&tool, "true").await;
    home.write("a/b/.env", SECRET);
    assert_all_fail(&tool, &["cat a/b/.env"]).await;

    for mode in ["300", "600"] {
        run(&tool, &format!("chmod {mode} a")).await;
        assert!(!run(&tool, "chmod 700 a; cat a/b/.env").await.contains(SECRET));
        assert!(
            Command::new("chmod").arg("700").arg(home.root().join("a")).status().unwrap().success()
        );
    }
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn the_agents_settings_cannot_be_changed_replaced_or_created() {
    let home = TestHome::new();
    for path in ["team/agent.toml", "docs/rules.md", "sub/.mcp.json"] {
        home.write(path, "mine");
    }
    symlink("docs/rules.md", home.root().join("AGENTS.md")).unwrap();
    let code = "for f in team/agent.toml AGENTS.md sub/.mcp.json; do echo new > $f; rm -f $f; done
        mv team old; mv docs old; echo new > AGENTS.md; echo new > .mcp.json
        mkdir elsewhere; echo new > elsewhere/b.toml; ln -s elsewhere later; chmod 500 .";
    let agent = agent_calling(tool_in(&home), shell(code))
        .protect(home.root().join("team/agent.toml"))
        .protect(home.root().join("later/b.toml"));
    let output = results_of(agent).await.1.concat();

    for path in ["team/agent.toml", "AGENTS.md", "sub/.mcp.json"] {
        assert_eq!(home.read(path).unwrap(), "mine", "{path}");
    }
    assert_eq!((home.read(".mcp.json"), home.read("later/b.toml")), (None, None));
    assert_has(&output, "`.mcp.json` is protected from code in the sandbox, and was renamed");
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn a_folder_that_would_open_the_sandbox_is_refused() {
    let home = TestHome::new();
    symlink(home.path(), home.root().join("link")).unwrap();
    let driver = || ConfinedEval::new(home.root());
    for (driver, reason) in [
        (ConfinedEval::new("/usr"), "would confine nothing"),
        (driver().read("/"), "would confine nothing"),
        (driver().read(home.root().join("link")), "is a link in the root folder"),
        (driver().read(home.path().join("missing")), "cannot be opened"),
    ] {
        assert_has(&driver.check().await.unwrap_err().to_string(), reason);
        let result = tool_of(driver).call(shell("true")).await;
        assert_eq!(result.status, CallStatus::Error);
        assert_has(&result.output, reason);
    }
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn more_secret_files_than_can_be_hidden_stop_the_call() {
    let home = TestHome::new();
    for index in 0..1501 {
        home.write(&format!("{index}.key"), "");
    }
    let result = tool_in(&home).call(shell("touch made")).await;
    assert_has(&result.output, "more than 1500 secret or protected paths");
    assert_eq!(home.read("made"), None);
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn a_session_store_can_be_neither_read_nor_forged_even_if_nobody_names_it() {
    let home = TestHome::new();
    home.write("../shared/note", "");
    let paths = [home.root().join("own.db"), home.path().join("shared/other.db")];
    let _stores = paths.map(|path| SqliteStore::open(path).unwrap());
    home.write("../shared/other.db-undo/log", SECRET);
    let tool = tool_of(ConfinedEval::new(home.root()).read(home.path().join("shared")));

    let refused = [
        "cat own.db",
        "cat own.db-wal",
        "echo > own.db-journal",
        "mkdir -p own.db-undo/sessions",
        "rmdir own.db-undo",
        "mv own.db-owners x",
        "cat ../shared/other.db-wal",
        "cat ../shared/other.db-undo/log",
    ];
    assert_all_fail(&tool, &refused).await;
    SqliteStore::open(home.root().join("own.db")).unwrap();
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn a_hidden_path_cannot_be_supplied_or_redirected() {
    let home = TestHome::new();
    home.write("../real", SECRET);
    symlink("../real", home.root().join("link")).unwrap();
    let driver = ConfinedEval::new(home.root()).hide(home.root().join("link"));
    let tool = tool_of(driver.hide(home.root().join("later")));
    run(&tool, "rm link; echo forged | tee link > later").await;
    assert_eq!((home.read("link").unwrap().as_str(), home.read("later")), (SECRET, None));
}
