//! Following redirects, without giving the token to another server.

use super::*;
use crate::redirect::{is_on_hub, resolve};

fn tokens(server: &Server) -> Vec<Option<String>> {
    server.requests().into_iter().map(|request| request.authorization).collect()
}

#[test]
fn the_token_follows_redirects_within_the_hub_and_no_further() {
    let storage = Server::start(|request| match request.number {
        0 => Reply::redirect("/moved"),
        _ => Reply::new(200, &["ETag: \"of the storage\""], CONTENTS),
    });
    let location = format!("Location: {}/signed", storage.address);
    let server = Server::start(move |request| match &*request.path {
        "/renamed/repo" => {
            let commit = format!("X-Repo-Commit: {COMMIT}");
            let etag = format!("X-Linked-ETag: \"{SHA256}\"");
            Reply::new(302, &[&location, &commit, &etag], b"")
        }
        _ => Reply::redirect("/renamed/repo"),
    });
    let (hub, cache) = client_of(&server);
    assert_eq!(fetched(&hub), CONTENTS);
    assert_eq!(tokens(&server), vec![Some("Bearer secret".into()); 4]);
    assert_eq!(tokens(&storage), [None, None]);
    assert!(cache.path().join("models--me--repo/snapshots").join(COMMIT).is_dir());
}

#[test]
fn only_the_hub_itself_may_have_the_token() {
    let allowed = |hub: &str, uri: &str| is_on_hub(&hub.parse().unwrap(), &uri.parse().unwrap());
    assert!(allowed("https://hub.test/a", "https://HUB.test:443/b"));
    assert!(allowed("http://hub.test/a", "https://hub.test/a"));
    for other in
        ["http://hub.test", "https://hub.test:8443", "https://cdn.hub.test", "https://hub.test@cdn.test"]
    {
        assert!(!allowed("https://hub.test/a", other), "{other}");
    }
}

#[test]
fn a_location_may_be_relative() {
    let from = "https://hub.test/a/b?c".parse().unwrap();
    for (location, expected) in [
        ("http://cdn.test/d", "http://cdn.test/d"),
        ("//cdn.test/d", "https://cdn.test/d"),
        ("/d?from=http://e", "https://hub.test/d?from=http://e"),
        ("d", "https://hub.test/a/d"),
        ("?d", "https://hub.test/a/b?d"),
    ] {
        assert_eq!(resolve(&from, location), expected);
    }
}

#[test]
fn a_circle_of_redirects_ends() {
    let (hub, _cache) = client_of(&Server::start(|_| Reply::redirect("/again")));
    assert!(failure(&hub).ends_with("redirected more than 10 times"));
}
