//! The settings in the environment, read as Python's `huggingface_hub` reads them.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use crate::cache::Cache;
use crate::client::Client;

/// The default of `huggingface_hub`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn client() -> Client {
    Client {
        endpoint: text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
        token: text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN")).or_else(stored_token),
        timeout: timeout(),
        first_pause: Duration::from_millis(250),
    }
}

fn timeout() -> Duration {
    match text("HF_HUB_DOWNLOAD_TIMEOUT").map(|seconds| seconds.parse::<u32>()) {
        Some(Ok(seconds @ 1..)) => Duration::from_secs(seconds.into()),
        _ => DEFAULT_TIMEOUT,
    }
}

pub(crate) fn is_offline() -> bool {
    is_on("HF_HUB_OFFLINE")
}

/// `None` if neither a variable nor the system names a folder for it.
pub(crate) fn cache() -> Option<Cache> {
    let standard = path("HF_HUB_CACHE")
        .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
        .or_else(|| Some(hf_home()?.join("hub")));
    Some(match env::var_os("INFERRITE_CACHE_DIR").filter(|folder| !folder.is_empty()) {
        Some(folder) => Cache { read_only: standard, ..Cache::at(PathBuf::from(folder).join("hub")) },
        None => Cache { root: standard?, plain: dirs::cache_dir()?.join("inferrite/hub"), read_only: None },
    })
}

/// The token that `hf auth login` keeps.
fn stored_token() -> Option<String> {
    if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    let file = path("HF_TOKEN_PATH").or_else(|| Some(hf_home()?.join("token")))?;
    unless_blank(&fs::read_to_string(file).ok()?)
}

/// Hugging Face's folder, which by default lies in `~/.cache` on every operating system.
fn hf_home() -> Option<PathBuf> {
    let caches = || path("XDG_CACHE_HOME").or_else(|| Some(dirs::home_dir()?.join(".cache")));
    path("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

/// A variable that holds a path, in which a leading `~` is the user's home folder.
fn path(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(variable).filter(|path| !path.is_empty())?);
    match path.strip_prefix("~") {
        Ok(rest) => Some(dirs::home_dir()?.join(rest)),
        Err(_) => Some(path),
    }
}

fn is_on(variable: &str) -> bool {
    text(variable).is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "on" | "yes" | "true"))
}

/// A variable's value, unless it is blank.
fn text(variable: &str) -> Option<String> {
    unless_blank(&env::var(variable).ok()?)
}

fn unless_blank(text: &str) -> Option<String> {
    let text = text.trim();
    if text.is_empty() { None } else { Some(text.to_owned()) }
}
