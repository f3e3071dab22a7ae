//! Transfers that stall, break off or bring the wrong contents.

use super::*;
use crate::download::ATTEMPTS;

fn offsets(server: &Server) -> Vec<usize> {
    server.requests().iter().filter_map(|request| request.offset).collect()
}

#[test]
fn a_busy_server_is_asked_again_but_not_for_ever() {
    let server = Server::start(|request| match request.number {
        _ if request.is_head => as_the_hub(request, CONTENTS),
        0 => Reply::new(503, &[], b"<html>Busy</html>"),
        1 => Reply::new(429, &["Retry-After: 0"], b""),
        2 => Reply::new(200, &[], b"").short_by(20),
        _ => as_the_hub(request, CONTENTS),
    });
    assert_eq!(fetched(&client_of(&server).0), CONTENTS);

    let server = Server::start(|_| Reply::new(502, &[], b""));
    assert!(failure(&client_of(&server).0).ends_with("502 Bad Gateway, after 5 attempts"));
    assert_eq!(server.requests().len(), ATTEMPTS as usize);
}

#[test]
fn silence_before_or_within_the_body_times_out() {
    let silences: [fn(&Request) -> Reply; 2] =
        [|_| Reply::silence(), |request| as_the_hub(request, CONTENTS).short_by(9).stalling()];
    for silence in silences {
        let (mut hub, _cache) = client_of(&Server::start(silence));
        hub.client.timeout = Duration::from_millis(100);
        let error = failure(&hub);
        assert!(error.contains("timed out"), "{error}");
    }
}

#[test]
fn a_stalled_transfer_is_resumed() {
    let server = Server::start(|request| match request.number {
        0 => as_the_hub(request, CONTENTS).short_by(9).stalling(),
        _ => as_the_hub(request, CONTENTS),
    });
    let (mut hub, _cache) = client_of(&server);
    hub.client.timeout = Duration::from_secs(1);
    assert_eq!(fetched(&hub), CONTENTS);
    assert_eq!(offsets(&server), [CONTENTS.len() - 9]);
}

#[test]
fn attempts_go_on_while_they_get_further() {
    let server = Server::start(|request| {
        let rest = CONTENTS.len() - request.offset.unwrap_or(0);
        ranged(request, &["ETag: \"of a mirror\""], CONTENTS).short_by(rest.saturating_sub(5))
    });
    assert_eq!(fetched(&client_of(&server).0), CONTENTS);
    assert_eq!(offsets(&server), [5, 10, 15, 20, 25, 30, 35, 40]);
}

#[test]
fn a_later_download_takes_over_the_partial_file() {
    let (mut hub, cache) = client_of(&Server::start(|request| as_the_hub(request, CONTENTS).short_by(9)));
    failure(&hub);
    failure(&hub);
    assert_eq!(files(cache.path()), [format!("models--me--repo/blobs/{SHA256}.inferrite.incomplete")]);

    let server = Server::start(|request| as_the_hub(request, CONTENTS));
    hub.client.endpoint.clone_from(&server.address);
    assert_eq!(fetched(&hub), CONTENTS);
    assert_eq!(offsets(&server), [CONTENTS.len() - 9]);
    assert!(!files(cache.path()).iter().any(|file| file.ends_with(".incomplete")));
}

#[test]
fn a_partial_file_that_is_wrong_or_too_long_is_started_again() {
    for left in [&b"wrong"[..], &[0; 99]] {
        let (hub, cache) = client_of(&Server::start(|request| as_the_hub(request, CONTENTS)));
        let blobs = cache.path().join("models--me--repo/blobs");
        fs::create_dir_all(&blobs).unwrap();
        fs::write(blobs.join(format!("{SHA256}.inferrite.incomplete")), left).unwrap();
        assert_eq!(fetched(&hub), CONTENTS);
    }
}

#[test]
fn a_server_that_ignores_ranges_or_changes_the_file_is_read_from_the_start() {
    let ignoring = Server::start(|request| {
        Reply::new(200, &["ETag: 1"], CONTENTS).short_by(if request.number == 0 { 9 } else { 0 })
    });
    assert_eq!(fetched(&client_of(&ignoring).0), CONTENTS);

    let changing = Server::start(|request| match request.number {
        0 => ranged(request, &["ETag: 1"], b"an older version").short_by(9),
        _ => ranged(request, &["ETag: 2"], CONTENTS),
    });
    assert_eq!(fetched(&client_of(&changing).0), CONTENTS);
}

#[test]
fn a_body_that_may_not_be_the_whole_file_is_not_cached() {
    let check = |reply: fn(&Request) -> Reply, reason: &str| {
        let error = failure(&client_of(&Server::start(reply)).0);
        assert!(error.contains(reason), "{error}");
    };
    check(|_| Reply::new(200, &[], CONTENTS).short_by(1), "after 5 attempts");
    check(|_| Reply::raw(200, &["Transfer-Encoding: chunked"], b"3\r\nThe\r\n"), "after 5 attempts");
    check(|_| Reply::raw(200, &[], CONTENTS), "gives no size");
    check(|_| Reply::new(200, &["X-Linked-Size: 50"], CONTENTS), "43 of 50 bytes");
    check(|_| Reply::new(200, &["X-Linked-Size: 40"], CONTENTS), "more than the file's 40 bytes");
    fn status(request: &Request) -> u16 {
        if request.is_head { 200 } else { 206 }
    }
    check(|request| Reply::new(status(request), &["Content-Range: bytes 0-2/43"], b"The"), "3 of 43 bytes");
    check(|request| Reply::new(status(request), &["Content-Range: bytes 40-42/43"], b"dog"), "another part");
    check(|_| Reply::new(204, &[], b""), "204 No Content");
    check(|request| as_the_hub(request, b"other contents"), "SHA-256");
}

#[test]
fn a_chunked_body_needs_no_size() {
    let server =
        Server::start(|_| Reply::raw(200, &["Transfer-Encoding: chunked"], b"3\r\nThe\r\n0\r\n\r\n"));
    assert_eq!(fetched(&client_of(&server).0), b"The");
}

#[test]
fn a_web_page_is_kept_only_if_one_was_asked_for() {
    let pages: [fn(&Request) -> Reply; 2] = [
        |_| Reply::new(200, &["Content-Type: text/html; charset=utf-8"], b"Please log in"),
        |_| Reply::new(200, &["Content-Type: application/octet-stream"], b"\n<!DOCTYPE html><p>Blocked"),
    ];
    for page in pages {
        let (hub, _cache) = client_of(&Server::start(page));
        assert!(failure(&hub).contains("an HTML page"));
        assert!(hub.fetch("me/repo/index.html").is_ok());
    }
}
