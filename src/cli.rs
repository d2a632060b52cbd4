//! The command line. Start at [`main`]. Results go to standard output, and everything else to standard error.

mod audit;
mod diagnose;
mod export;
mod health;
mod import;
mod listen;
mod migrate;
mod notify;
mod operator;
mod outbox;
mod output;
mod progress;
mod reindex;
mod serve;
mod status;
mod token;
mod trace;
mod transfer;
mod users;

use std::{
    ffi::OsString,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};

use self::output::{OutputClosed, print};
use crate::{
    bench::{self, BenchArguments},
    client,
    config::{self, Settings},
    model::ReplicaId,
    telemetry::{Telemetry, start_logging},
    trust,
};

const FIRST_STEPS: &str = "\
To try it:  tidings serve --demo, and open http://127.0.0.1:8080
Settings:   TIDINGS_<KEY> or TIDINGS_<TABLE>__<KEY>, or a file; `tidings settings` prints one with them all";

/// A self-hosted chat backend that never loses an acknowledged message.
#[derive(Parser)]
#[command(version, after_help = FIRST_STEPS)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// A TOML file of settings. TIDINGS_* variables override it, and flags override those.
    #[arg(long, global = true, env = "TIDINGS_CONFIG", value_name = "FILE")]
    config: Option<OsString>,
    /// The server's address [default: 127.0.0.1:8080]
    #[arg(long, global = true, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// The folder for the SQLite database and the generated secrets [default: ./data]
    #[arg(long, global = true, value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Server(Box<ServerCommand>),
    /// Print a settings file with every setting at its default, and what it does
    Settings,
    /// Print a script of completions, as in `source <(tidings completions bash)`
    Completions { shell: clap_complete::Shell },
}

// The commands that need the settings.
#[derive(Subcommand)]
enum ServerCommand {
    /// Run the server (the default)
    Serve(serve::Arguments),
    /// Exit with 0 if a server is ready, and otherwise with 1
    Health(client::ServerAddress),
    /// Copy the data folder as it is at one moment, files included, while the server runs or not
    Backup(transfer::Backup),
    /// Fill a stopped server's data folder from a backup, and have every client reload
    Restore(transfer::Restore),
    /// Have every client reload, after a restore with other tools than `tidings restore`
    RenewEpoch,
    /// Move a stopped server's data from SQLite to MySQL, and verify it. Run it again to carry on
    Copy(transfer::Copy),
    /// Bring users, conversations and history from Slack, Stream or Tidings into a running server
    Import(import::Arguments),
    /// Write a running server's users, conversations, history and files to a folder
    Export(export::Arguments),
    /// Bring the database's schema up to date, or back to that of an earlier release, and exit
    Migrate(migrate::Arguments),
    /// Print a token for a user
    Token(token::Arguments),
    /// Connect as a user, and print and acknowledge their events
    Listen(listen::Arguments),
    /// Show a running server's replicas, dependencies and backlogs
    Status(operator::Operator),
    /// List, replay and discard outbox jobs
    Outbox(outbox::Arguments),
    /// Find the message that a complaint is about
    Messages(trace::Lookup),
    /// Follow one message from its commit to each device
    Trace(trace::Arguments),
    /// Show what each of a user's devices has acknowledged, and what it owes
    Devices(trace::Devices),
    /// Send a test push notification to a user's devices, and show each provider's answer
    Notify(notify::Arguments),
    /// Rebuild a running server's search index, while search and sending go on
    Reindex(operator::Operator),
    /// Check a running server's logs, timelines, cursors, ledgers and search index against each other
    Audit(operator::Operator),
    /// Print a snapshot of a running server for a bug report, with no secret, text or id of the app's
    Diagnose(operator::Operator),
    /// Measure a running server, checking that nothing is lost, repeated or out of order
    Bench(BenchArguments),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // A closed pipe is not an error, as in `tidings listen | head -1`.
        Err(error) if error.is::<OutputClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(mut cli: Cli) -> Result<()> {
    match cli.command.take() {
        None => run_with_settings(cli, ServerCommand::Serve(serve::Arguments::default())),
        Some(Command::Server(command)) => run_with_settings(cli, *command),
        // These two commands work even if the settings are invalid.
        Some(Command::Settings) => print(include_str!("../config/tidings.toml").trim_end()),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tidings", &mut script);
            print(String::from_utf8(script)?)
        }
    }
}

fn run_with_settings(cli: Cli, command: ServerCommand) -> Result<()> {
    let file = cli.config.as_ref().filter(|path| !path.is_empty()).map(Path::new);
    let loaded = config::load(file, std::env::vars_os())?;
    let settings = Settings {
        listen: cli.listen.unwrap_or(loaded.settings.listen),
        data_dir: cli.data_dir.unwrap_or(loaded.settings.data_dir),
        ..loaded.settings
    };
    if let Some(path) = &settings.ca_file {
        config::read_text(path)
            .and_then(|pem| trust::add_authorities(&pem))
            .context("bad setting `ca_file`")?;
    }
    // Only a server exports metrics and spans. The exporter must exist before logging starts.
    let replica = ReplicaId::generate();
    let is_server = matches!(command, ServerCommand::Serve(_));
    let telemetry = is_server.then(|| Telemetry::install(replica.to_string())).transpose()?;
    start_logging(&settings.log, telemetry.as_ref().and_then(Telemetry::tracer));
    for problem in telemetry.iter().flat_map(|telemetry| &telemetry.ignored) {
        tracing::warn!("{problem}");
    }
    for variable in loaded.unknown_variables {
        tracing::warn!(variable, "this is not a setting of this version, and has no effect");
    }
    // Raise the soft limit on open files. The usual 1,024 would cap the number of connections.
    let _ = rlimit::increase_nofile_limit(u64::MAX);

    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        match command {
            ServerCommand::Serve(arguments) => {
                serve::run(settings, arguments, replica, telemetry.expect("a server has telemetry")).await
            }
            ServerCommand::Health(target) => health::run(&settings, &target).await,
            ServerCommand::Backup(arguments) => transfer::backup(&settings, arguments).await,
            ServerCommand::Restore(arguments) => transfer::restore(&settings, arguments).await,
            ServerCommand::RenewEpoch => transfer::renew_epoch(&settings).await,
            ServerCommand::Copy(arguments) => transfer::copy(&settings, arguments).await,
            ServerCommand::Import(arguments) => import::run(&settings, arguments).await,
            ServerCommand::Export(arguments) => export::run(&settings, arguments).await,
            ServerCommand::Migrate(arguments) => migrate::run(&settings, arguments).await,
            ServerCommand::Token(arguments) => token::run(&settings, arguments),
            ServerCommand::Listen(arguments) => listen::run(&settings, arguments).await,
            ServerCommand::Status(operator) => status::run(&settings, &operator).await,
            ServerCommand::Outbox(arguments) => outbox::run(&settings, arguments).await,
            ServerCommand::Messages(lookup) => trace::find(&settings, lookup).await,
            ServerCommand::Trace(arguments) => trace::run(&settings, arguments).await,
            ServerCommand::Devices(devices) => trace::list_devices(&settings, devices).await,
            ServerCommand::Notify(arguments) => notify::run(&settings, arguments).await,
            ServerCommand::Reindex(operator) => reindex::run(&settings, &operator).await,
            ServerCommand::Audit(operator) => audit::run(&settings, &operator).await,
            ServerCommand::Diagnose(operator) => diagnose::run(&settings, &operator).await,
            ServerCommand::Bench(arguments) => print(bench::run(&settings, arguments).await?),
        }
    });
    // Dropping the runtime would wait for any DNS lookup that hangs.
    runtime.shutdown_background();
    outcome
}
