//! The test profile, which selects the database and the services that the suite runs on.

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Profile {
    Embedded,
    MySql,
    /// Two replicas, on MySQL and Redis.
    Cluster,
    /// The same, with RabbitMQ.
    Full,
}

impl Profile {
    pub fn current() -> Self {
        match std::env::var("TEST_PROFILE").as_deref() {
            Err(_) | Ok("embedded") => Self::Embedded,
            Ok("mysql") => Self::MySql,
            Ok("cluster") => Self::Cluster,
            Ok("full") => Self::Full,
            Ok(other) => panic!("there is no TEST_PROFILE called {other}"),
        }
    }

    pub fn replicas(self) -> usize {
        if self >= Self::Cluster { 2 } else { 1 }
    }

    /// Tests can share Redis and RabbitMQ, since each database has its own epoch.
    pub fn settings(self) -> Vec<(&'static str, String)> {
        let services = [(Self::Cluster, "REDIS_URL"), (Self::Full, "AMQP_URL")].into_iter();
        services.filter(|(from, _)| self >= *from).map(|(_, name)| (name, service_url(name))).collect()
    }
}

/// Reads a service's URL from the environment variable `TEST_{name}`.
pub fn service_url(name: &str) -> String {
    std::env::var(format!("TEST_{name}"))
        .unwrap_or_else(|_| panic!("this test needs TEST_{name}: run scripts/test-services"))
}
