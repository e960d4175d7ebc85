//! Tells a connection string from a file's name, in the value of `--store` or `--database`.

/// The schemes that may start a connection string without a `//` after them.
const SCHEMES: [&str; 9] =
    ["dbi", "jdbc", "mysql", "odbc", "pgsql", "postgres", "postgresql", "sqlite", "sqlite3"];
/// The keywords that make a single `keyword=value` a connection string, apart from those for TLS,
/// which start with `ssl`.
const KEYWORDS: [&str; 17] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "data source",
    "database",
    "dbname",
    "dsn",
    "host",
    "hostaddr",
    "load_balance_hosts",
    "options",
    "passfile",
    "port",
    "server",
    "service",
    "target_session_attrs",
    "user",
];

/// Whether the text is meant to name a server. The PostgreSQL driver then uses it or says why it cannot.
///
/// A path that starts with `/` or `./` is a file's, whatever its name looks like.
pub fn is_connection_string(location: &str) -> bool {
    if location.contains("://") {
        return true;
    }
    if ["/", "./", "../"].iter().any(|start| location.starts_with(start)) {
        return false;
    }

    let lower = location.trim_start().to_lowercase();
    // A URL may also lack its scheme, as in `user:password@host/database`.
    let starts_as_url = lower.split_once(':').is_some_and(|(first, rest)| {
        SCHEMES.contains(&first) || !first.contains('/') && rest.contains('@')
    });
    let has_pairs = lower.split_once('=').is_some_and(|(first, rest)| {
        let has_another =
            rest.split_once([' ', '\t', '\n', ';']).is_some_and(|(_, more)| more.contains('='));
        has_another || first.starts_with("ssl") || KEYWORDS.contains(&first.trim_end())
    });
    starts_as_url || has_pairs || has_password_pair(location)
}

/// Whether the text has `password=`, in any of its usual spellings.
pub fn has_password_pair(text: &str) -> bool {
    let squeezed: String = text.to_lowercase().split_whitespace().collect();
    squeezed.contains("password=") || squeezed.contains("pwd=")
}
