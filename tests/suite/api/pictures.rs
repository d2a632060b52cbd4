//! Pictures: their size, their thumbnails and their location. `src/files/pictures` tests the formats.

use std::io::Cursor;

use image::{DynamicImage, ImageFormat, RgbImage};
use reqwest::Method;

use crate::support::*;

const EAGER: (&str, &str) = ("RETENTION__INTERVAL_SECONDS", "0.1");
const LATITUDE: &[u8; 24] = b"the-planted-latitude-123";

/// A JPEG of 1280 by 40 pixels, whose EXIF data turns it a quarter and gives a latitude.
fn photo() -> Vec<u8> {
    let mut plain = Cursor::new(Vec::new());
    RgbImage::from_fn(1280, 40, |x, y| [x as u8, y as u8, 0].into())
        .write_to(&mut plain, ImageFormat::Jpeg)
        .unwrap();
    let exif = [
        &b"\xFF\xE1\0\x58Exif\0\0MM\0*\0\0\0\x08\0\x02"[..],
        b"\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\x88\x25\0\x04\0\0\0\x01\0\0\0\x26\0\0\0\0",
        b"\0\x01\0\x02\0\x05\0\0\0\x03\0\0\0\x38\0\0\0\0",
        LATITUDE,
    ];
    [&plain.get_ref()[..2], &exif.concat(), &plain.get_ref()[2..]].concat()
}

async fn bytes_at(client: &Client, url: &Value) -> Vec<u8> {
    let response = client.fetch(&json!({"url": url})).send().await.unwrap();
    response.error_for_status().unwrap().bytes().await.unwrap().to_vec()
}

fn pixels(file: &[u8]) -> DynamicImage {
    image::load_from_memory(file).unwrap()
}

fn has_location(file: &[u8]) -> bool {
    file.windows(LATITUDE.len()).any(|part| part == LATITUDE)
}

async fn share_photo(user: &Client, chat: &Conversation) -> Value {
    let file = user.upload(chat, "photo", "application/octet-stream", photo()).await.expect(201);
    user.send(chat, json!({"attachments": [{"id": file["id"]}]})).await.expect(201)["attachments"][0].take()
}

async fn await_no_files(server: &Server) {
    eventually("the files to go", async || server.store.number("SELECT COUNT(*) FROM files").await == 0)
        .await;
    assert!(server.store.uploads().is_empty());
}

#[tokio::test]
async fn a_picture_gains_a_size_and_a_thumbnail_and_loses_its_location_unless_it_is_an_original() {
    let server = Server::with(&[("LIMITS__USER_FILES", "2")]).await;
    let (ann, bo, chat) = server.chatting().await;
    let id = share_photo(&ann, &chat).await["id"].as_str().unwrap().to_owned();
    for file in
        [bo.history(&chat).await[0]["attachments"][0].take(), bo.get(&format!("/v1/files/{id}")).await.ok()]
    {
        assert_has(&file, json!({"width": 40, "height": 1280, "size": photo().len()}));
        let (whole, small) = (bytes_at(&bo, &file["url"]).await, bytes_at(&bo, &file["thumbnail_url"]).await);
        assert!(!has_location(&whole) && pixels(&whole) == pixels(&photo()));
        assert_eq!((pixels(&small).width(), pixels(&small).height()), (20, 640));
    }
    assert!(server.store.places_with("the-planted-latitude").await.is_empty());

    let upload = ann.request(Method::POST, &format!("{chat}/files?original=true")).body(photo());
    let original = Answer::of(upload).await.expect(201);
    assert!(bytes_at(&ann, &original["url"]).await == photo());
    assert!(!has_location(&bytes_at(&ann, &original["thumbnail_url"]).await));
    let thumbnail = format!("{}.thumbnail", original["id"].as_str().unwrap());
    ann.send(&chat, json!({"attachments": [{"id": thumbnail}]})).await.refused(404, "not_found");
    assert!(!ann.get("/v1/users/ann/export").await.text.contains(".thumbnail\""));
    assert_eq!(server.metric("tidings_files_locations_removed_total").await, 1);
}

#[tokio::test]
async fn a_picture_that_is_damaged_or_too_large_is_a_plain_file_without_its_location() {
    let server = Server::with(&[("LIMITS__PICTURE_PIXELS", "50000")]).await;
    let (ann, _, chat) = server.chatting().await;
    for content in [photo(), photo()[..120].to_vec()] {
        let file = ann.upload(&chat, "a.jpg", "image/jpeg", content.clone()).await.expect(201);
        assert_has(&file, json!({"width": null, "height": null, "thumbnail_url": null}));
        let stored = bytes_at(&ann, &file["url"]).await;
        assert!(stored.len() == content.len() && has_location(&content) && !has_location(&stored));
    }
    assert_eq!(server.metric(r#"tidings_files_pictures_total{outcome="undecoded"}"#).await, 2);
}

#[tokio::test]
async fn a_thumbnail_goes_with_its_picture_by_recall_dissolution_erasure_and_a_crash() {
    let mut server = Server::alone(&[EAGER]).await;
    let (ann, bo, chat) = server.chatting().await;
    let file = share_photo(&ann, &chat).await;
    assert_eq!(server.store.number("SELECT COUNT(*) FROM files WHERE collect_at IS NULL").await, 2);
    ann.delete(&format!("{chat}/messages/2")).await.expect(204);
    bo.download(&json!({"url": file["thumbnail_url"]})).await.refused(404, "not_found");
    await_no_files(&server).await;

    let other = ann.group(&[]).await;
    share_photo(&ann, &other).await;
    ann.delete(&other).await.expect(204);
    await_no_files(&server).await;

    bo.upload(&chat, "unsent", "image/jpeg", photo()).await.expect(201);
    server.system().delete("/v1/users/bo").await.expect(202);
    await_no_files(&server).await;

    let _crash = server.arm("file.after_thumbnail", Fault::Abort);
    assert!(Answer::try_of(ann.request(Method::POST, &format!("{chat}/files")).body(photo())).await.is_err());
    server.aborted().await;
    assert_eq!(server.store.uploads().len(), 2);
    server.store.execute("UPDATE files SET collect_at = 1 WHERE collect_at > 0").await;
    server.store.execute("DELETE FROM leases").await;
    server.launch().await;
    await_no_files(&server).await;
}

#[tokio::test]
async fn a_backup_restores_the_thumbnail_and_after_a_rollback_the_picture_stands_in() {
    let server = Server::on(Store::sqlite(), &[]).await;
    let (ann, _, chat) = server.chatting().await;
    let small = bytes_at(&ann, &share_photo(&ann, &chat).await["thumbnail_url"]).await;
    let (backup, restored) = (server.store.folder.path().join("backup"), Store::sqlite());
    finish(server.command().arg("backup").arg(&backup)).await.unwrap();
    finish(restored.command().arg("restore").arg(&backup)).await.unwrap();
    let mut server = Server::on(restored, &[]).await;
    let bo = server.user("bo").await;
    let shown = async || bytes_at(&bo, &bo.history(&chat).await[0]["attachments"][0]["thumbnail_url"]).await;
    assert!(shown().await == small);

    server.stop().await;
    finish(server.command().args(["migrate", "--to", "0.1.0"])).await.unwrap();
    server.launch().await;
    assert!(pixels(&shown().await) == pixels(&photo()));
}
