//! The data of every past release, in `tests/fixtures`, opens intact in this one.

mod additions;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::process::Command;

use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// One folder for each release, this one among them.
fn fixtures(dialect: &str) -> Vec<PathBuf> {
    let own = own_fixture(dialect);
    assert!(own.exists(), "this version has no fixture; CONTRIBUTING.md says how to write it");
    fs::read_dir(FIXTURES).unwrap().map(|release| release.unwrap().path().join(dialect)).collect()
}

fn own_fixture(dialect: &str) -> PathBuf {
    Path::new(FIXTURES).join(env!("CARGO_PKG_VERSION")).join(dialect)
}

/// On request, and never over one that exists. Returns the killed server whose data is to go into the folder.
async fn begin_fixture(store: Arc<Store>, folder: &Path) -> Option<(Server, (Scene, Value))> {
    std::env::var_os("WRITE_FIXTURE").filter(|_| !folder.exists())?;
    let hooks = Hooks::start().await;
    let mut server = Server::on(store, &Scene::settings(&Scene::webhooks(&hooks))).await;
    let additions = additions::plant(&server).await;
    let (scene, _held) = Scene::plant(&server, &hooks).await;
    server.kill().await;
    Some((server, (scene, additions)))
}

fn save((scene, additions): &(Scene, Value), fixture: &Path) {
    fs::write(fixture.join("additions.json"), format!("{additions}\n")).unwrap();
    fs::write(fixture.join("scene.json"), serde_json::to_string(scene).unwrap() + "\n").unwrap();
}

async fn open(store: Arc<Store>, fixture: &Path) -> (Server, Scene) {
    let scene: Scene = serde_json::from_slice(&fs::read(fixture.join("scene.json")).unwrap()).unwrap();
    assert_eq!(store.number("SELECT COUNT(DISTINCT destination) FROM outbox WHERE state = 1").await, 3);
    let hooks = Hooks::start().await;
    let server = Server::on(store, &Scene::settings(&Scene::webhooks(&hooks))).await;
    scene.assert_whole(&server, &hooks).await;
    if !fixture.parent().unwrap().ends_with("0.1.0") {
        let seen = serde_json::from_slice(&fs::read(fixture.join("additions.json")).unwrap()).unwrap();
        additions::assert_whole(&server, seen).await;
    }
    (server, scene)
}

#[tokio::test]
async fn each_releases_sqlite_database_opens_whole_and_its_backup_restores() {
    let own = own_fixture("sqlite");
    if let Some((server, scene)) = begin_fixture(Store::sqlite(), &own).await {
        finish(server.command().arg("backup").arg(&own)).await.unwrap();
        save(&scene, &own);
    }
    for fixture in fixtures("sqlite") {
        let (upgraded, restored) = (Store::sqlite(), Store::sqlite());
        copy_folder(&fixture.join("files"), &upgraded.data_dir().join("files"));
        fs::copy(fixture.join("snapshot.db"), upgraded.data_dir().join("tidings.db")).unwrap();
        let (server, scene) = open(upgraded, &fixture).await;
        scene.assert_resumes(&server).await;

        finish(restored.command().arg("restore").arg(&fixture)).await.unwrap();
        open(restored, &fixture).await;
    }
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn each_releases_mysql_database_opens_whole() {
    let own = own_fixture("mysql");
    if let Some((server, scene)) = begin_fixture(Store::mysql().await, &own).await {
        copy_folder(&server.store.data_dir().join("files"), &own.join("files"));
        fs::write(own.join("dump.sql"), dump(&server.store).await).unwrap();
        save(&scene, &own);
    }
    for fixture in fixtures("mysql") {
        let store = Store::mysql().await;
        copy_folder(&fixture.join("files"), &store.data_dir().join("files"));
        store.execute(&fs::read_to_string(fixture.join("dump.sql")).unwrap()).await;
        let (server, scene) = open(store, &fixture).await;
        scene.assert_resumes(&server).await;
    }
}

async fn dump(store: &Store) -> String {
    let mut install = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/service"));
    let prefix = finish(install.args(["prefix", "mysql-client"])).await.unwrap();
    let url = url::Url::parse(&store.database_url().unwrap()).unwrap();
    let mut dump = Command::new(Path::new(prefix.trim()).join("bin/mysqldump"));
    dump.args(["--no-defaults", "--compact", "--hex-blob", "--no-tablespaces", "--host=127.0.0.1"]);
    dump.args(["--port", &url.port().unwrap().to_string(), "--user", url.username(), &url.path()[1..]]);
    finish(dump.env("MYSQL_PWD", url.password().unwrap_or_default())).await.unwrap()
}
