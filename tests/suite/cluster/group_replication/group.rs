//! Three members of a MySQL replication group and their balancer, set up as the guide says.

use std::time::Duration;

use futures_util::future::{join_all, select_all};
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, Row};

use crate::support::*;

const GUIDE: &str = include_str!("../../../../docs/high-availability.md");
/// As long as MySQL allows, like the name that the guide suggests.
const CHECK_USER: &str = "0123456789abcdef0123456789abcdef";
/// A member that returns has to catch up while the load goes on.
const REJOIN_TIME_LIMIT: Duration = Duration::from_secs(120);

/// The guide's blocks of code in this language.
fn blocks(language: &str) -> Vec<&'static str> {
    let section = GUIDE.split_once("## Group Replication behind HAProxy\n").unwrap().1;
    let section = section.split("\n## ").next().unwrap();
    section.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

fn options(port: u16) -> Vec<String> {
    let settings = blocks("ini")[0].lines().filter(|line| !line.starts_with('#'));
    let settings = settings.filter_map(|line| line.split_once(" = "));
    let own = [
        // `scripts/service` turns these two off, and MySQL has them on by default.
        "--log-bin=binlog".to_owned(),
        "--performance-schema=ON".to_owned(),
        format!("--server-id={port}"),
        "--report-host=127.0.0.1".to_owned(),
        format!("--group-replication-local-address=127.0.0.1:{port}"),
    ];
    settings.map(|(name, value)| format!("--{name}={value}")).chain(own).collect()
}

fn url(service: &Service) -> String {
    format!("mysql://root@127.0.0.1:{}?ssl-mode=disabled", service.port)
}

pub struct Session(MySqlConnection);

impl Session {
    /// `None` if the connection is refused or closed.
    pub async fn try_at(service: &Service) -> Option<Self> {
        within("a connection", MySqlConnection::connect(&url(service))).await.ok().map(Self)
    }

    pub async fn at(service: &Service) -> Self {
        Self::try_at(service).await.expect("no connection to MySQL")
    }

    pub async fn run(&mut self, sql: &str) {
        within(sql, sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.0)).await.unwrap();
    }

    pub async fn number(&mut self, expression: &str) -> i64 {
        let query = sqlx::raw_sql(AssertSqlSafe(format!("SELECT CAST(({expression}) AS SIGNED)")));
        within(expression, query.fetch_one(&mut self.0)).await.unwrap().get(0)
    }

    /// How many members of the group meet this condition, as this one sees them.
    pub async fn members(&mut self, condition: &str) -> i64 {
        let all = "performance_schema.replication_group_members";
        self.number(&format!("SELECT COUNT(*) FROM {all} WHERE {condition}")).await
    }

    /// Waits until the balancer has checked this member often enough to have changed its mind.
    pub async fn await_checks(&mut self) {
        let checks = format!(
            "SELECT COALESCE(SUM(total_connections), 0) FROM performance_schema.accounts WHERE user = '{CHECK_USER}'"
        );
        let before = self.number(&checks).await;
        eventually("the balancer's checks", async || self.number(&checks).await >= before + 3).await;
    }

    pub async fn closed(mut self) {
        eventually("the balancer to close a session", async || self.0.ping().await.is_err()).await;
    }
}

pub struct Group {
    pub members: Vec<Service>,
    pub balancer: Service,
    pub primary: usize,
}

impl Group {
    pub async fn start() -> Self {
        let members = join_all([(); 3].map(|()| Service::start("mysql", options))).await;
        let [on_each, on_first] = blocks("sql")[..] else { panic!("the guide's steps have changed") };
        for (at, member) in members.iter().enumerate() {
            Session::at(member).await.run(on_each).await;
            let start = if at == 0 { on_first } else { "START GROUP_REPLICATION" };
            Self::enter(&members, at, &start.replace("CHECK_USER", CHECK_USER)).await;
        }
        let ports = || members.iter().map(|member| member.port.to_string());
        let arguments = |_| [CHECK_USER.to_owned()].into_iter().chain(ports()).collect();
        let group = Self { balancer: Service::start("haproxy-mysql", arguments).await, members, primary: 0 };
        group.await_whole().await;
        group
    }

    /// The seeds are set here, since the ports are not known before the members start.
    async fn enter(members: &[Service], at: usize, start: &str) {
        let seeds = Vec::from_iter(members.iter().map(|member| format!("127.0.0.1:{}", member.port)));
        let seeds = format!("SET GLOBAL group_replication_group_seeds = '{}'", seeds.join(","));
        Session::at(&members[at]).await.run(&format!("{seeds}; {start}")).await;
    }

    /// Through the balancer.
    pub fn url(&self) -> String {
        url(&self.balancer)
    }

    pub fn secondaries(&self) -> [usize; 2] {
        [1, 2].map(|step| (self.primary + step) % 3)
    }

    pub async fn session(&self, member: usize) -> Session {
        Session::at(&self.members[member]).await
    }

    pub async fn bring_back(&mut self, member: usize) {
        self.members[member].start_again().await;
        Self::enter(&self.members, member, "START GROUP_REPLICATION").await;
    }

    /// Waits until all three are online, and the balancer leads to the primary.
    pub async fn await_whole(&self) {
        let mut primary = self.session(self.primary).await;
        let online = async || primary.members("member_state = 'ONLINE'").await == 3;
        eventually_within(REJOIN_TIME_LIMIT, "three members", online).await;
        let port = i64::from(self.members[self.primary].port);
        eventually("the balancer to lead to the primary", async || {
            let Some(Session(mut connection)) = Session::try_at(&self.balancer).await else { return false };
            let answer = sqlx::raw_sql("SELECT CAST(@@port AS SIGNED)").fetch_one(&mut connection).await;
            answer.is_ok_and(|row| row.get::<i64, _>(0) == port)
        })
        .await;
    }

    /// Waits until one of the secondaries takes writes, and gives its index.
    pub async fn next_primary(&self) -> usize {
        let writable = async |member| {
            let mut session = self.session(member).await;
            eventually("a new primary", async || session.number("@@read_only").await == 0).await;
            member
        };
        select_all(self.secondaries().map(|member| Box::pin(writable(member)))).await.0
    }
}
