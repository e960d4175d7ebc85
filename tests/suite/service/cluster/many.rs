//! Lists, admins, the overview and late watchers in a cluster.

use super::{
    super::many::{OPTIONS, obey_more, scenarios},
    *,
};

#[tokio::test]
#[cfg_attr(
    not(all(service = "postgres", service = "temporal")),
    ignore = "needs PostgreSQL and Temporal"
)]
async fn many_sessions_are_operated_as_on_one_machine() {
    let cluster = Cluster::with(Server::from_fn(obey_more), 2, OPTIONS);
    let [first, second] = cluster.clients();
    scenarios::lists_and_the_overview(&first).await;
    scenarios::an_admin(&second).await;
    scenarios::a_late_watcher(&first, &cluster.home).await;
}
