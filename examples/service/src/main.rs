//! A small platform on AstraBox: it saves tenants' Agents, and hands out prepared homes as tars.
//! Any number of replicas that share a database behave as one.
//!
//! docs/service.md describes its settings and its HTTP API.

mod database;
mod events;
mod homes;
mod problem;
mod routes;
mod settings;
mod tenants;

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use astrabox::egress::Dialer;
use astrabox::mcp::gateway::Gateway;
use astrabox::mcp::oauth::OAuth;
use astrabox::{AstraBox, Pool};
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use database::Database;
use events::Events;
use homes::Archives;
use routes::Platform;
use settings::Settings;

/// How many homes are kept ready for each Agent.
const POOL_SIZE: usize = 2;
/// How long requests may go on after SIGTERM. Kubernetes kills a pod after 30 seconds.
const GRACE_TIME: Duration = Duration::from_secs(20);
const WRONG_USAGE: u8 = 2;

#[tokio::main]
async fn main() -> ExitCode {
    if std::env::args_os().len() > 1 {
        eprintln!("astrabox-service takes no arguments; docs/service.md lists its variables");
        return ExitCode::from(WRONG_USAGE);
    }
    // For the shared store's TLS. It fails only if a provider is installed already.
    #[allow(deprecated, reason = "the other provider needs more than a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    match serve().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve() -> Result<(), Box<dyn Error>> {
    let Settings {
        address,
        public_url,
        tenants,
        new_token,
        data_directory,
        database_url,
        cache,
        catalog,
        context,
    } = Settings::from_environment()?;
    std::fs::create_dir_all(&data_directory).map_err(|error| format!("ASTRABOX_DATA: {error}"))?;
    let events = Events::start();
    events.take_warnings();
    let database =
        Database::open(&database_url).await.map_err(|error| format!("the database: {error}"))?;
    let listener =
        TcpListener::bind(address).await.map_err(|error| format!("{address}: {error}"))?;
    let own_url = format!("http://{}", listener.local_addr()?);

    let tenants = Arc::new(tenants);
    let dialer = Dialer::default();
    let astrabox = AstraBox::builder()
        .dialer(dialer.clone())
        .cache(cache)
        .vault(tenants.clone())
        .catalog(catalog)
        .audit(events.audit())
        .build()?;
    let platform = Platform {
        pool: Pool::new(astrabox.clone(), Archives { directory: data_directory }, POOL_SIZE),
        oauth: OAuth::new(dialer.clone(), Arc::new(database.clone()))
            .sign_ins(Arc::new(database.clone())),
        gateway: Gateway::new(dialer).vault(tenants.clone()).audit(events.audit()),
        callback_url: format!(
            "{}/callback",
            public_url.as_ref().unwrap_or(&own_url).trim_end_matches('/')
        ),
        astrabox,
        database,
        tenants,
        events,
        context,
    };
    for tenant in platform.database.tenants().await? {
        report_agents_of_other_catalogs(&platform, &tenant).await;
    }

    let mut terminate = signal(SignalKind::terminate())?;
    println!("Listening on {own_url}");
    if let Some(token) = new_token {
        println!("Authorization: Bearer {token}");
    }
    let listener = listener.tap_io(|socket| {
        // Without it the connection is only slower.
        let _ = socket.set_nodelay(true);
    });
    let stop = CancellationToken::new();
    let serving = axum::serve(listener, routes::router(platform));
    let serving = serving.with_graceful_shutdown(stop.clone().cancelled_owned());
    let out_of_time = async {
        terminate.recv().await;
        stop.cancel();
        tokio::time::sleep(GRACE_TIME).await;
    };
    tokio::select! {
        served = serving => Ok(served?),
        () = out_of_time => Ok(()),
    }
}

/// Says which saved Agents can't run here. They are no reason not to serve the others.
async fn report_agents_of_other_catalogs(platform: &Platform, tenant: &str) {
    let stranded = match platform.caller(tenant).agents.audit().await {
        Ok(stranded) => stranded,
        Err(problems) => {
            eprintln!("{problems}");
            return;
        }
    };
    for (id, saved) in stranded {
        let names: Vec<&str> = saved.selected.iter().map(|entry| entry.name.as_str()).collect();
        eprintln!(
            "{tenant}'s Agent {id:?} can't run: it selects {names:?} from a catalog that is not this \
             deployment's"
        );
    }
}
