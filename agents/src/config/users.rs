//! Reads the users file of a service.

use std::{
    collections::BTreeMap,
    env, fmt,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::lookalike::describe_lookalike;
use crate::{
    service::User,
    spec::{error::ConfigError, files},
};

const MAX_NAME_BYTES: usize = 64;
const EXPECTED_FORM: &str = r#"write each user as [users."NAME"], with token = "TOKEN" and perhaps roles = ["ROLE"] or admin = true"#;

/// The users of a service, as the file of `haltable serve --users` lists them.
///
/// ```
/// use haltable::{Agent, Runtime, model::ScriptedModel, store::MemoryStore};
/// use haltable_agents::{config::UsersFile, service::Service};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let text = r#"
///     [users.ann]
///     token = "a-long-and-random-token"
///     roles = ["manager"]
/// "#;
/// let users = UsersFile::parse("users.toml", text, "/srv/homes")?;
///
/// let agent = Agent::builder(ScriptedModel::new([]));
/// let mut service = Service::builder(Runtime::with_store(MemoryStore::default()))
///     .agent("support", "Answers customers.", move |_| Ok(agent.clone()));
/// for login in users.logins {
///     service = service.token(&login.token, login.user);
/// }
/// let router = service.build()?.router();
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UsersFile {
    /// The users, in the order of their names. There is at least one.
    pub logins: Vec<Login>,
}

/// One user of a [`UsersFile`]. Its `Debug` output leaves the token out.
#[derive(Clone)]
#[non_exhaustive]
pub struct Login {
    /// The user's name and rights.
    pub user: User,
    /// The bearer token, from the file or from the variable that its `token_env` names.
    pub token: String,
    /// The folder for the user's tools, to pass to [`Team::with_root`](crate::team::Team::with_root).
    /// Loading the file does not create it, or check that your own files are outside it.
    pub folder: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UsersTable {
    users: BTreeMap<String, toml::Spanned<UserTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UserTable {
    token: Option<String>,
    token_env: Option<String>,
    #[serde(default)]
    roles: Vec<String>,
    #[serde(default)]
    admin: bool,
    folder: Option<PathBuf>,
}

impl UsersFile {
    /// Reads and checks a file. Each user's folder is relative to `root`, and has their name by default.
    pub fn load(path: impl AsRef<Path>, root: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        Self::parse(&path.display().to_string(), &files::read_text(path)?, root)
    }

    /// Checks the text of a file, as [`load`](Self::load) does. Errors refer to the file by `name`,
    /// and never quote a token.
    pub fn parse(name: &str, text: &str, root: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let error_at = |offset: usize, message: &str| {
            let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            ConfigError::at(name, line, message)
        };
        let table: UsersTable = toml::from_str(text).map_err(|error| {
            error_at(error.span().unwrap_or_default().start, &describe_toml_error(text, &error))
        })?;
        if table.users.is_empty() {
            return Err(error_at(0, "there is no user; add a [users.NAME]"));
        }

        let mut logins = Vec::new();
        for (user_name, user) in table.users {
            let offset = user.span().start;
            let login = user.into_inner().into_login(user_name, root.as_ref());
            logins.push(login.map_err(|error| error_at(offset, &error.message))?);
        }
        Ok(Self { logins })
    }
}

fn describe_toml_error(text: &str, error: &toml::de::Error) -> String {
    if let Some(lookalike) = describe_lookalike(text, &error.span().unwrap_or_default()) {
        return format!("this line has {lookalike}");
    }
    let message = error.message();
    // These two messages quote the value, which may be a token.
    if message.starts_with("invalid type") || message.starts_with("invalid value") {
        format!("a value is of the wrong kind; {EXPECTED_FORM}")
    } else {
        format!("{message}; {EXPECTED_FORM}")
    }
}

impl UserTable {
    fn into_login(self, name: String, root: &Path) -> Result<Login, ConfigError> {
        if !is_valid_name(&name) {
            return Err(ConfigError::new(
                "a name is also a folder's, so use up to 64 letters, digits and ._-@+",
            ));
        }
        let token = match (self.token, self.token_env) {
            (Some(token), None) => token,
            (None, Some(variable)) => token_from_variable(&variable)
                .ok_or_else(|| ConfigError::new("the variable of its `token_env` is not set"))?,
            _ => return Err(ConfigError::new("give this user either `token` or `token_env`")),
        };
        let folder = self.folder.unwrap_or_else(|| PathBuf::from(&name));
        if folder.starts_with("~") {
            return Err(ConfigError::new(
                "no shell reads this file, so write the folder's whole path for `~`",
            ));
        }

        let mut user = User::new(name);
        user.roles = self.roles;
        user.admin = self.admin;
        Ok(Login { user, token, folder: root.join(folder) })
    }
}

fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.starts_with('.')
        && name.chars().all(|c| c.is_alphanumeric() || "._-@+".contains(c))
}

fn token_from_variable(name: &str) -> Option<String> {
    let token = env::var(name).ok()?.trim().to_owned();
    (!token.is_empty()).then_some(token)
}

#[doc(hidden)]
impl Login {
    /// Creates the only user of a service that has no users file.
    pub fn owner(token: String, folder: &Path) -> Self {
        Self { user: User::new("owner").role("operator"), token, folder: folder.into() }
    }

    /// Returns the token that the environment gives that user, if any.
    pub fn owner_token() -> Option<String> {
        token_from_variable("HALTABLE_TOKEN")
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login")
            .field("user", &self.user)
            .field("folder", &self.folder)
            .finish_non_exhaustive()
    }
}
