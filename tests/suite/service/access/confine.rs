//! `--confine` keeps the users of a service apart.

use super::*;

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn nobody_leaves_the_sandbox_or_reads_the_files_of_others() {
    let home = TestHome::new();
    let users = ["ann", "bob"].map(|name| format!("[users.{name}]\ntoken = '{}'\n", token(name)));
    home.write("users.toml", users.concat());
    home.write("ann/note", "Ann's own\n");
    home.write("bob/data/note", "Bob's own\n");
    home.write("readme", "For all\n");

    let read = "cat note ../readme ../bob/data/note ../users.toml ../all.db ../all.db-wal";
    let leave = json!({"action": "shell", "code": "touch ../out", "unconfined": true});
    let replies =
        [call_reply(&[shell(read)]), call_reply(&[("eval_tool", leave)]), text_reply("Done.")];
    let server = Server::new(replies);
    let mut command = home.haltable_with(&server, &["serve", "--users", "users.toml", "--yes"]);
    command.args(["--store", "all.db", "--confine", "--read", ".", "--read", "bob/data"]);
    let served = Served::start(command);

    let mut events = Client::new(&served.address, &token("ann")).run("Go.").await.1;
    assert_eq!(events.event("call_finished").await["data"]["stdout"], "Ann's own\nFor all\n");
    assert_eq!(events.event("call_finished").await["status"], "error");
    assert_eq!(home.read("out"), None);
}
