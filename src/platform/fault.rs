//! Fault injection: named points at which a test can make the server abort, pause or fail. Release builds omit them.
//!
//! A test arms a point by creating a file with the point's name in the folder `FAULT_POINTS_DIR`, containing `abort`,
//! `pause` or `fail`. The first task to reach the point appends `.reached` to the file's name. A pause lasts until that
//! file is deleted.

/// `fault_point!(name)` can abort or pause. With `or fail`, it can also return an error from its function.
macro_rules! fault_point {
    ($name:expr) => {
        #[cfg(debug_assertions)]
        $crate::platform::fault::reach(&$name).await;
    };
    ($name:expr, or fail) => {
        fault_point!($name, or fail with $crate::model::Error::Unavailable("a fault point failed"));
    };
    ($name:expr, or fail with $error:expr) => {
        #[cfg(debug_assertions)]
        if $crate::platform::fault::reach(&$name).await {
            return Err($error);
        }
    };
}
pub(crate) use fault_point;

/// Performs the action that is armed for `name`, if any. Returns true if the caller should fail.
#[cfg(debug_assertions)]
pub async fn reach(name: &str) -> bool {
    use std::{fs, path::PathBuf, sync::LazyLock, time::Duration};
    static FOLDER: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os("FAULT_POINTS_DIR").map(PathBuf::from));

    let Some(folder) = &*FOLDER else { return false };
    let Ok(action) = fs::read_to_string(folder.join(name)) else { return false };
    let reached = folder.join(format!("{name}.reached"));
    if fs::rename(folder.join(name), &reached).is_err() {
        return false;
    }
    if action == "abort" {
        #[cfg(unix)]
        let _ = rlimit::Resource::CORE.set(0, 0);
        std::process::abort();
    }
    while action == "pause" && reached.exists() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    action == "fail"
}
