//! The password file.

use super::*;

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn the_first_matching_line_of_a_private_file_gives_the_password() {
    let site = Site::new();
    site.server.query(r#"CREATE USER "a:b" PASSWORD 'c:d\e '"#).await;
    for (verdict, mode, text, string) in [
        ("plain", 0o600, "127.0.0.1:$PORT:postgres:tester:$PASSWORD", ""),
        (
            "plain",
            0o400,
            "#*:*:*:*:x\r\n\r\n*:1:*:*:x\r\n*:*:*:tester:$PASSWORD\r\n*:*:*:*:x\r\n",
            "",
        ),
        ("plain", 0o600, "*:*:*:*:$PASSWORD:a comment", "password=''"),
        ("plain a:b", 0o600, r"*:*:*:a\:b:c\:d\\e ", "user=a:b"),
        (
            "plain",
            0o600,
            "127.0.0.1:*:*:*:x\ndb.test:*:*:*:$PASSWORD",
            "host=db.test hostaddr=127.0.0.1",
        ),
        (
            "plain",
            0o600,
            "$FOLDER/none:*:*:*:x\n127.0.0.1:*:*:*:$PASSWORD",
            "host=$FOLDER/none,127.0.0.1",
        ),
        ("plain", 0o600, "*:*:*:*:x", "password=$PASSWORD"),
        ("no: authentication failed", 0o600, "*:*:*:*:x\n*:*:*:*:$PASSWORD", ""),
        ("no: has no password for", 0o600, "localhost:*:*:*:$PASSWORD\n127.*:*:*:*:$PASSWORD", ""),
        ("no: has no password for", 0o600, r"\*:*:*:*:$PASSWORD", ""),
        ("no: spaces count", 0o600, "*:*:*:*:$PASSWORD ", ""),
        ("no: chmod 600", 0o640, "*:*:*:*:$PASSWORD", ""),
    ] {
        site.write("passwords", mode, text);
        site.assert_as_psql(&format!(
            "{verdict} | dbname=postgres passfile=passwords {string} | -PGPASSWORD"
        ));
        fs::remove_file(site.server.folder().join("passwords")).unwrap();
    }

    site.write(".pgpass", 0o600, "*:*:*:*:$PASSWORD");
    site.assert_as_psql(
        "plain | postgres:// | -PGPASSWORD HOME=$FOLDER
        plain | postgres:// | PGPASSWORD= PGPASSFILE=.pgpass
        no: authentication failed | postgres:// | PGPASSWORD=x HOME=$FOLDER
        no: set PGPASSWORD | postgres:// | -PGPASSWORD",
    );
    site.write(".pgpass", 0o600, "\u{feff}*:*:*:*:$PASSWORD");
    site.assert_own("plain | postgres:// | -PGPASSWORD HOME=$FOLDER");
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn a_password_from_the_file_is_masked() {
    let site = Site::new();
    site.server.query("ALTER USER tester PASSWORD 'correct:horse-battery'").await;
    site.write("passwords", 0o600, r"*:*:*:*:correct\:horse-battery");
    let arguments = json!({"statements": [r"SELECT 'correct:' || 'horse-battery', 'correct\:' || 'horse-battery'"]});
    let args = ["call", "database_tool", &arguments.to_string(), "--database", "postgres://"];
    let result = site.haltable(&args, "-PGPASSWORD PGPASSFILE=passwords").unwrap();
    assert!(result.contains("secret masked") && !result.contains("correct:horse"), "{result}");
    assert!(!result.contains(":horse-battery"), "{result}");
}
