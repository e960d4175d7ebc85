//! The MCP server, which offers tools and agents to a client.

mod agent_tool;
mod approval;
mod arguments;
mod call;
mod exchange;
mod handler;
pub(super) mod http;
mod listing;
mod output_schema;
mod progress;
mod results;
mod state;
mod stdin;
mod suspended;

use haltable::{Agent, Toolbox};
use rmcp::service::{ServerInitializeError, serve_server_with_ct};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use super::{
    McpError,
    transport::{Intercepted, OrderedTransport, lines::LineTransport},
};
use agent_tool::OfferedAgent;
use call::CallSlots;
use handler::RequestHandler;
use state::ServerState;

const MAX_OPEN_CALLS: usize = 256;

/// Offers tools and agents to one MCP client.
///
/// The tools' rules still apply. The client's user is asked about a call that needs approval, and
/// the call is denied if the client cannot ask. A cancel from the client stops the work.
///
/// ```no_run
/// use haltable::{Agent, model::OpenAi};
/// use haltable_tools::mcp::McpServer;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let agent = Agent::builder(OpenAi::from_env("gpt-4o")?).instructions("Review code.").build()?;
/// let server = McpServer::new().agent("reviewer", "Reviews a diff.", agent);
/// server.serve_stdio(Default::default()).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct McpServer {
    toolboxes: Vec<Toolbox>,
    agents: Vec<OfferedAgent>,
}

impl McpServer {
    /// Creates a server that offers nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Offers an agent's tools, under its rules and limits. They keep their state between calls.
    pub fn tools(mut self, toolbox: Toolbox) -> Self {
        self.toolboxes.push(toolbox);
        self
    }

    /// Offers an agent as a tool with the parameter `task`. Each call is a session of its own.
    pub fn agent(
        mut self,
        name: impl Into<String>,
        description: impl Into<String>,
        agent: Agent,
    ) -> Self {
        self.agents.push(OfferedAgent {
            name: name.into(),
            description: description.into(),
            agent,
        });
        self
    }

    /// [Serves](Self::serve) on standard input and output, which nothing else may then use.
    pub async fn serve_stdio(self, stop: CancellationToken) -> Result<(), McpError> {
        let input = stdin::open()
            .map_err(|error| McpError(format!("standard input cannot be read: {error}")))?;
        self.serve(input, tokio::io::stdout(), stop).await
    }

    /// Serves one client, with one message a line, until `read` ends or `stop` is cancelled.
    ///
    /// It then cancels the open calls, and returns when their work has ended and the tools are
    /// closed. Dropping the future cancels them too, but does not wait.
    pub async fn serve(
        self,
        read: impl AsyncRead + Send + Unpin + 'static,
        write: impl AsyncWrite + Send + Unpin + 'static,
        stop: CancellationToken,
    ) -> Result<(), McpError> {
        // The token of each request, and of each call, is a child of this one.
        let ended = stop.child_token();
        let state = ServerState::new(self, CallSlots::new(MAX_OPEN_CALLS), ended.child_token())?;
        let handler = RequestHandler::new(state.clone());
        let transport = OrderedTransport {
            inner: LineTransport::new(read, write, arguments::preserve),
            intercept: |_: &_| Intercepted::PassOn,
            ended: ended.clone(),
        };

        let result = match serve_server_with_ct(handler, transport, ended).await {
            Ok(service) => service.waiting().await.map(drop).map_err(connection_error),
            Err(ServerInitializeError::Cancelled | ServerInitializeError::ConnectionClosed(_)) => {
                Ok(())
            }
            Err(ServerInitializeError::ExpectedInitializeRequest(_)) => {
                Err(connection_error("the client did not begin with a request"))
            }
            Err(error) => Err(connection_error(error)),
        };
        state.close().await;
        result
    }
}

fn connection_error(cause: impl std::fmt::Display) -> McpError {
    McpError(format!("the connection to the MCP client failed: {cause}"))
}
