//! `haltable serve`, which hosts agents over HTTP.

use std::net::SocketAddr;

use super::{
    listener::{self, HttpServer},
    setup::ServiceSetup,
};
use crate::{
    cli::{AgentArgs, ServeArgs, ServiceArgs},
    exit::{CliError, Exit},
    stdio::{console::Console, signals::Signals},
};

pub async fn run(
    args: &AgentArgs,
    service_args: &ServiceArgs,
    serve_args: &ServeArgs,
    console: &Console,
    signals: &Signals,
) -> Result<Exit, CliError> {
    let setup = ServiceSetup::start(args, service_args, serve_args.limits.limits());
    let ServiceSetup { mut service, teams, generated_token } =
        match signals.unless_raised(setup).await {
            Ok(setup) => setup?,
            Err(exit) => return Ok(exit),
        };
    if generated_token.is_some() && service_args.is_in_cluster() {
        teams.close().await;
        return Err(CliError::usage(
            "all fronts need the same tokens; set HALTABLE_TOKEN, or pass --users",
        ));
    }

    let socket = listener::bind(&serve_args.listen).await?;
    if let Some(time) = serve_args.expire_after {
        service = service.expire_after(time);
    }
    #[cfg(feature = "ag-ui")]
    for origin in &serve_args.allow_origin {
        service = service.allow_origin(origin);
    }
    let service = service.build()?;

    let address = socket.local_addr()?;
    tracing::info!(%address, "the service is listening");
    if let Some(token) = generated_token {
        let address = address_for_browser(address);
        console.out(format!("Token: {token}\nConsole: http://{address}/#token={token}\n")).await;
    }
    let server = HttpServer::start(socket, service.router(), serve_args.header_timeout);

    signals.raised().await;
    tracing::info!("the service is draining");
    service.drain(service_args.drain_timeout()).await;
    server.stop().await;
    teams.close().await;
    tracing::info!("the service has stopped");
    Ok(Exit::Success)
}

/// Formats an address for a link. Browsers refuse to open 0.0.0.0.
pub(super) fn address_for_browser(address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        format!("localhost:{}", address.port())
    } else {
        address.to_string()
    }
}
