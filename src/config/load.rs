//! Merges the defaults, the settings file and the environment. Errors name the bad key and where it was set.

use std::{collections::BTreeMap, ffi::OsString, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::{
    Settings,
    environment::from_environment,
    files::read_text,
    keys::{Assignment, SECRETS, check_unquoted, list, pointer, secret_in_file},
    rules::first_problem,
};

/// Settings that hold one of a few words, in any case.
const KEYWORDS: [&str; 5] =
    ["log.level", "log.format", "database.forwarding", "accounts.registration", "before_write.on_failure"];
/// The settings that are lists of tables, each with the fields that can also be given as `<field>_file`.
const LISTS_WITH_SECRETS: [(&str, &[&str]); 2] =
    [("webhooks", &["secret", "previous_secret"]), ("api_keys", &["key"])];

pub struct Loaded {
    pub settings: Settings,
    /// `TIDINGS_*` variables that are not settings. They cannot be errors, because Kubernetes sets such variables for a
    /// service called `tidings`.
    pub unknown_variables: Vec<String>,
}

/// Loads the settings. `file` overrides the defaults, and `environment` overrides both.
pub fn load(file: Option<&Path>, environment: impl Iterator<Item = (OsString, OsString)>) -> Result<Loaded> {
    let defaults = serde_json::to_value(Settings::default())?;
    let mut tree = defaults.clone();
    let mut sources = BTreeMap::new();
    if let Some(path) = file {
        apply(from_file(path, &defaults)?, &mut tree, &mut sources)?;
    }
    let (assignments, unknown_variables) = from_environment(environment, &defaults)?;
    apply(assignments, &mut tree, &mut sources)?;

    for (list, secrets) in LISTS_WITH_SECRETS {
        read_listed_secrets(list, secrets, &mut tree[list])?;
    }

    let blame = |key: &str, problem: &str| match sources.get(key) {
        Some(source) => anyhow!("bad setting `{key}` (from {source}): {problem}"),
        None => anyhow!("bad setting `{key}`: {problem}"),
    };
    let settings: Settings = serde_path_to_error::deserialize(tree).map_err(|error| {
        let path = error.path().to_string();
        let key = path.split('[').next().unwrap_or(&path);
        // serde's message quotes the value, so it is replaced where the value may be a secret.
        match error.inner().to_string() {
            _ if SECRETS.contains(&key) => blame(key, "expected quoted text"),
            _ if path.starts_with("api_keys[") && path.ends_with(".scope") => {
                blame(key, &format!("{path} must be read, backend or admin"))
            }
            problem if matches!(key, "webhooks" | "api_keys") && problem.starts_with("invalid type") => {
                blame(key, &format!("{path} has the wrong type; see [[{key}]] in config/tidings.toml"))
            }
            problem => blame(key, &problem),
        }
    })?;
    match first_problem(&settings) {
        Some((key, problem)) => Err(blame(key, problem)),
        None => Ok(Loaded { settings, unknown_variables }),
    }
}

fn apply(layer: Vec<Assignment>, tree: &mut Value, sources: &mut BTreeMap<String, String>) -> Result<()> {
    for Assignment { key, value, source } in &layer {
        let secret = secret_in_file(key);
        let target = secret.unwrap_or(key);
        let slot = tree.pointer_mut(&pointer(target));
        let slot = slot.with_context(|| format!("unknown setting `{key}` in {source}"))?;
        *slot = if let Some(secret) = secret {
            ensure!(
                layer.iter().all(|other| other.key != secret),
                "set `{secret}` or `{key}`, not both ({source})"
            );
            let text = value.as_str().context("expected a path").and_then(read_secret);
            let text = text.with_context(|| format!("bad setting `{key}` (from {source})"))?;
            if slot.is_array() { list(text.lines()) } else { text.trim().into() }
        } else if let Some(word) = value.as_str().filter(|_| KEYWORDS.contains(&target)) {
            word.to_lowercase().replace("warning", "warn").into()
        } else {
            value.clone()
        };
        sources.insert(target.to_owned(), source.clone());
    }
    Ok(())
}

fn read_listed_secrets(list: &str, secrets: &[&str], tables: &mut Value) -> Result<()> {
    for table in tables.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        for &key in secrets {
            let Some(path) = table.remove(&format!("{key}_file")) else { continue };
            let text = path.as_str().context("expected a path").and_then(read_secret);
            let text = text.with_context(|| format!("bad setting `{list}`, in a `{key}_file`"))?;
            let given = table.insert(key.to_owned(), text.trim().into());
            ensure!(given.is_none(), "bad setting `{list}`: set `{key}` or `{key}_file`, not both");
        }
    }
    Ok(())
}

fn read_secret(path: &str) -> Result<String> {
    // The error for a missing file would print the secret.
    let is_secret = ["\n", "-----BEGIN", "{", "://"].iter().any(|sign| path.contains(sign));
    ensure!(
        !is_secret || Path::new(path).exists(),
        "expected the path of a file; for the value itself, use the setting without `_file`"
    );
    let text = read_text(Path::new(path))?;
    // Quotes belong in a JSON object, such as a service account's key.
    if !text.trim_start().starts_with('{') {
        text.lines().try_for_each(check_unquoted)?;
    }
    Ok(text)
}

fn from_file(path: &Path, defaults: &Value) -> Result<Vec<Assignment>> {
    let text = read_text(path)?;
    let source = path.display().to_string();
    // toml's own message quotes the line, which may hold a secret.
    let table: serde_json::Map<String, Value> = toml::from_str(&text).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = before.iter().filter(|&&byte| byte == b'\n').count();
        let key = text.lines().nth(line).and_then(|line| line.split_once('=')).map(|(key, _)| key.trim());
        // Name the key only if it is a known setting. In a multi-line list, the text before an `=` can be a secret.
        let is_setting = |key: &&str| {
            let key = secret_in_file(key).unwrap_or(key);
            defaults.get(key).is_some()
                || defaults.as_object().into_iter().flatten().any(|(_, table)| table.get(key).is_some())
        };
        let key = key.filter(is_setting).map(|key| format!(", setting `{key}`")).unwrap_or_default();
        anyhow!("{source}, line {}{key}: {}", line + 1, error.message())
    })?;
    let mut assignments = Vec::new();
    let mut entries = Vec::from_iter(table);
    while let Some((key, value)) = entries.pop() {
        match (value, defaults.pointer(&pointer(&key)).is_some_and(Value::is_object)) {
            (Value::Object(fields), true) => {
                entries.extend(fields.into_iter().map(|(name, value)| (format!("{key}.{name}"), value)));
            }
            (_, true) => bail!("bad setting `{key}` (from {source}): expected a table, as in [{key}]"),
            (value, false) => assignments.push(Assignment { key, value, source: source.clone() }),
        }
    }
    Ok(assignments)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn load_from(file: &[u8], environment: &[(&str, &str)]) -> Result<Loaded> {
        let saved = tempfile::NamedTempFile::new().unwrap();
        fs::write(&saved, file).unwrap();
        load(Some(saved.path()), environment.iter().map(|(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn the_sample_file_shows_every_setting_at_its_default() {
        let sample = include_str!("../../config/tidings.toml");
        let defaults = serde_json::to_value(Settings::default()).unwrap();
        let loaded = load_from(sample.as_bytes(), &[]).unwrap();
        assert_eq!(serde_json::to_value(loaded.settings).unwrap(), defaults);

        let shown: Value = toml::from_str(sample).unwrap();
        for (key, default) in defaults.as_object().unwrap() {
            match default {
                Value::Null => assert!(sample.contains(&format!("# {key} = ")), "{key}"),
                Value::Object(table) => {
                    for (name, default) in table {
                        let is_hinted = default.is_null() && sample.contains(&format!("# {name} = "));
                        assert!(is_hinted || !shown[key][name].is_null(), "{key}.{name}");
                    }
                }
                _ if matches!(&**key, "webhooks" | "api_keys") => {
                    assert!(sample.contains(&format!("# [[{key}]]")))
                }
                _ => assert!(!shown[key].is_null(), "{key}"),
            }
        }
    }

    #[test]
    fn the_environment_overrides_the_file() {
        let digits = "0".repeat(32);
        let loaded = load_from(
            b"listen = '127.0.0.1:1'\n[limits]\ntext_bytes = 5\nuser_devices = 2",
            &[
                ("TIDINGS_LIMITS__TEXT_BYTES", "7\r"),
                ("TIDINGS_LIMITS__RATE", "False"),
                ("TIDINGS_ADMIN_KEY", &digits),
                ("TIDINGS_CORS_ORIGINS", "https://a.example, capacitor://localhost"),
                ("TIDINGS_SERVICE_HOST", "x"),
            ],
        )
        .unwrap();
        let settings = loaded.settings;
        assert_eq!(settings.listen.port(), 1);
        assert_eq!((settings.limits.text_bytes.get(), settings.limits.user_devices.get()), (7, 2));
        assert!(!settings.limits.rate);
        assert_eq!(settings.admin_key.unwrap().expose(), digits);
        assert_eq!(settings.cors_origins, ["https://a.example", "capacitor://localhost"]);
        assert_eq!(loaded.unknown_variables, ["TIDINGS_SERVICE_HOST"]);
    }

    #[test]
    fn variables_are_read_as_platforms_pass_them() {
        let settings = |file: &str, environment: &[(&str, &str)]| {
            load_from(file.as_bytes(), environment).unwrap().settings
        };
        let blank = [
            "REDIS_URL",
            "WEBHOOKS",
            "JWT_SECRET_FILE",
            "LIMITS__RATE",
            "LIMITS__PINS",
            "S3__BUCKET",
            "LISTEN",
        ]
        .map(|name| format!("TIDINGS_{name}"));
        let unset = settings("[limits]\npins = 3", &blank.each_ref().map(|name| (&**name, "")));
        assert!(unset.redis_url.is_none() && unset.limits.rate && unset.limits.pins.get() == 3);
        assert!(settings("", &[("TIDINGS_CORS_ORIGINS", "")]).cors_origins.is_empty());

        let listen = |environment: &[(&str, &str)]| settings("", environment).listen.to_string();
        assert_eq!(listen(&[("TIDINGS_LISTEN", "0.0.0.0"), ("PORT", "5000")]), "0.0.0.0:5000");
        assert_eq!(listen(&[("TIDINGS_LISTEN", "[::]")]), "[::]:8080");
        assert_eq!(listen(&[("TIDINGS_LISTEN", "0.0.0.0:81"), ("PORT", "5000")]), "0.0.0.0:81");
        assert_eq!(listen(&[("PORT", "5000")]), "127.0.0.1:8080");

        let log = settings("[log]\nlevel = 'WARN'", &[("TIDINGS_LOG__FORMAT", "JSON")]).log;
        assert_eq!((&*log.level, log.format), ("warn", crate::config::LogFormat::Json));

        let provider = "[jwks]\nurl = 'https://a/keys'\nissuer = 'a'\naudience = 'one'";
        assert_eq!(settings(provider, &[]).jwks.audience.0, ["one"]);
        for list in ["web, ios", r#"["web","ios"]"#] {
            assert_eq!(
                settings(provider, &[("TIDINGS_JWKS__AUDIENCE", list)]).jwks.audience.0,
                ["web", "ios"]
            );
        }
    }

    #[test]
    fn files_are_read_as_people_save_them() {
        let text = "\u{feff}data_dir = 'dönnées'\r\n[limits]\r\nrate = false\r\n";
        let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
        for file in [text.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            let settings = load_from(&file, &[]).unwrap().settings;
            assert_eq!((settings.data_dir.to_str(), settings.limits.rate), (Some("dönnées"), false));
        }

        let secret = "s".repeat(32);
        let saved = tempfile::NamedTempFile::new().unwrap();
        fs::write(&saved, format!("\u{feff}{secret}\r\n")).unwrap();
        let path = saved.path().to_str().unwrap();
        let environment = [("TIDINGS_JWT_SECRET_FILE", path), ("TIDINGS_JWT_PREVIOUS_SECRETS_FILE", path)];
        let settings = load_from(b"", &environment).unwrap().settings;
        assert_eq!(settings.jwt_secret.unwrap().expose(), secret);
        assert_eq!(settings.jwt_previous_secrets[0].expose(), secret);
        let file = format!("[[webhooks]]\r\nurl = 'http://a'\r\nsecret_file = '{path}'\r\n");
        assert_eq!(load_from(file.as_bytes(), &[]).unwrap().settings.webhooks[0].secret.expose(), secret);
    }

    #[test]
    fn errors_name_the_key_and_never_a_secret() {
        let check = |file: &str, environment: &[(&str, &str)], expected: &str| {
            let error = format!("{:#}", load_from(file.as_bytes(), environment).err().expect(expected));
            assert!(error.contains(expected) && !error.contains("31337"), "{error}");
        };
        check("lisen = 'x'", &[], "unknown setting `lisen`");
        check("[limit]\nrate = true", &[], "unknown setting `limit`");
        check("[limits]\nrat = true", &[], "unknown setting `limits.rat`");
        check("limits = 1", &[], "`limits`");
        check("[limits]\nrate = 5", &[], "`limits.rate`");
        check("[limits]\ntext_bytes = 0", &[], "`limits.text_bytes`");
        check("[push]\nresend_seconds = -1", &[], "`push.resend_seconds`");
        check("\njwt_secret = x31337", &[], "line 2, setting `jwt_secret`");
        check("jwt_previous_secrets = [\n'a'\n'31337=']", &[], "line 3");
        check("jwt_secret = 31337", &[], "`jwt_secret`");
        check("jwt_previous_secrets = [31337]", &[], "`jwt_previous_secrets`");
        check("cors_origins = ['https://a.example/']", &[], "`cors_origins`");
        check("[[webhooks]]\nurl = 'http://a'\nsecret = 31337", &[], "webhooks[0].secret has the wrong type");
        check("[[webhooks]]\nurl = 'http://a'", &[], "missing field `secret`");
        check("[[webhooks]]\nurl = 'a/31337'\nsecret = 'x'", &[], "each `url`");
        check("", &[("TIDINGS_WEBHOOKS", "whsec_31337")], "expected JSON");
        check("[jwks]\nurl = 'https://a/keys'\nissuer = 'a'", &[], "`jwks.audience`");
        check("[s3]\nbucket = 'b'\naccess_key = 31337", &[], "`s3.access_key`");
        check("[s3]\nbucket = 'b'", &[], "`s3.access_key`: required");
        check("[s3]\nendpoint = 'http://a'", &[], "`s3.bucket`");
        check("[s3]\nbucket = 'b'\nmachine_role = true\naccess_key = '31337'", &[], "not both");
        check("", &[("TIDINGS_JWT_SECRET", &format!("\"{:032}\"", 31337))], "quotes around it");
        check(
            "",
            &[("TIDINGS_JWT_PREVIOUS_SECRETS", &format!("{0:032},'{0:032}'", 31337))],
            "quotes around it",
        );
        check("", &[("TIDINGS_DATABASE_URL", "")], "`database_url`");
        check("", &[("TIDINGS_DATA_DIR", "")], "`data_dir`");
        check("feed = true", &[], "`amqp_url`");
        check("public_url = 'chat.example.com'", &[], "`public_url`");
        check("", &[("TIDINGS_LISTEN", "8080")], "`listen` (from TIDINGS_LISTEN)");
        check("", &[("TIDINGS_LIMITS__RATE", "maybe")], "TIDINGS_LIMITS__RATE");
        check("", &[("TIDINGS_ADMIN_KEY", "31337")], "at least 32 bytes");
        check("", &[("TIDINGS_ADMIN_KEY", "a"), ("TIDINGS_ADMIN_KEY_FILE", "b")], "not both");
        check("", &[("TIDINGS_ADMIN_KEY_FILE", "/nowhere")], "`admin_key_file`");
        check("", &[("TIDINGS_DATABASE_URL", "postgres://a:31337@b/c")], "`database_url`");
        check("", &[("TIDINGS_DATABASE_URL", "mysql://a:31337@b/c")], "`admin_key`: required");
    }
}
