//! Streamed messages.

mod appends;
mod consumers;
mod crashes;
mod readers;
mod rules;

use crate::support::*;

/// Opens a stream, and returns its message's route.
async fn open(author: &Client, chat: &Conversation, mut draft: Value) -> String {
    draft["streaming"] = json!(true);
    format!("{chat}/messages/{}", author.send(chat, draft).await.expect(201)["seq"])
}

/// Opens a stream as the bot.
async fn open_as_bot(server: &Server, chat: &Conversation) -> String {
    open(&server.system(), chat, json!({"sender": "bot"})).await
}

async fn append(author: &Client, message: &str, offset: usize, text: &str) -> Answer {
    author.post(&format!("{message}/append"), json!({"offset": offset, "text": text})).await
}

async fn finish_with(author: &Client, message: &str, offset: usize, text: &str) -> Answer {
    author.post(&format!("{message}/append"), json!({"offset": offset, "text": text, "final": true})).await
}

async fn stop(user: &Client, message: &str) -> Answer {
    user.post(&format!("{message}/stop"), json!({})).await
}

fn stream(state: &str, length: usize) -> Value {
    json!({"state": state, "length": length})
}

/// The rows that open streams have.
async fn rows(server: &Server) -> i64 {
    server.store.number("SELECT (SELECT COUNT(*) FROM streams) + (SELECT COUNT(*) FROM stream_blocks)").await
}
