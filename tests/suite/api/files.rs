//! Uploads and downloads, in the data folder and on S3.

use std::io;

use futures_util::{StreamExt, future::join_all, stream};
use object_store::{ObjectStore, aws::AmazonS3Builder};
use reqwest::Body;
use tokio::sync::mpsc;

use crate::support::*;

const EAGER: (&str, &str) = ("RETENTION__INTERVAL_SECONDS", "0.1");
const MEBIBYTE: usize = 1 << 20;

fn attaching(files: &[&Value]) -> Value {
    json!({"attachments": Vec::from_iter(files.iter().map(|file| json!({"id": file["id"]})))})
}

fn route(file: &Value) -> String {
    format!("/v1/files/{}", file["id"].as_str().unwrap())
}

/// A body of no declared length, which ends when the sender is dropped.
fn trickle() -> (mpsc::UnboundedSender<io::Result<Vec<u8>>>, Body) {
    let (sender, mut chunks) = mpsc::unbounded_channel();
    (sender, Body::wrap_stream(stream::poll_fn(move |context| chunks.poll_recv(context))))
}

async fn await_rows(server: &Server, count: i64) {
    eventually("the files' rows", async || server.store.number("SELECT COUNT(*) FROM files").await == count)
        .await;
}

async fn part(client: &Client, file: &Value, range: &str) -> Answer {
    Answer::of(client.fetch(file).header("range", range)).await
}

/// What every store must do. `stored` counts its objects.
async fn keeps_the_contract(server: &Server, stored: impl AsyncFn() -> usize) {
    let (ann, bo, chat) = server.chatting().await;
    let large = Vec::from_iter((0..11 * MEBIBYTE + 3).map(|at| (at % 251) as u8));
    let files = [
        ann.upload(&chat, "digits", "text/plain", "0123456789").await.expect(201),
        ann.upload(&chat, "empty", "text/plain", "").await.expect(201),
        ann.upload(&chat, "large", "video/mp4", large.clone()).await.expect(201),
    ];
    let message = ann.send(&chat, attaching(&files.each_ref())).await.expect(201);
    assert_eq!(pluck(message["attachments"].as_array().unwrap(), "/size"), json!([10, 0, large.len()]));
    assert_eq!([bo.download(&files[0]).await.text, bo.download(&files[1]).await.text], ["0123456789", ""]);
    assert!(bo.fetch(&files[2]).send().await.unwrap().bytes().await.unwrap() == large);
    for (range, text, span) in [
        ("2-4", "234", "2-4"),
        ("8-", "89", "8-9"),
        ("-3", "789", "7-9"),
        ("9-99", "9", "9-9"),
        ("-99", "0123456789", "0-9"),
    ] {
        let answer = part(&bo, &files[0], &format!("bytes={range}")).await;
        assert_eq!((answer.status, &*answer.text), (206, text));
        assert_eq!(answer.headers["content-range"], format!("bytes {span}/10"));
    }
    let etag = bo.download(&files[0]).await.headers["etag"].to_str().unwrap().to_owned();
    for (known, status) in [(&*etag, 304), (&format!("\"a\", W/{etag}"), 304), ("*", 304), ("\"a\"", 200)] {
        let answer = Answer::of(bo.fetch(&files[0]).header("if-none-match", known)).await;
        assert_eq!((answer.status, answer.headers["etag"].to_str().unwrap()), (status, &*etag), "{known}");
    }
    for ignored in ["bytes=4-2", "bytes=0-1,3-4", "lines=1-2", "bytes=-"] {
        assert_eq!(part(&bo, &files[0], ignored).await.status, 200, "{ignored}");
    }
    for (file, range) in [(0, "bytes=10-"), (0, "bytes=-0"), (1, "bytes=0-")] {
        let answer = part(&bo, &files[file], range).await;
        assert_eq!(
            answer.refused(416, "invalid_request").headers["content-range"],
            format!("bytes */{}", files[file]["size"])
        );
    }

    let (chunks, body) = trickle();
    let broken = async {
        chunks.send(Ok(large.clone())).unwrap();
        await_rows(server, 4).await;
        chunks.send(Err(io::Error::other("gone"))).unwrap();
    };
    let upload = ann.request(reqwest::Method::POST, &format!("{chat}/files")).body(body).send();
    assert!(tokio::join!(upload, broken).0.is_err());
    await_rows(server, 3).await;
    assert_eq!(stored().await, 3);

    ann.delete(&format!("{chat}/messages/2")).await.expect(204);
    bo.download(&files[0]).await.refused(404, "not_found");
    assert!(bo.history(&chat).await[0]["attachments"].is_null());
    await_rows(server, 0).await;
    assert_eq!(stored().await, 0);
}

#[tokio::test]
async fn the_data_folder_keeps_the_contract() {
    let server = Server::with(&[EAGER]).await;
    keeps_the_contract(&server, async || server.store.uploads().len()).await;
}

#[tokio::test]
#[ignore = "needs SeaweedFS"]
async fn s3_keeps_the_contract_and_its_outage_stops_only_files() {
    let s3 = Service::s3().await;
    let network = Proxy::to(format!("127.0.0.1:{}", s3.port)).await;
    let endpoint = format!("http://{}", network.address);
    let s3_settings @ [.., (_, user), (_, password)] = Service::s3_settings(&endpoint);
    let settings = [&[EAGER][..], &s3_settings].concat();
    let mut server = Server::with(&settings).await;
    let bucket = AmazonS3Builder::new()
        .with_bucket_name("tidings")
        .with_region("us-east-1")
        .with_endpoint(&endpoint)
        .with_allow_http(true);
    let bucket = bucket.with_access_key_id(user).with_secret_access_key(password).build().unwrap();
    keeps_the_contract(&server, async || {
        let names: Vec<_> =
            bucket.list(None).map(|object| object.unwrap().location.to_string()).collect().await;
        names.iter().filter(|name| !name.contains('.')).count()
    })
    .await;
    assert!(server.store.uploads().is_empty());

    let (ann, bo, chat) = server.chatting().await;
    let file = ann.share(&chat, "kept").await["attachments"][0].take();
    network.cut();
    ann.upload(&chat, "a", "text/plain", "a").await.refused(503, "unavailable").naming("file store");
    bo.download(&file).await.refused(503, "unavailable");
    ann.say(&chat, "chat goes on").await;
    network.restore();
    assert_eq!(bo.download(&file).await.text, "kept");

    server.set("S3__SECRET_KEY", "planted-and-wrong");
    server.crash_and_restart().await;
    bo.download(&file).await.refused(503, "unavailable");
    server.await_dependency("files", "down").await;
    assert!(server.log().contains("403") && !server.log().contains("planted"));
    #[cfg(target_os = "linux")]
    assert_flat_memory(&settings).await;
}

#[tokio::test]
async fn a_file_goes_with_its_message_on_every_path_and_only_to_those_who_may_see_that() {
    let server = Server::start().await;
    let [ann, bo, late] = server.users(["ann", "bo", "late"]).await;
    let chat = ann.create(json!({"kind": "group", "members": ["bo"], "history": "since_joined"})).await;
    let mut socket = bo.connect("phone").await;
    late.upload(&chat, "a", "image/png", "x").await.no_conversation();
    let file = ann.upload(&chat, "é 👍.png", "image/png", "pixels").await.expect(201);
    assert_eq!(
        reqwest::Client::builder()
            .no_proxy()
            .build()
            .unwrap()
            .get(file["url"].as_str().unwrap())
            .send()
            .await
            .unwrap()
            .status(),
        200
    );
    ann.get(&route(&file)).await.ok();
    bo.get(&route(&file)).await.refused(404, "not_found");

    let mut draft = attaching(&[&file, &file]);
    draft["client_id"] = json!("k");
    let sent = ann.send(&chat, draft.clone()).await.expect(201);
    let repeated = ann.send(&chat, draft).await.ok();
    ann.send(&chat, json!({"client_id": "k", "attachments": [{"id": "other"}]}))
        .await
        .refused(409, "idempotency_conflict");
    ann.patch(&format!("{chat}/messages/2"), json!({"text": "a caption"})).await.ok();
    let edited = ann.patch(&format!("{chat}/messages/2"), json!({"text": null})).await.ok();
    let pushed = socket.event().await["data"]["message"].take();
    let synced = bo.timeline().await[1]["data"]["message"].clone();
    for message in [
        sent,
        repeated,
        edited,
        pushed,
        synced,
        bo.history(&chat).await.remove(0),
        bo.get(&chat).await.ok()["last_message"].take(),
    ] {
        assert_has(
            &message["attachments"],
            json!([{"id": file["id"], "name": "é 👍.png", "size": 6, "content_type": "image/png"}]),
        );
        assert_eq!(bo.download(&message["attachments"][0]).await.text, "pixels");
    }

    ann.add(&chat, &late).await.expect(204);
    bo.get(&route(&file)).await.ok();
    bo.hide(&chat, &[2]).await.expect(204);
    for client in [&late, &bo] {
        client.get(&route(&file)).await.refused(404, "not_found");
    }
    server
        .system()
        .patch(&format!("{chat}/members/bo"), json!({"silenced_until": "2999-01-01T00:00:00Z"}))
        .await
        .ok();
    bo.upload(&chat, "a", "image/png", "x").await.forbidden("silenced");
}

#[tokio::test]
async fn a_file_is_sent_once_by_its_uploader_in_its_own_conversation() {
    let server = Server::with(&[("LIMITS__ATTACHMENTS", "2")]).await;
    let (ann, bo, chat) = server.chatting().await;
    let file = ann.upload(&chat, "a", "text/plain", "a").await.expect(201);
    let unknown = json!({"id": "../../tidings.db"});
    bo.send(&chat, attaching(&[&file])).await.refused(404, "not_found");
    ann.send(&ann.direct(&bo).await, attaching(&[&file])).await.refused(404, "not_found");
    ann.send(&chat, attaching(&[&file, &unknown])).await.refused(404, "not_found");
    ann.send(&chat, attaching(&[&file, &unknown, &json!({"id": "c"})])).await.refused(413, "too_large");
    ann.send(&chat, attaching(&[])).await.invalid("attachments");
    let racers = join_all((0..6).map(|_| ann.send(&chat, attaching(&[&file])))).await;
    assert_eq!(racers.iter().filter(|answer| answer.status == 201).count(), 1);
    ann.send(&chat, attaching(&[&file])).await.refused(409, "conflict");
    assert_eq!(ann.history(&chat).await.len(), 1);
    assert_eq!(server.system().share(&chat, "invoice").await["kind"], "system");
}

#[tokio::test]
async fn neither_a_name_nor_a_page_can_run_or_break_a_header() {
    let server = Server::start().await;
    let (ann, _, chat) = server.chatting().await;
    let name = "../\"a\r\nSet-Cookie: x=1;\u{202e}é\\.html";
    for (content_type, served, disposition) in [
        ("text/html", "application/octet-stream", "attachment"),
        ("image/svg+xml", "application/octet-stream", "attachment"),
        ("text/javascript", "application/octet-stream", "attachment"),
        ("image/png, text/html", "application/octet-stream", "attachment"),
        ("IMAGE/PNG; x=\",text/html", "image/png", "inline"),
        ("application/pdf", "application/pdf", "attachment"),
        ("audio/x-m4a", "audio/x-m4a", "inline"),
        ("audio/webm;codecs=opus", "audio/webm", "inline"),
        ("video/3gpp", "video/3gpp", "inline"),
        ("audio/x-mpegurl", "application/octet-stream", "attachment"),
        ("video/x+xml", "application/octet-stream", "attachment"),
        ("video/mp4, text/html", "application/octet-stream", "attachment"),
    ] {
        let file = ann.upload(&chat, name, content_type, "<script>alert(1)</script>").await.expect(201);
        assert_has(&file, json!({"name": name, "content_type": content_type}));
        let headers = ann.download(&file).await.headers;
        let names = r#"filename="..__a__Set-Cookie_ x_1____.html"; filename*=UTF-8''.._%22a__Set-Cookie%3A%20x%3D1%3B_%C3%A9_.html"#;
        assert_eq!(headers["content-disposition"], format!("{disposition}; {names}"));
        assert_eq!([&headers["content-type"], &headers["x-content-type-options"]], [served, "nosniff"]);
        assert!(
            headers["content-security-policy"].to_str().unwrap().ends_with("sandbox")
                && !headers.contains_key("set-cookie")
        );
    }
    ann.upload(&chat, "a", "png", "x").await.invalid("Content-Type");
    ann.upload(&chat, &"a".repeat(1025), "image/png", "x").await.refused(413, "too_large");
}

#[tokio::test]
async fn a_url_works_only_as_it_was_signed_and_only_for_a_while() {
    let server =
        Server::with(&[("FILES__URL_SECONDS", "0.1"), ("PUBLIC_URL", "https://chat.example/base/")]).await;
    let (ann, _, chat) = server.chatting().await;
    let [file, other] = [ann.share(&chat, "a").await, ann.share(&chat, "b").await]
        .map(|mut message| message["attachments"][0].take());
    let url = file["url"].as_str().unwrap();
    assert!(url.starts_with("https://chat.example/base/v1/files/"));
    let moved = url.replace(file["id"].as_str().unwrap(), other["id"].as_str().unwrap());
    for forged in [moved, url.replace("expires=", "expires=9"), url.replace("signature=", "signature=A")] {
        ann.download(&json!({"url": forged})).await.refused(401, "unauthenticated");
    }
    eventually("it to expire", async || ann.download(&file).await.json["code"] == "token_expired").await;
    eventually("a fresh one to work", async || {
        ann.download(&ann.get(&route(&file)).await.ok()).await.text == "a"
    })
    .await;
}

#[tokio::test]
async fn size_quota_and_time_are_limited_whether_or_not_the_length_is_declared() {
    let limits =
        [("LIMITS__FILE_BYTES", "1000"), ("LIMITS__USER_FILE_BYTES", "1500"), ("LIMITS__USER_FILES", "3")];
    let server = Server::with(&[limits[0], limits[1], limits[2], ("LIMITS__BODY_SECONDS", "3"), EAGER]).await;
    let (ann, bo, chat) = server.chatting().await;
    let both_ways = async |size: usize| {
        let (chunks, body) = trickle();
        chunks.send(Ok(vec![0; size])).unwrap();
        drop(chunks);
        [ann.upload(&chat, "a", "a/b", vec![0; size]).await, ann.upload(&chat, "a", "a/b", body).await]
    };
    for size in [1001, 4 * MEBIBYTE] {
        both_ways(size).await.iter().for_each(|answer| answer.refused(413, "too_large").naming("1000"));
    }
    let kept = ann.upload(&chat, "a", "a/b", vec![0; 1000]).await.expect(201);
    both_ways(501).await.iter().for_each(|answer| answer.refused(409, "limit_reached").naming("1500"));
    assert_eq!(both_ways(250).await.map(|answer| answer.expect(201)["size"].take()), [250, 250]);
    ann.upload(&chat, "a", "a/b", "").await.refused(409, "limit_reached").naming("3 files");
    ann.send(&chat, attaching(&[&kept])).await.expect(201);
    ann.delete(&format!("{chat}/messages/2")).await.expect(204);
    ann.upload(&chat, "a", "a/b", vec![0; 1000]).await.expect(201);

    let (_silent, body) = trickle();
    bo.upload(&chat, "a", "a/b", body).await.invalid("in time");
    await_rows(&server, 3).await;
    assert_eq!(server.store.uploads().len(), 3);
}

#[tokio::test]
async fn uploads_under_way_are_limited_and_what_a_crash_leaves_is_collected() {
    let limits = [("LIMITS__USER_UPLOADS", "1"), ("LIMITS__UPLOADS", "2")];
    let mut server = Server::alone(&[limits[0], limits[1], EAGER]).await;
    let (ann, bo, chat) = server.chatting().await;
    let kept = ann.share(&chat, "kept").await["attachments"][0].take();
    let unsent = ann.upload(&chat, "a", "a/b", "unsent").await.expect(201);
    let paused = server.arm("file.after_store", Fault::Pause);
    let (chunks, body) = trickle();
    chunks.send(Ok(vec![0; 2 * MEBIBYTE])).unwrap();
    for (client, body) in [(&ann, body), (&bo, "whole".into())] {
        tokio::spawn(client.request(reqwest::Method::POST, &format!("{chat}/files")).body(body).send());
    }
    paused.reached().await;
    eventually("half a file", async || server.store.uploads().len() == 4).await;
    ann.upload(&chat, "a", "a/b", "x").await.refused(429, "rate_limited");
    server.system().upload(&chat, "a", "a/b", "x").await.refused(503, "unavailable");

    server.kill().await;
    server.store.execute("UPDATE files SET collect_at = 1 WHERE collect_at > 0").await;
    server.store.execute("DELETE FROM leases").await;
    server.launch().await;
    await_rows(&server, 1).await;
    assert_eq!((server.store.uploads().len(), bo.download(&kept).await.text), (1, "kept".to_owned()));
    ann.send(&chat, attaching(&[&unsent])).await.refused(404, "not_found");

    ann.delete(&chat).await.expect(204);
    bo.download(&kept).await.refused(404, "not_found");
    await_rows(&server, 0).await;
    assert!(server.store.uploads().is_empty());
}

#[tokio::test]
async fn a_store_that_is_not_the_databases_takes_no_file_and_passes_none_for_deleted() {
    let mut server = Server::alone(&[EAGER]).await;
    let (ann, _, chat) = server.chatting().await;
    ann.share(&chat, "kept").await;
    server.stop().await;
    let (folder, aside) = (server.store.data_dir().join("files"), server.store.data_dir().join("aside"));
    std::fs::rename(&folder, &aside).unwrap();
    server.launch().await;
    ann.delete(&format!("{chat}/messages/2")).await.expect(204);
    eventually("the collector to fail", async || server.log().contains("is not where")).await;
    await_rows(&server, 1).await;
    ann.upload(&chat, "a", "a/b", "x").await.refused(503, "unavailable");

    std::fs::rename(aside, folder).unwrap();
    server.store.execute("UPDATE files SET collect_at = 0").await;
    await_rows(&server, 0).await;
    assert!(server.store.uploads().is_empty());
}

#[cfg(target_os = "linux")]
async fn assert_flat_memory(settings: &[(&str, &str)]) {
    let server = Server::alone(settings).await;
    let (ann, bo, chat) = server.chatting().await;
    let through = async |mebibytes: usize| {
        let body = stream::repeat_with(|| io::Result::Ok(vec![7; MEBIBYTE])).take(mebibytes);
        let file = ann.upload(&chat, "a", "a/b", Body::wrap_stream(body)).await.expect(201);
        let download = bo.fetch(&file).send().await.unwrap().bytes_stream();
        assert_eq!(
            download.fold(0, async |size, bytes| size + bytes.unwrap().len()).await,
            mebibytes * MEBIBYTE
        );
        server.peak_resident_bytes()
    };
    let (before, after) = (through(20).await, through(100).await);
    assert!(after < before + 50 * MEBIBYTE, "from {before} to {after}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn memory_stays_flat_while_the_largest_file_goes_up_and_down() {
    assert_flat_memory(&[]).await;
}

#[tokio::test]
async fn a_form_with_one_file_stores_that_file_and_any_other_form_stores_nothing() {
    const FORM: &str = "multipart/form-data; boundary=\"--b\"";
    let server = Server::start().await;
    let (ann, _, chat) = server.chatting().await;
    let part = |disposition: &str, content: &str| {
        format!("----b\r\nContent-Disposition: form-data; {disposition}\r\n\r\n{content}\r\n")
    };
    let content = "a line\r\n---b\r\n".repeat(200_000);
    let file = part("name=\"up\"; filename=\"кот.txt\"\r\nContent-Type: text/plain", &content);
    let caption = part("name=\"caption\"", "hi");
    let post = async |content_type: &str, body: String| {
        let request = ann.request(reqwest::Method::POST, &format!("{chat}/files"));
        Answer::of(request.header("content-type", content_type).body(body)).await
    };
    let stored = post(FORM, format!("{caption}{file}{caption}----b--\r\n")).await.expect(201);
    assert_has(&stored, json!({"name": "кот.txt", "content_type": "text/plain", "size": content.len()}));
    assert!(ann.download(&stored).await.text == content);
    assert_eq!(ann.upload(&chat, "cat", FORM, format!("{file}----b--")).await.expect(201)["name"], "cat");

    let small = post(FORM, part("name=file", "") + "----b--").await.expect(201);
    assert_has(&small, json!({"name": "file", "content_type": "application/octet-stream", "size": 0}));

    post(FORM, format!("{file}{file}----b--")).await.invalid("more than one file");
    post(FORM, format!("{caption}----b--")).await.invalid("no file");
    post(FORM, file.clone()).await.invalid("malformed");
    post("multipart/form-data", file.clone()).await.invalid("boundary");
    post(FORM, part("name=\"caption\"", &content) + &file).await.refused(413, "too_large");
    assert_eq!(server.store.number("SELECT COUNT(*) FROM files WHERE state <> 3").await, 3);
}
