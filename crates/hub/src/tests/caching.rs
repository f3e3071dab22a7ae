//! Where downloads are kept, and when they are found again.

use super::*;
use crate::{Error, ErrorKind};

#[test]
#[cfg(unix)]
fn a_file_is_downloaded_once_into_the_standard_layout() {
    let server = Server::start(|request| as_the_hub(request, CONTENTS));
    let (hub, cache) = client_of(&server);
    let path = hub.fetch("me/repo/onnx/my model.onnx").unwrap();
    assert_eq!(hub.fetch("me/repo/onnx/my model.onnx").unwrap(), path);
    let paths: Vec<_> = server.requests().into_iter().map(|request| request.path).collect();
    assert_eq!(paths, ["/me/repo/resolve/main/onnx/my%20model.onnx"; 2]);

    let repository = cache.path().join("models--me--repo");
    let snapshot = format!("snapshots/{COMMIT}/onnx/my model.onnx");
    assert_eq!(path, repository.join(&snapshot));
    assert_eq!(files(&repository), [format!("blobs/{SHA256}"), "refs/main".into(), snapshot]);
    assert_eq!(fs::read_to_string(repository.join("refs/main")).unwrap(), COMMIT);
    assert_eq!(fs::read_link(&path).unwrap(), Path::new("../../../blobs").join(SHA256));
    assert_eq!(fs::read(path).unwrap(), CONTENTS);
}

#[test]
fn a_file_without_a_usable_commit_or_etag_is_kept_under_its_name() {
    let commit = format!("X-Repo-Commit: {COMMIT}");
    let etag = format!("ETag: \"{SHA256}\"");
    let no_hashes = [["X-Repo-Commit: ../up".into(), etag], [commit, "ETag: \"../up\"".into()]];
    for headers in no_hashes.into_iter().chain([["Server: plain".into(), "Age: 0".into()]]) {
        let server = Server::start(move |_| Reply::new(200, &[&headers[0], &headers[1]], CONTENTS));
        let (hub, cache) = client_of(&server);
        assert_eq!([fetched(&hub), fetched(&hub)], [CONTENTS; 2]);
        assert_eq!(files(cache.path()), [MODEL]);
        assert_eq!(server.requests().len(), 2);
    }
}

#[test]
fn a_mirror_may_name_the_commit_for_head_alone_or_not_know_that_method() {
    let server = Server::start(|request| match request.is_head {
        true => as_the_hub(request, CONTENTS),
        false => Reply::raw(200, &[], CONTENTS),
    });
    let (hub, cache) = client_of(&server);
    assert_eq!(fetched(&hub), CONTENTS);
    assert!(cache.path().join("models--me--repo/snapshots").join(COMMIT).is_dir());

    let server = Server::start(|request| Reply::new(if request.is_head { 501 } else { 200 }, &[], CONTENTS));
    assert_eq!(fetched(&client_of(&server).0), CONTENTS);
}

#[test]
fn an_error_page_in_the_cache_is_replaced() {
    let server = Server::start(|_| Reply::new(200, &[], CONTENTS));
    let (hub, cache) = client_of(&server);
    fs::create_dir_all(cache.path().join("me/repo")).unwrap();
    fs::write(cache.path().join(MODEL), "<html>Log in</html>").unwrap();
    assert_eq!(fetched(&hub), CONTENTS);
}

/// The branch moves after the first download. Each file holds the digit that its commit's hash repeats.
fn with_moving_branch() -> Server {
    Server::start(|request| {
        let digit = if request.number == 0 { "1" } else { "2" };
        let etag = format!("ETag: {digit}{:039}", request.path.len());
        Reply::new(200, &[&format!("X-Repo-Commit: {}", digit.repeat(40)), &etag], digit.as_bytes())
    })
}

#[test]
fn a_file_is_still_found_after_another_has_moved_the_branch() {
    let server = with_moving_branch();
    let (hub, _cache) = client_of(&server);
    assert_eq!(fetched(&hub), b"1");
    assert_eq!(fs::read(hub.fetch("me/repo/other").unwrap()).unwrap(), b"2");
    assert_eq!(fetched(&Hub { offline: true, ..hub }), b"1");
}

#[test]
fn a_model_and_its_data_come_from_one_commit() {
    let server = with_moving_branch();
    let (hub, _cache) = client_of(&server);
    assert_eq!(fetched(&hub), b"1");
    let model = hub.fetch_with(MODEL, &["./data/weights".into()]).unwrap();
    assert_eq!(fs::read(&model).unwrap(), b"2");
    assert_eq!(fs::read(model.with_file_name("data/weights")).unwrap(), b"2");
}

#[test]
fn several_downloads_of_one_file_can_run_at_once() {
    let contents = CONTENTS.repeat(50_000);
    let sent = contents.clone();
    let commit = format!("X-Repo-Commit: {COMMIT}");
    let etag = format!("ETag: {COMMIT}");
    let server = Server::start(move |request| ranged(request, &[&commit, &etag], &sent));
    let (hub, cache) = client_of(&server);
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| assert!(fetched(&hub) == contents));
        }
    });
    assert!(!files(cache.path()).iter().any(|file| file.ends_with(".incomplete")));
}

#[test]
fn bad_and_unknown_names_are_told_apart() {
    let server = Server::start(|_| Reply::new(404, &["Content-Type: text/html"], b"<html>"));
    let (hub, cache) = client_of(&server);
    for name in ["me/repo", "me/repo/../../../x", "/me/repo/x", "me/repo/"] {
        assert!(matches!(hub.fetch(name), Err(Error::Name(_))), "{name}");
    }
    assert!(matches!(hub.fetch_with(MODEL, &["../../x".into()]), Err(Error::Name(_))));
    assert!(matches!(hub.fetch("me/repo/absent"), Err(Error::NotFound { status: 404, .. })));
    assert!(server.requests().len() == 1 && files(cache.path()).is_empty());
}

#[test]
fn errors_have_kinds_and_causes() {
    let (hub, _cache) = client_of(&Server::start(|_| Reply::new(400, &[], b"")));
    assert_eq!(hub.fetch("me/repo").unwrap_err().kind(), ErrorKind::Settings);

    let refused = hub.fetch(MODEL).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Io);
    let cause = std::error::Error::source(&refused).unwrap().to_string();
    assert!(cause.contains("400 Bad Request") && refused.to_string().ends_with(&cause), "{refused}");

    assert_eq!(Hub { offline: true, ..hub }.fetch(MODEL).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn an_absent_file_is_asked_for_once_and_a_hidden_one_is_an_error() {
    let server = Server::start(|request| match request.path.rsplit('/').next() {
        Some("absent.json") => Reply::new(404, &[], b""),
        Some("hidden.json") => Reply::new(401, &[], b""),
        _ => as_the_hub(request, CONTENTS),
    });
    let (hub, _cache) = client_of(&server);
    let offline = Hub { offline: true, ..hub.clone() };
    assert_eq!(offline.fetch_if_present(MODEL).unwrap(), None);
    let path = hub.fetch_if_present(MODEL).unwrap().unwrap();
    assert_eq!(offline.fetch_if_present(MODEL).unwrap(), Some(path));

    let requests_before = server.requests().len();
    for _ in 0..2 {
        assert_eq!(hub.fetch_if_present("me/repo/absent.json").unwrap(), None);
        assert_eq!(server.requests().len(), requests_before + 1);
    }
    assert!(matches!(hub.fetch_if_present("me/repo/hidden.json"), Err(Error::NotFound { status: 401, .. })));
}
