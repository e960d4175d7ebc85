//! Undo in a cluster, whose processes may or may not share the folder of copies.

use std::fs;

use super::*;
use crate::support::{assert_has, project::tree};

#[tokio::test]
#[cfg_attr(
    not(all(service = "postgres", service = "temporal")),
    ignore = "needs PostgreSQL and Temporal"
)]
async fn another_worker_undoes_a_run_unless_it_lacks_the_copies() {
    let cluster = Cluster::with(Server::from_fn(obey), 2, &["--yes"]);
    let [ann, other] = cluster.clients();
    cluster.home.write("a", "old\n");
    let (session, mut events) = ann.run("$ echo new >a").await;
    let run = events.event("run_finished").await["run"].clone();
    let diff = format!("{session}/runs/{}/diff", run.as_str().unwrap());
    assert_eq!(other.get(&diff).await.body["files"][0]["diff"], "@@ -1 +1 @@\n-old\n+new\n");
    cluster.emptied().await;

    let home = cluster.home.path();
    let folder =
        home.join(tree(home).into_keys().find(|path| path.ends_with("postgres-undo")).unwrap());
    fs::rename(&folder, home.join("away")).unwrap();
    let undo = json!({"type": "undo"});
    for answer in [other.get(&diff).await, other.command(&session, undo).await] {
        assert_has(answer.body["error"]["message"].as_str().unwrap(), "another machine");
    }
    cluster.emptied().await;
    fs::rename(home.join("away"), &folder).unwrap();

    let fork = other.post(&format!("{session}/fork"), json!({"before": run, "undo": true})).await;
    assert_eq!(fork.body["undone"]["restored"], json!(["a"]), "{}", fork.body);
    assert_eq!(cluster.home.read("a").unwrap(), "old\n");
}
