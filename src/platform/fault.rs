//! Named points at which a test can make the server abort, pause or fail. A release build has none of this.
//!
//! A test arms a point by putting a file of that name in the folder `FAULT_POINTS_DIR`, holding `abort`, `pause` or
//! `fail`. The first task to reach the point adds `.reached` to the name. A pause lasts until that file is deleted.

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

/// True if the caller is to fail.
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
