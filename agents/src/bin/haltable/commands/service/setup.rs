//! Sets up what `serve` and `worker` share: the users, the agents and the store.

use std::{
    collections::{BTreeSet, HashMap},
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::future::join_all;
use haltable::{AgentBuilder, BuildError};
#[cfg(feature = "cluster")]
use haltable_agents::service::Cluster;
use haltable_agents::{
    __private::{
        McpServers, Sharing,
        files::{settings_file, state_folder},
    },
    config::{Login, UsersFile},
    service::{Limits, Service, ServiceBuilder, StandingAgent},
    team::Team,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{
    protected_paths::ProtectedPaths,
    user_agent::{Finish, UserAgent},
};
use crate::{
    cli::{self, AgentArgs, ServiceArgs},
    exit::CliError,
    files::{DEFAULT_AGENT, agent_files, agent_name},
    session::{
        saved::SavedSettings,
        setup::{TeamUse, print_warnings, read_team, store_files, with_approval, with_protection},
        store,
    },
    ui::context::WhenUnattended,
};

/// A service that only remains to be built.
pub struct ServiceSetup {
    pub service: ServiceBuilder,
    pub teams: StartedTeams,
    /// The token that was generated for the only user, if none was given.
    pub generated_token: Option<String>,
}

/// The service's teams, each with the name under which it is offered.
struct Teams {
    by_name: Vec<(String, Team)>,
}

/// The teams once their servers have started, which must be closed.
pub struct StartedTeams(Vec<Arc<Team>>);

/// A team's lead, built for each user.
struct OfferedAgent {
    name: String,
    description: String,
    by_user: HashMap<String, UserAgent>,
}

impl ServiceSetup {
    pub async fn start(
        args: &AgentArgs,
        service_args: &ServiceArgs,
        limits: Limits,
    ) -> Result<Self, CliError> {
        Self::start_with(args, service_args, limits, |name, team| Ok((name, team))).await
    }

    /// Like [`start`](Self::start), but lets `prepare` check or change each team and its name.
    pub async fn start_with(
        args: &AgentArgs,
        service_args: &ServiceArgs,
        mut limits: Limits,
        prepare: impl Fn(String, Team) -> Result<(String, Team), CliError>,
    ) -> Result<Self, CliError> {
        raise_open_file_limit();

        let (logins, generated_token) = load_users(service_args, args.settings.tools.root())?;
        let agent_files = agent_files(args.agent.as_deref(), service_args.agents.as_deref())?;
        let read = Teams::read(&agent_files, args)?.by_name.into_iter();
        let by_name = read.map(|(name, team)| prepare(name, team)).collect::<Result<_, _>>()?;
        let mut teams = Teams { by_name };
        let store = service_args.store.clone().or_else(|| Some(state_folder()?.join("service.db")));
        for login in &logins {
            create_folder(&login.folder)?;
        }

        // This check comes before anything is started or opened on the word of a file that a user
        // may have written.
        if service_args.users.is_some() {
            protected_paths(service_args, &agent_files, store.as_deref(), &teams)?
                .ensure_outside_user_folders(&logins)?;
        }

        teams.confine(&logins, service_args, store.as_deref()).await?;
        #[cfg_attr(not(feature = "all-tools"), allow(unused_variables))]
        let servers = teams.connect_servers(service_args, store.as_deref()).await?;
        let mut started = Vec::new();
        let mut agents = Vec::new();
        let mut standing = Vec::new();
        for (name, team) in teams.by_name {
            let team = Arc::new(team);
            print_warnings(team.warnings());
            let of_skills = logins.iter().flat_map(|login| team.skill_warnings(&login.folder));
            print_warnings(&Vec::from_iter(of_skills.collect::<BTreeSet<_>>()));
            check_team_for_users(&team, &logins, service_args)?;
            agents.push(OfferedAgent::new(&name, &team, &logins, args, service_args)?);
            standing.extend(standing_agents(&name, &team, &logins)?);
            started.push(team);
        }

        limits.tokens_a_day = service_args.max_tokens_a_day;
        let mut service = open_service(service_args, store.as_deref()).await?.limits(limits);
        for login in logins {
            service = service.token(&login.token, login.user);
        }
        for OfferedAgent { name, description, by_user } in agents {
            service = service.agent(name, description, move |owner| {
                by_user
                    .get(&owner.name)
                    .ok_or_else(|| BuildError::new("its user is gone"))?
                    .builder()
            });
        }
        let service = standing.into_iter().fold(service, ServiceBuilder::standing_agent);
        #[cfg(feature = "all-tools")]
        let service = servers.login_clients().into_iter().fold(service, ServiceBuilder::mcp_server);
        Ok(Self { service, teams: StartedTeams(started), generated_token })
    }
}

impl StartedTeams {
    pub async fn close(self) {
        join_all(self.0.into_iter().filter_map(Arc::into_inner).map(Team::close)).await;
    }
}

impl Teams {
    /// Reads a team from each file. With no file at all, the options alone make one.
    fn read(files: &[PathBuf], args: &AgentArgs) -> Result<Self, CliError> {
        let read =
            |args: &AgentArgs| read_team(args, &mut SavedSettings::default(), TeamUse::Server);
        let mut by_name = Vec::new();
        for file in files {
            let args = AgentArgs { agent: Some(file.clone()), ..args.clone() };
            by_name.push((agent_name(file), read(&args)?));
        }
        if files.is_empty() {
            by_name.push((DEFAULT_AGENT.into(), read(args)?));
        }
        Ok(Self { by_name })
    }

    /// Keeps confined code from the store, the tokens and the other users, and fails if a sandbox
    /// cannot be built.
    async fn confine(
        &mut self,
        logins: &[Login],
        service_args: &ServiceArgs,
        store: Option<&Path>,
    ) -> Result<(), CliError> {
        for (_, team) in &mut self.by_name {
            team.hide(store_files(store));
            team.hide(service_args.users.clone());
            team.hide(store::token_folder(store));
            if logins.len() > 1 {
                team.hide(logins.iter().map(|login| login.folder.clone()));
                team.forbid_unconfined();
            }
            if let Some(login) = logins.first() {
                team.check_confinement(&login.folder).await?;
            }
        }
        Ok(())
    }

    /// Starts each distinct MCP server once, so that a user has the same one with every agent.
    async fn connect_servers(
        &mut self,
        service_args: &ServiceArgs,
        store: Option<&Path>,
    ) -> Result<McpServers, CliError> {
        let mut entries = Vec::new();
        for entry in self.by_name.iter().flat_map(|(_, team)| team.server_entries()) {
            if !entries.contains(&entry) {
                entries.push(entry);
            }
        }
        let token_folder = store::token_folder(store);
        let sharing = if service_args.users.is_some() {
            Sharing::PerUser {
                idle_timeout: service_args.idle_timeout(),
                token_folder: token_folder.as_deref(),
            }
        } else {
            Sharing::Shared
        };

        let servers = McpServers::connect(entries, sharing).await?;
        print_warnings(servers.warnings());
        for (_, team) in &mut self.by_name {
            team.use_servers(servers.clone());
        }
        Ok(servers)
    }
}

impl OfferedAgent {
    fn new(
        name: &str,
        team: &Arc<Team>,
        logins: &[Login],
        args: &AgentArgs,
        service_args: &ServiceArgs,
    ) -> Result<Self, CliError> {
        let (args, store, agents) =
            (args.clone(), service_args.store.clone(), service_args.agents.clone());
        let finish: Finish = Arc::new(move |builder| {
            let builder = with_protection(builder, &args, store.as_deref());
            let builder = agents.iter().fold(builder, AgentBuilder::protect);
            with_approval(builder, &args, WhenUnattended::Wait)
        });

        let mut by_user = HashMap::new();
        for login in logins {
            let agent = UserAgent::new(team, login, finish.clone());
            // An agent that cannot be built stops the service now, rather than failing a request.
            agent.builder()?.build()?;
            by_user.insert(login.user.name.clone(), agent);
        }
        Ok(Self { name: name.into(), description: team.lead().description.clone(), by_user })
    }
}

/// Returns the standing agents that the file of the team `agent` declares, each with its user.
fn standing_agents(
    agent: &str,
    team: &Team,
    logins: &[Login],
) -> Result<Vec<StandingAgent>, CliError> {
    let mut agents = Vec::new();
    for spec in &team.lead().standing {
        let error = |message: &str| team.lead().error_on_line(spec.line, message);
        let user = match (&spec.user, logins) {
            (None, [only]) => &only.user.name,
            (None, _) => {
                let message = "The service has several users, so say whose this standing agent is: add `user = \"NAME\"`.";
                return Err(error(message).into());
            }
            (Some(user), _) if logins.iter().any(|login| login.user.name == *user) => user,
            (Some(user), _) => {
                let message = format!(
                    "The service has no user `{user:.80}`. Add that user to --users, or name another."
                );
                return Err(error(&message).into());
            }
        };

        let mut standing = StandingAgent::new(&spec.name, agent, user);
        for (name, schedule) in &spec.schedules {
            standing = standing.schedule(name, schedule.clone());
        }
        agents.push(standing);
    }
    Ok(agents)
}

/// Raises the limit on file descriptors. Each session that streams takes two, and the usual limit
/// is 1,024.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// Returns the users, and the only user's token if it had to be generated.
fn load_users(
    service_args: &ServiceArgs,
    root: &Path,
) -> Result<(Vec<Login>, Option<String>), CliError> {
    if let Some(file) = &service_args.users {
        return Ok((UsersFile::load(file, root)?.logins, None));
    }
    if let Some(token) = Login::owner_token() {
        return Ok((vec![Login::owner(token, root)], None));
    }
    let token = uuid::Uuid::new_v4().simple().to_string();
    Ok((vec![Login::owner(token.clone(), root)], Some(token)))
}

fn create_folder(folder: &Path) -> Result<(), CliError> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| {
        CliError::usage(format!("the folder {} cannot be made: {error}", folder.display()))
    })
}

/// Collects every path that decides how the service runs.
fn protected_paths(
    service_args: &ServiceArgs,
    agent_files: &[PathBuf],
    store: Option<&Path>,
    teams: &Teams,
) -> Result<ProtectedPaths, CliError> {
    let mut paths = ProtectedPaths::default();
    for file in cli::files_named_by_options()? {
        paths.add(&file.option, file.path);
    }
    for path in service_args.agents.iter().chain(agent_files) {
        paths.add("--agents", path);
    }
    if let Some(file) = settings_file() {
        paths.add("haltable as its settings file", file);
    }
    if let Some(store) = store {
        paths.add_database("--store", store);
    }
    // The folder may hold copies from before `--no-undo` was passed.
    if let Some(folder) = store::checkpoint_folder(store) {
        paths.add("the checkpoints of --store", folder);
    }
    if let Some(folder) = store::token_folder(store) {
        paths.add("the OAuth tokens of --store", folder);
    }
    for (_, team) in &teams.by_name {
        paths.add_team(team);
    }
    paths.add_environment();
    Ok(paths)
}

/// Fails if the team would let users reach each other's files, or needs a role that nobody has.
fn check_team_for_users(
    team: &Team,
    logins: &[Login],
    service_args: &ServiceArgs,
) -> Result<(), CliError> {
    if logins.len() > 1 && !service_args.unconfined_eval && team.runs_code_on_host() {
        let message = "a folder does not confine eval_tool, so each user could reach the others' files and tokens; pass --confine or --sandbox IMAGE, leave it out of --tools, or pass --unconfined-eval";
        return Err(team.lead().error(message).into());
    }
    for role in team.required_roles() {
        if !logins.iter().flat_map(|login| &login.user.roles).any(|held| held == role) {
            let message = format!("no user has the role `{role}`; give it to one in --users");
            return Err(CliError::usage(message));
        }
    }
    Ok(())
}

/// Opens the store and, in a cluster, connects to Temporal.
async fn open_service(
    service_args: &ServiceArgs,
    location: Option<&Path>,
) -> Result<ServiceBuilder, CliError> {
    #[cfg(feature = "cluster")]
    if let Some(address) = &service_args.temporal {
        let url = location.and_then(store::postgres_url).ok_or_else(|| {
            CliError::usage("the machines of a cluster share no file; pass --store postgres://…")
        })?;
        let mut cluster = Cluster::connect(store::postgres(url).await?, address).await?;
        if let Some(queue) = &service_args.task_queue {
            cluster = cluster.task_queue(queue);
        }
        if let Some(folder) = store::checkpoint_folder(location).filter(|_| !service_args.no_undo) {
            cluster = cluster.checkpoints(folder);
        }
        return Ok(Service::in_cluster(cluster));
    }

    let mut runtime = store::open_or_create(location).await?;
    if !service_args.no_undo {
        runtime = store::with_checkpoints(runtime, location);
    }
    Ok(Service::builder(runtime.idle_timeout(service_args.idle_timeout())))
}
