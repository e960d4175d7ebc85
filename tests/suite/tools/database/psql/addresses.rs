//! Which server, user and database a connection string leads to.

use std::{collections::HashSet, net::TcpListener};

use haltable::{Runtime, store::PostgresStore};

use super::*;

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn parameters_replace_the_urls_parts_and_defaults_fill_the_rest() {
    let site = Site::new();
    let system_user = site.run("id", &["-un"], "").1.trim().to_owned();
    site.server
        .query(&format!(r#"CREATE USER "a@b/c" PASSWORD 'p?w:d'; CREATE USER "{system_user}""#))
        .await;
    site.server.query(r#"CREATE DATABASE "a@b/c""#).await;
    site.write("services", 0o600, "# Ours.\r\n[other]\r\nport=x\r\n[shop]\r\n  dbname=template1\r\ndbname=none\r\npassword=$PASSWORD\r\n[bad]\nport\n");

    site.assert_as_psql(&format!(
        "plain tester postgres socket | postgres://localhost/postgres?host=$FOLDER
        plain tester postgres socket | postgres://$ESCAPED_FOLDER:$PORT
        plain tester template1 $PORT | postgres://x@$ESCAPED_FOLDER:1/y?host=127.0.0.1&port=$PORT&user=tester&dbname=template1
        plain a@b/c a@b/c | postgres://a%40b%2Fc:p?w:d@127.0.0.1 | -PGDATABASE
        plain a@b/c a@b/c | postgres://127.0.0.1/?user=a@b/c&password=p%3Fw:d&dbname=a@b/c
        plain {system_user} postgres socket | host=$FOLDER | -PGUSER
        plain tester postgres $PORT | hostaddr=127.0.0.1 | -PGHOST
        plain tester postgres $PORT | host=$FOLDER hostaddr=127.0.0.1
        plain tester postgres $PORT Asia/Tokyo | postgres:// | PGTZ=Asia/Tokyo
        plain | client_encoding=utf8 keepalives_idle=9 keepalives_count=2 sslcompression=0 connect_timeout=0
        plain tester template1 | service=shop | PGSERVICEFILE=services PGPASSWORD=wrong
        plain tester postgres | dbname=postgres | PGSERVICEFILE=services PGSERVICE=shop
        no: line 9 | service=bad | PGSERVICEFILE=services
        no: no service file | service=none | PGSERVICEFILE=services
        no: `port` | port=0
        no: `connect_timeout` | connect_timeout=soon user=tester
        no: `hostaddr` | hostaddr=localhost
        no: `gssencmode` | gssencmode=require host=$FOLDER
        no: `requirepeer` | host=$FOLDER requirepeer=stranger"
    ));
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn hosts_are_tried_in_turn_until_one_of_the_right_kind_answers() {
    let site = Site::new();
    let mut standby = Postgres::start();
    site.server.query("CREATE USER here PASSWORD 'x'").await;
    standby.crash();
    fs::write(standby.folder().join("data/standby.signal"), "").unwrap();
    standby.start_again();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (silent, second) = (listener.local_addr().unwrap().port(), standby.port);
    let both = format!("postgres://127.0.0.1:$PORT,127.0.0.1:{second}/postgres");
    let reversed = format!("host=127.0.0.1,127.0.0.1 port={second},$PORT");

    site.assert_as_psql(&format!(
        "plain tester postgres $PORT | {both}
        plain tester postgres $PORT | host=$FOLDER/none,127.0.0.1
        plain tester postgres $PORT | postgres://127.0.0.1:{silent},127.0.0.1:$PORT?connect_timeout=2
        plain tester postgres {second} | {both}?target_session_attrs=standby
        plain tester postgres {second} | {both}?target_session_attrs=read-only
        plain tester postgres {second} | {both} | PGTARGETSESSIONATTRS=prefer-standby
        plain tester postgres $PORT | target_session_attrs=prefer-standby user=tester
        plain tester postgres $PORT | {reversed} target_session_attrs=read-write
        plain tester postgres $PORT | {reversed} target_session_attrs=primary
        no: is read-only | port={second} target_session_attrs=read-write
        no: authentication failed | {reversed} user=here password=x
        no: list in `port` | host=127.0.0.1 port=$PORT,$PORT
        no: list in `hostaddr` | host=a,b hostaddr=127.0.0.1"
    ));
    site.assert_own(&format!(
        "plain tester postgres $PORT | {reversed} target_session_attrs=primary"
    ));

    // Each connection has an even chance, so all 40 go to one server once in 2^39 times.
    let balanced = site.expand(&format!("{both}?load_balance_hosts=random"));
    let mut reached = HashSet::new();
    assert!(
        (0..40).any(|_| reached.insert(site.tool(&balanced, "").unwrap()) && reached.len() == 2)
    );
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn a_role_that_owns_only_the_schema_creates_and_migrates_the_store() {
    let server = Postgres::start();
    server
        .query(&format!(
            "CREATE USER app PASSWORD '{PASSWORD}'; REVOKE TEMP ON DATABASE postgres FROM PUBLIC"
        ))
        .await;
    let url = server.url().replace("tester", "app");
    let refusal = PostgresStore::connect(&url).await.unwrap_err().to_string();
    assert!(refusal.contains("owns the schema `haltable`"), "{refusal}");

    server.query("CREATE SCHEMA haltable AUTHORIZATION app").await;
    let runtime = Runtime::with_store(PostgresStore::connect(&url).await.unwrap());
    assert!(runtime.find("none").await.unwrap().is_none());
    let owners = "SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'haltable'";
    assert_eq!(server.query(owners).await, "app");
    assert_eq!(server.query("SELECT count(*) FROM haltable.orders, haltable.notes").await, "0");
}
