//! `tidings serve`: starts the server, prints the banner, and runs until SIGINT or SIGTERM.

use anyhow::Result;

use super::output::print;
use crate::{
    app::App,
    client::reachable,
    config::{Settings, check_for_platform_database},
    model::ReplicaId,
    platform::DataDir,
    telemetry::Telemetry,
};

#[derive(Default, clap::Args)]
pub struct Arguments {
    /// Let anyone sign up on the web chat, find other users, and meet them in a lobby
    #[arg(long)]
    demo: bool,
}

pub async fn run(
    mut settings: Settings,
    arguments: Arguments,
    replica: ReplicaId,
    telemetry: Telemetry,
) -> Result<()> {
    settings.demo |= arguments.demo;
    settings.accounts.enabled |= settings.demo;
    settings.users_may.search_users |= settings.demo;
    let web_chat = settings.web_chat;
    let demo = settings.demo;
    let accounts = settings.accounts.enabled;
    let admin_key = match settings.admin_key {
        Some(_) => "as configured".to_owned(),
        None => format!("in {}", settings.data_dir.join("admin_key").display()),
    };
    if settings.database_url.is_none() && DataDir::existing_database(&settings.data_dir).is_err() {
        check_for_platform_database()?;
    }
    let app = App::start(settings, replica, telemetry).await?;
    // Install the signal handlers before printing the banner, because a script may send a signal as soon as it sees it.
    let stop = stop_signal()?;
    tracing::info!(address = %app.address(), replica = %app.replica(), version = env!("CARGO_PKG_VERSION"), "serving");

    let url = format!("http://{}", reachable(app.address()));
    let program = std::env::args().next().unwrap_or_else(|| "tidings".to_owned());
    let admin =
        app.admin_address().map(|address| format!("\n  admin      http://{address}")).unwrap_or_default();
    let console = reachable(app.admin_address().unwrap_or(app.address()));
    let chat = match () {
        () if !web_chat => String::new(),
        () if demo => format!("\n  web chat   {url}/  (a demo: anyone who can reach it may sign up)"),
        () if accounts => format!("\n  web chat   {url}/"),
        () => format!("\n  web chat   {url}/  (takes a token; `serve --demo` opens sign-up)"),
    };
    // The server keeps running even if standard output is closed.
    let _ = print(format_args!(
        "Tidings {version} is serving on http://{address}{admin}{chat}
  console    http://{console}/admin
  data       {data}
  admin key  {admin_key}
  API        {url}/openapi.json

Next, in another terminal, from this folder and with the same settings:
  {program} listen --user bo    # prints bo's events as they come
  {program} token ann           # a token for ann, to send with
",
        version = env!("CARGO_PKG_VERSION"),
        address = app.address(),
        data = app.database_location(),
    ));
    app.run(stop).await
}

#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
