//! Tidings refuses to start on a MySQL server that cannot keep its guarantees, and says why.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::support::*;

#[tokio::test]
#[ignore = "needs MySQL"]
async fn settings_that_lose_commits_are_refused_unless_the_risk_is_accepted() {
    let mysql =
        Service::start("mysql", |_| vec!["--log-bin=binlog".to_owned(), "--sync-binlog=1".to_owned()]).await;
    let store = Store::mysql_at(&mysql.url()).await;
    let tables = "SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = DATABASE()";
    for (name, value) in [("innodb_flush_log_at_trx_commit", 2), ("sync_binlog", 0), ("sync_binlog", 100)] {
        mysql.execute(&format!("SET GLOBAL {name} = {value}")).await;
        let error = finish(&mut store.command()).await.unwrap_err();
        assert!(
            error.contains(&format!("{name} is {value}")) && error.contains("accept_commit_loss"),
            "{error}"
        );
        mysql.execute(&format!("SET GLOBAL {name} = 1")).await;
    }
    mysql.execute("SET GLOBAL read_only = ON").await;
    assert!(finish(&mut store.command()).await.unwrap_err().contains("read-only"));
    mysql.execute("SET GLOBAL read_only = OFF").await;
    assert_eq!(store.number(tables).await, 0);

    // Refusing a primary in the middle of a failover would turn a risk into an outage.
    let running = Server::on(store.clone(), &[]).await;
    mysql.execute("SET GLOBAL sync_binlog = 0").await;
    let warns = async |server: &Server| server.status().await["warnings"].to_string().contains("sync_binlog");
    eventually("a warning", async || warns(&running).await).await;
    let accepting = Server::on(store, &[("DATABASE__ACCEPT_COMMIT_LOSS", "true")]).await;
    assert!(!warns(&accepting).await && accepting.log().contains("sync_binlog"));
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_table_without_transactions_is_refused() {
    let store = Store::mysql().await;
    finish(store.command().arg("migrate")).await.unwrap();
    store.execute("ALTER TABLE devices ENGINE = MyISAM").await;
    assert!(finish(&mut store.command()).await.unwrap_err().contains("devices uses MyISAM"));
}

/// Stands in for a server, such as TiDB, that parses a locking clause and takes no lock: it blanks the clause out.
async fn ignoring(clause: &'static str, mut url: Url) -> (Url, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let target = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap());
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    url.set_query(Some("ssl-mode=disabled"));
    let relay = async move |mut client: TcpStream, target: String| {
        let mut server = TcpStream::connect(target).await?;
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
            (client.split(), server.split());
        let up = async {
            loop {
                let header = from_client.read_u32_le().await?;
                let mut packet = vec![0; header as usize & 0xFF_FFFF];
                from_client.read_exact(&mut packet).await?;
                if packet.ends_with(clause.as_bytes()) {
                    packet.iter_mut().rev().take(clause.len()).for_each(|byte| *byte = b' ');
                }
                to_server.write_all(&[&header.to_le_bytes()[..], &packet].concat()).await?;
            }
        };
        tokio::select! { ended = up => ended, ended = copy(&mut from_server, &mut to_client) => ended }
    };
    let task = tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, target.clone()));
        }
    });
    (url, AbortOnDropHandle::new(task))
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn row_locks_that_do_not_lock_are_refused() {
    let store = Store::mysql().await;
    for clause in ["FOR UPDATE SKIP LOCKED", "FOR UPDATE"] {
        let (url, _proxy) = ignoring(clause, store.database_url().unwrap().parse().unwrap()).await;
        let error = finish(store.command().env("TIDINGS_DATABASE_URL", url.as_str())).await.unwrap_err();
        assert!(error.contains("row locks do not lock"), "{error}");
    }
    assert_eq!(store.number("SELECT COUNT(*) FROM leases").await, 0);
}
