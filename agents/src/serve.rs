//! `haltable serve`.

use std::{
    collections::HashMap,
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Args, builder::RangedU64ValueParser};
use haltable::{AgentBuilder, BuildError};
use haltable_agents::service::{Limits, Service, ServiceBuilder};
use tokio_util::sync::CancellationToken;

use crate::{
    console::Console,
    exit::{Exit, Failure},
    files,
    kept::Kept,
    listener,
    options::{AgentOptions, seconds},
    setup::Team,
    signals::Signals,
    state,
    users::{self, Account},
};

/// With two seconds of grace for the calls that are left, it ends within Docker's ten.
const DRAIN: Duration = Duration::from_secs(7);
/// How long responses that are still being sent may hold up the exit.
const LAST_WORDS: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(300);
/// Longer than the minute for which load balancers keep an idle connection, so that they close first.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
const LIMITS: &str = "Limits of each user";

#[derive(Args)]
#[command(next_help_heading = "Service")]
pub struct ServeOptions {
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: String,
    /// Where sessions are kept [default: service.db in $XDG_STATE_HOME/haltable]
    #[arg(long, value_name = "FILE")]
    store: Option<PathBuf>,
    /// Offer each agent file in this folder, under its name
    #[arg(long, value_name = "DIR")]
    agents: Option<PathBuf>,
    /// The users, each with a token and a folder [default: one, whose token is HALTABLE_TOKEN]
    #[arg(long, value_name = "FILE.toml")]
    users: Option<PathBuf>,
    /// Let several users run code outside a sandbox, where each can reach all that the service can
    #[arg(long)]
    unconfined_eval: bool,
    /// How long calls get to finish after SIGTERM [default: 7]
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    drain_timeout: Option<Duration>,
    /// Close a connection that takes longer to send the head of its next request [default: 75]
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    header_timeout: Option<Duration>,
    /// Delete a session that has not been written to for this long
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    expire_after: Option<Duration>,

    /// The bytes of a request's body [default: 4194304]
    #[arg(long, value_name = "N", value_parser = at_least(1024), help_heading = LIMITS)]
    max_body_bytes: Option<usize>,
    /// Requests at once [default: 128]
    #[arg(long, value_name = "N", value_parser = at_least(1), help_heading = LIMITS)]
    max_requests: Option<usize>,
    /// Stored sessions [default: 10000]
    #[arg(long, value_name = "N", value_parser = at_least(1), help_heading = LIMITS)]
    max_sessions: Option<usize>,
    /// Runs at once [default: 256]
    #[arg(long, value_name = "N", value_parser = at_least(1), help_heading = LIMITS)]
    max_runs: Option<usize>,
    /// Open event streams [default: 512]
    #[arg(long, value_name = "N", value_parser = at_least(1), help_heading = LIMITS)]
    max_subscribers: Option<usize>,
    /// Tokens in 24 hours
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    max_tokens_a_day: Option<u64>,
}

/// Nobody means a limit that refuses everything, and 0 could be taken for none.
fn at_least(least: u64) -> RangedU64ValueParser<usize> {
    (least..).into()
}

pub async fn run(
    serve: ServeOptions,
    options: AgentOptions,
    console: &Console,
    signals: &Signals,
) -> Result<Exit, Failure> {
    let (accounts, made_token) = users::load(serve.users.as_deref(), options.tools.root())?;
    let agent_files = agent_files(&serve, &options)?;
    let teams = match signals.unless_raised(start_teams(&agent_files, &options)).await {
        Ok(teams) => teams?,
        Err(exit) => return Ok(exit),
    };
    let agents =
        teams.iter().map(|(name, team)| Ok((name, team, for_each_user(team, &accounts, &serve)?)));
    let agents = agents.collect::<Result<Vec<_>, Failure>>()?;
    let listener = listener::bind(&serve.listen).await?;

    let store = serve.store.clone().or_else(|| Some(files::state_folder()?.join("service.db")));
    let runtime = state::runtime(store.as_deref(), true)?.unwrap_or_default().idle_timeout(IDLE);
    if let Some(users) = &serve.users {
        users::keep_out(&accounts, store.iter().chain([users]).chain(&agent_files))?;
    }
    let service = Service::builder(runtime).limits(serve.limits());
    let service = serve.expire_after.into_iter().fold(service, ServiceBuilder::expire_after);
    let service =
        accounts.into_iter().fold(service, |service, one| service.token(&one.token, one.user));
    let service = agents.into_iter().fold(service, |service, (name, team, builders)| {
        service.agent(name, &team.lead.description, move |owner| {
            builders.get(&owner.name).cloned().ok_or_else(|| BuildError::new("its user is gone"))
        })
    });
    let service = service.build()?;

    let address = listener.local_addr()?;
    tracing::info!(%address, "the service is listening");
    if let Some(token) = made_token {
        // Browsers refuse to open 0.0.0.0.
        let is_any = address.ip().is_unspecified();
        let address =
            if is_any { format!("localhost:{}", address.port()) } else { address.to_string() };
        console.out(format!("Token: {token}\nConsole: http://{address}/#token={token}\n")).await;
    }
    let (drained, header_timeout) =
        (CancellationToken::new(), serve.header_timeout.unwrap_or(HEADER_TIMEOUT));
    let serving = listener::serve(listener, service.router(), header_timeout, drained.clone());
    let serving = tokio::spawn(serving);

    signals.raised().await;
    tracing::info!("the service is draining");
    service.drain(serve.drain_timeout.unwrap_or(DRAIN)).await;
    drained.cancel();
    let _ = tokio::time::timeout(LAST_WORDS, serving).await;
    futures::future::join_all(teams.into_iter().map(|(_, team)| team.close())).await;
    tracing::info!("the service has stopped");
    Ok(Exit::Success)
}

impl ServeOptions {
    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.body_bytes = self.max_body_bytes.unwrap_or(limits.body_bytes);
        limits.requests = self.max_requests.unwrap_or(limits.requests);
        limits.sessions = self.max_sessions.unwrap_or(limits.sessions);
        limits.runs = self.max_runs.unwrap_or(limits.runs);
        limits.subscribers = self.max_subscribers.unwrap_or(limits.subscribers);
        limits.tokens_a_day = self.max_tokens_a_day;
        limits
    }
}

/// That of `--agent` comes first.
fn agent_files(serve: &ServeOptions, options: &AgentOptions) -> Result<Vec<PathBuf>, Failure> {
    let mut paths =
        serve.agents.as_deref().map(files::agent_files).transpose()?.unwrap_or_default();
    if let Some(first) = &options.agent {
        paths.retain(|path| path.canonicalize().ok() != first.canonicalize().ok());
        paths.insert(0, first.clone());
    }
    Ok(paths)
}

/// With no file at all, the options alone make one.
async fn start_teams(
    paths: &[PathBuf],
    options: &AgentOptions,
) -> Result<Vec<(String, Team)>, Failure> {
    let paths =
        if paths.is_empty() { vec![None] } else { paths.iter().cloned().map(Some).collect() };
    let mut teams = Vec::new();
    for agent in paths {
        let name = agent.as_deref().and_then(Path::file_stem).unwrap_or("default".as_ref());
        let name = name.to_string_lossy().into_owned();
        let mut options = AgentOptions { agent, ..options.clone() };
        teams.push((name, Team::start(&mut options, &mut Kept::default()).await?));
    }
    Ok(teams)
}

/// The team in each user's folder.
fn for_each_user(
    team: &Team,
    accounts: &[Account],
    serve: &ServeOptions,
) -> Result<HashMap<String, AgentBuilder>, Failure> {
    if accounts.len() > 1 && !serve.unconfined_eval && team.runs_code_on_the_host() {
        return Err(team.lead.blame(Failure::usage(
            "a folder does not confine eval_tool, so each user could reach the others' files and tokens; pass --sandbox IMAGE, leave it out of --tools, or pass --unconfined-eval",
        )));
    }
    let is_held =
        |role: &&str| accounts.iter().any(|one| one.user.roles.iter().any(|held| held == role));
    if let Some(role) = team.roles().into_iter().find(|role| !is_held(role)) {
        return Err(Failure::usage(format!(
            "no user has the role `{role}`; give it to one in --users"
        )));
    }
    let mut builders = HashMap::new();
    for Account { user, folder, .. } in accounts {
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| {
            Failure::usage(format!("the folder {} cannot be made: {error}", folder.display()))
        })?;
        let builder = team.in_folder(folder)?;
        builder.clone().build()?;
        builders.insert(user.name.clone(), builder);
    }
    Ok(builders)
}
