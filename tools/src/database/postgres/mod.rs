//! The PostgreSQL driver.

mod client;
mod connection;
mod lexer;
mod side_effects;
mod socket;
mod source;

use haltable::{__private::PostgresTarget, BuildError, ExecuteContext};

use super::driver::{Access, DatabaseDriver, DatabaseError};
use client::PgClient;
use connection::PostgresConnection;

pub(super) struct Postgres {
    target: PostgresTarget,
}

impl Postgres {
    pub fn new(url: &str) -> Result<Self, BuildError> {
        let target =
            PostgresTarget::parse(url).map_err(|error| BuildError::new(error.to_string()))?;
        Ok(Self { target })
    }
}

impl DatabaseDriver for Postgres {
    type Connection = PostgresConnection;

    fn dialect(&self) -> &str {
        "PostgreSQL"
    }

    async fn connect(
        &self,
        _: Access,
        _: &ExecuteContext,
    ) -> Result<PostgresConnection, DatabaseError> {
        let client = PgClient::open(&self.target).await.map_err(|error| {
            DatabaseError::Failed(format!(
                "cannot connect to PostgreSQL at {}: {error}. Check the URL, and that the server runs.",
                self.target
            ))
        })?;
        Ok(PostgresConnection::new(client))
    }
}

/// Parses `text` as a statement, as a function's body and as a connection string.
#[cfg(fuzzing)]
pub fn fuzz(text: &str) {
    super::sql::first_words(text);
    let source = source::SqlSource::new(text);
    source::References::default().add(&source);
    std::hint::black_box((source.changes_sequence(), source.side_effect_command()));
    if let Some(kept) = PostgresTarget::without_password(text) {
        std::hint::black_box(PostgresTarget::without_password(&kept));
    }
}
