//! Runs `tidings bench` beside the cast, for volume. The driver checks each of its own messages as it arrives.

use std::process::Stdio;

use tokio::process::Child;

use super::nemesis::World;
use crate::support::*;

const PAIRS: u64 = 500;

pub struct Load(Child);

impl Load {
    /// Returns once the driver's users are connected.
    pub async fn start(world: &World, seconds: u64) -> Self {
        let mut command = world.replicas[0].command();
        command.args(
            format!("bench direct --reconnect --json --warmup 0 --conversations {PAIRS} --seconds {seconds}")
                .split(' '),
        );
        command.args(world.replicas.iter().map(|replica| format!("--url=http://{}", replica.address())));
        let driver = command.stdout(Stdio::piped()).spawn().unwrap();
        let sent = "SELECT COUNT(*) FROM events WHERE type = 1";
        eventually("the load to begin", async || world.replicas[0].store.number(sent).await > 0).await;
        Self(driver)
    }

    /// Asserts that the driver found nothing lost, repeated or out of order, and that each of its messages is stored
    /// once. Returns how many were acknowledged.
    pub async fn finish(self, world: &World) -> i64 {
        let output = self.0.wait_with_output().await.unwrap();
        assert!(output.status.success(), "the load driver failed");
        let acknowledged =
            serde_json::from_slice::<Value>(&output.stdout).unwrap()["messages_checked"].as_i64().unwrap();
        // Each of its conversations has one event that is not a message.
        let stored = "SELECT CAST(SUM(last_seq - 1) AS SIGNED) FROM conversation_heads JOIN conversations \
                      USING (conversation_key) WHERE conversation_id LIKE 'bench-%'";
        assert_eq!(world.replicas[0].store.number(stored).await, acknowledged);
        acknowledged
    }
}
