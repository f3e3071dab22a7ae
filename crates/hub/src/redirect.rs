//! Where a redirect leads, and whether the user's token may follow it there.

use ureq::http::Uri;

/// The address that a `Location` header means, which may be relative to the address that was asked for.
pub(crate) fn resolve(from: &Uri, location: &str) -> String {
    let scheme = from.scheme_str().unwrap_or_default();
    let authority = from.authority().map_or("", |authority| authority.as_str());
    let has_scheme = location.split(['/', '?', '#']).next().is_some_and(|first| first.contains(':'));
    match location.as_bytes() {
        _ if has_scheme => location.into(),
        [b'/', b'/', ..] => format!("{scheme}:{location}"),
        [b'/', ..] => format!("{scheme}://{authority}{location}"),
        [b'?', ..] => format!("{scheme}://{authority}{}{location}", from.path()),
        _ => {
            let (folder, _file) = from.path().rsplit_once('/').unwrap_or_default();
            format!("{scheme}://{authority}{folder}/{location}")
        }
    }
}

/// Whether an address is the hub's own: the same scheme, host and port, or the same host moved to HTTPS.
pub(crate) fn is_on_hub(hub: &Uri, uri: &Uri) -> bool {
    let same_host = hub.host().zip(uri.host()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b));
    let same_service = Service::of(hub) == Service::of(uri);
    let is_upgrade = Service::of(hub) == Service::HTTP && Service::of(uri) == Service::HTTPS;
    same_host && (same_service || is_upgrade)
}

/// The scheme and the port of an address.
#[derive(PartialEq)]
struct Service {
    is_secure: bool,
    port: u16,
}

impl Service {
    const HTTP: Self = Self { is_secure: false, port: 80 };
    const HTTPS: Self = Self { is_secure: true, port: 443 };

    fn of(uri: &Uri) -> Self {
        let usual = if uri.scheme_str() == Some("https") { Self::HTTPS } else { Self::HTTP };
        Self { port: uri.port_u16().unwrap_or(usual.port), ..usual }
    }
}
