//! Confined code can commit, but cannot make the user's Git run anything.

use super::*;

const COMMIT: &str = "git -c user.name=A -c user.email=a@example.com commit -qm";

/// A root in which `script` has run on the host, after `git init`.
fn repository(script: &str) -> TestHome {
    let home = TestHome::new();
    let mut shell = Command::new("sh");
    shell.args(["-ec", &format!("git init -q; {script}")]).current_dir(home.root());
    let output = shell.env("HOME", home.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    home
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn add_and_commit_work_and_leave_no_litter() {
    let home = repository("echo a > a; echo hidden > .env; echo hidden > '[a] b.key'");
    let code = format!("git add -A && {COMMIT} One && git checkout -qb fix.env && git ls-files");
    let tool = tool_in(&home);
    assert_eq!(run(&tool, &code).await, "a\n");
    assert_eq!(run(&tool, "git log --format=%s").await, "One\n");
    assert_eq!(names_in(&home.root()), [".env", ".git", "[a] b.key", "a"]);
    assert_eq!(home.read(".git/commondir"), None);
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn the_hooks_and_settings_of_every_repository_are_read_only() {
    let home = repository(&format!(
        "{COMMIT} One --allow-empty; git worktree add -q tree; git init -q deep/nested
        mkdir .git/modules; git init -q --separate-git-dir .git/modules/logs module
        touch check shared.conf; ln -s ../../check .git/hooks/pre-push
        mkdir deep/nested/own; git -C deep/nested config core.hooksPath own
        git config include.path ../shared.conf; git init -q --template= bare-bones"
    ));
    let refused = [
        "git config core.pager x",
        "echo >> .git/config",
        "touch .git/hooks/pre-commit",
        "mv .git/hooks .git/old",
        "mv .git old",
        "echo >> check",
        "echo >> shared.conf",
        "echo >> tree/.git",
        "echo >> .git/worktrees/tree/commondir",
        "echo >> deep/nested/.git/config",
        "touch deep/nested/own/pre-commit",
        "mv deep old",
        "rm module/.git",
        "echo >> .git/modules/logs/config",
        "mv .git/modules .git/old",
        "ln .git/config alias",
        "mkdir -p bare-bones/.git/hooks && touch bare-bones/.git/hooks/pre-commit",
    ];
    assert_all_fail(&tool_in(&home), &refused).await;
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn what_would_send_git_to_new_hooks_or_settings_is_set_aside() {
    let home = repository("");
    let code = "mkdir other linked
        git init -q nested; git -C nested config core.fsmonitor ./program
        git init -q sly; echo '[core] fsmonitor = ./program' >> sly/.git/config
        printf '[core]\\npager = x\\n' > .git/config.worktree
        echo 'gitdir: /tmp/elsewhere' > linked/.git; echo ../other > .git/commondir; chmod 100 .git";
    let output = run(&tool_in(&home), code).await;
    for path in [
        ".git/commondir",
        ".git/config.worktree",
        "linked/.git",
        "nested/.git/config",
        "sly/.git/config",
    ] {
        assert!(!home.root().join(path).exists(), "{path}: {output}");
        assert_has(&output, &format!("`{path}` is protected"));
    }
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn a_new_repository_with_ordinary_settings_is_kept() {
    let home = TestHome::new();
    let code = format!(
        "git init -qb main && {COMMIT} One --allow-empty && git clone -q . copy && git worktree add -q tree"
    );
    assert_eq!(run(&tool_in(&home), &code).await, NO_OUTPUT);
    assert_eq!(run(&tool_in(&home), "git -C tree log --format=%s").await, "One\n");
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn no_folder_shelters_a_new_repository_from_the_check() {
    let home = repository("");
    let folders = ["node_modules/a", ".git/objects/b", "locked/twice/c"];
    let code = format!(
        "for f in {}; do git init -q $f; git -C $f config core.fsmonitor ./program; done
        chmod 100 locked/twice locked",
        folders.join(" ")
    );
    let output = run(&tool_in(&home), &code).await;
    for folder in folders {
        assert_eq!(home.read(&format!("{folder}/.git/config")), None, "{folder}");
        assert_has(&output, &format!("`{folder}/.git/config` is protected"));
    }
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn a_tracked_secret_stays_hidden_and_as_it_was_committed() {
    let home = repository(&format!("echo old > .env; git add .env; {COMMIT} One; echo new > .env"));
    let tool = tool_in(&home);
    assert_all_fail(&tool, &["cat .env", "git add .env"]).await;
    let code =
        format!("touch a; git add -A -- ':!.env' && {COMMIT} Two && git show HEAD:.env HEAD:a");
    assert_eq!(run(&tool, &code).await, "old\n");
}
