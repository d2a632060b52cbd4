//! HTTP and WebSocket, in and out. The only module that knows axum; it holds no SQL and no rules of chat.
//!
//! A handler extracts, makes a call, and shapes the reply. Every refusal leaves through [`problem`].

mod address;
mod admission;
mod budget;
mod capacity;
mod connection;
mod download;
mod extract;
mod form;
mod json;
mod openapi;
mod pages;
mod problem;
mod reads;
mod routes;
mod server;
mod socket;
mod trace;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, Method, header},
    middleware::{self, Next},
    response::Response,
    routing::any,
};
use tokio::{sync::Mutex, time::Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower_http::{
    catch_panic::CatchPanicLayer,
    cors::{AllowHeaders, AllowOrigin, CorsLayer},
};

pub use server::serve;

use self::{capacity::Capacity, reads::Reads};
use crate::{
    admin::Admin,
    config::{Count, Settings},
    files::Files,
    identity::{Accounts, Identity},
    membership::Membership,
    messages::Messages,
    model::Result,
    outbox::Outbox,
    platform::{Database, RateLimit, every},
    push::Push,
    search::Search,
    telemetry::metric,
};

/// At shutdown, a request or a socket gets this long to finish. A send is answered within it.
const FINISH_TIME_LIMIT: Duration = Duration::from_secs(5);
const IDLE_FRAMES_PER_SECOND: Count = Count::new(100);
const IDLE_FRAMES_BURST: Count = Count::new(1000);

/// The modules that requests reach.
pub struct Services {
    pub settings: Arc<Settings>,
    pub database: Database,
    pub identity: Arc<Identity>,
    pub accounts: Arc<Accounts>,
    pub files: Arc<Files>,
    pub membership: Arc<Membership>,
    pub messages: Arc<Messages>,
    pub outbox: Arc<Outbox>,
    pub push: Arc<Push>,
    pub search: Arc<Search>,
    pub admin: Admin,
}

pub struct Gateway {
    services: Services,
    /// By user.
    pub writes: RateLimit,
    pub reads: Reads,
    /// By user: frames that do no work, such as pings and those that are refused.
    idle_frames: RateLimit,
    capacity: Capacity,
    /// When `/readyz` last heard from the database, and what.
    last_ping: Mutex<Option<(Instant, Result<()>)>>,
    /// Every connection's task.
    connections: TaskTracker,
    draining: CancellationToken,
    closing: CancellationToken,
}

/// The state of every handler.
type Shared = Arc<Gateway>;

impl std::ops::Deref for Gateway {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.services
    }
}

impl Gateway {
    pub fn new(services: Services) -> Arc<Self> {
        let limits = &services.settings.limits;
        Arc::new(Self {
            writes: RateLimit::new(
                limits.rate,
                limits.writes_per_second,
                limits.writes_burst,
                "too many writes",
            )
            .named("writes"),
            reads: Reads::new(&services.settings, services.database.clone()),
            // Always on, because it is also what bounds the pongs that wait for a client which does not read.
            idle_frames: RateLimit::new(true, IDLE_FRAMES_PER_SECOND, IDLE_FRAMES_BURST, "too many frames"),
            capacity: Capacity::new(limits),
            last_ping: Mutex::default(),
            connections: TaskTracker::new(),
            draining: CancellationToken::new(),
            closing: CancellationToken::new(),
            services,
        })
    }

    /// The router for `listen`, and the one for `admin_listen` if that is set.
    pub fn routers(self: &Arc<Self>) -> (Router, Option<Router>) {
        let (api, health, admin) = (routes::api(self), routes::health(), routes::admin(self));
        let document = openapi::route(api.clone().merge(health.clone()).merge(admin.clone()));
        // Its own fallbacks go inside the layer, or preflights and wrong paths would miss the CORS headers.
        let api = Router::from(api)
            .method_not_allowed_fallback(problem::wrong_method)
            .route("/v1/{*unknown}", any(problem::no_route))
            .layer(self.cors());
        let chat = if self.settings.web_chat { pages::chat() } else { Router::new() };
        let common = Router::from(health).merge(pages::common());
        let public = api.merge(document).merge(chat).merge(common.clone());
        let admin = Router::from(admin).merge(pages::console());
        match self.settings.admin_listen {
            None => (self.finish(public.merge(admin)), None),
            Some(_) => (self.finish(public), Some(self.finish(admin.merge(common)))),
        }
    }

    pub async fn run_gauges(&self, stop: &CancellationToken) {
        every(self.settings.metrics.refresh_seconds.get(), "gauges", stop, || async {
            metric::CLIENT_MEMORY.set(Some(self.capacity.memory.used() as f64));
            Ok(())
        })
        .await;
    }

    /// Fails readiness, and goes on serving.
    pub fn begin_draining(&self) {
        self.draining.cancel();
    }

    /// Stops accepting, and closes each socket with 1012.
    pub fn begin_closing(&self) {
        self.closing.cancel();
    }

    /// Likewise, and finishes the requests under way.
    pub async fn close(&self) {
        self.begin_closing();
        self.connections.close();
        self.connections.wait().await;
    }

    fn finish(self: &Arc<Self>, router: Router<Shared>) -> Router {
        router
            .fallback(problem::no_route)
            .method_not_allowed_fallback(problem::wrong_method)
            .layer(CatchPanicLayer::custom(problem::panicked))
            .layer(middleware::from_fn(trace::traced))
            .layer(middleware::from_fn_with_state(self.clone(), see_writes_through))
            .with_state(self.clone())
    }

    fn cors(&self) -> CorsLayer {
        let origins = &self.settings.cors_origins;
        let allowed = if origins.iter().any(|origin| origin == "*") {
            AllowOrigin::any()
        } else {
            AllowOrigin::list(origins.iter().filter_map(|origin| HeaderValue::from_str(origin).ok()))
        };
        CorsLayer::new()
            .allow_origin(allowed)
            .allow_methods([Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE])
            // A wildcard would not cover Authorization.
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([
                header::RETRY_AFTER,
                header::CONTENT_RANGE,
                header::CONTENT_DISPOSITION,
                header::ACCEPT_RANGES,
            ])
            .max_age(Duration::from_secs(7200))
    }
}

/// A client that goes away cancels its read, which frees a long poll. A write runs on in a task of its own:
/// cut short after its commit, it would leave its jobs to wait out their lease.
async fn see_writes_through(State(gateway): State<Shared>, request: Request, next: Next) -> Response {
    if request.method().is_safe() {
        return next.run(request).await;
    }
    gateway
        .connections
        .spawn(next.run(request))
        .await
        .unwrap_or_else(|panic| problem::panicked(Box::new(panic)))
}
