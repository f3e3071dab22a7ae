//! Single requests for a file, through their redirects.

use std::io;
use std::time::Duration;

use ureq::http::{HeaderMap, Method, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::error::Failure;

/// How to talk to a hub.
#[derive(Clone)]
pub(crate) struct Client {
    pub endpoint: String,
    pub token: Option<String>,
    /// How long a server may stay silent.
    pub timeout: Duration,
    /// The pause after a first failure. Each further one doubles it.
    pub first_pause: Duration,
}

/// A file, or the end of one, whose body is yet to be read.
pub(crate) struct Answer {
    pub about: About,
    /// The position in the file at which the body starts.
    pub offset: u64,
    pub is_html: bool,
    /// Whether the body marks its own end.
    pub is_chunked: bool,
    pub body: Body,
}

/// What the headers say of a whole file. The hub says it while it redirects to the server that has the contents.
#[derive(Default)]
pub(crate) struct About {
    pub commit: Option<String>,
    /// Changes with the contents.
    pub etag: Option<String>,
    pub sha256: Option<String>,
    pub size: Option<u64>,
}

impl Client {
    /// What the hub says of a file. Some mirrors name its commit only in answer to `HEAD`, and others not at all.
    pub fn describe(&self, url: &str) -> Result<About, Failure> {
        let (mut about, response) = self.follow(Method::HEAD, url, 0)?;
        match response.status().as_u16() {
            200 => {
                let length =
                    header(response.headers(), "Content-Length").and_then(|length| length.parse().ok());
                about.size = about.size.or(length.filter(|&length| length > 0));
                about.etag = about.etag.or_else(|| etag(response.headers(), "ETag"));
                Ok(about)
            }
            // It redirects to another server, or does not implement `HEAD`.
            300..400 | 405 | 501 => Ok(about),
            _ => Err(refusal(&response)),
        }
    }

    /// Asks for a file from `offset` on. The server may send all of it instead.
    pub fn get(&self, url: &str, offset: u64) -> Result<Answer, Failure> {
        let (about, response) = self.follow(Method::GET, url, offset)?;
        match response.status().as_u16() {
            200 | 206 => Answer::new(about, response),
            // The offset lies beyond the file's last byte.
            416 if offset > 0 => self.get(url, 0),
            _ => Err(refusal(&response)),
        }
    }

    /// Makes a request, and gives what the hub said on the way and the last response.
    ///
    /// Redirects are followed here, because ureq would drop their headers, and send the token to any port of a host.
    fn follow(&self, method: Method, url: &str, offset: u64) -> Result<(About, Response<Body>), Failure> {
        const MOST_REDIRECTS: usize = 10;

        let (agent, hub) = (self.agent(), parse(url)?);
        let (mut uri, mut about) = (hub.clone(), About::default());
        for _ in 0..=MOST_REDIRECTS {
            let request = if method == Method::HEAD { agent.head(&uri) } else { agent.get(&uri) };
            // Sizes and offsets count the file's own bytes, so it must not be compressed on the way.
            let mut request = request.header("Accept-Encoding", "identity");
            if let Some(token) = self.token.as_ref().filter(|_| is_on_hub(&hub, &uri)) {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            if offset > 0 {
                request = request.header("Range", format!("bytes={offset}-"));
            }
            let response = request.call()?;
            about.note(response.headers());
            let location =
                header(response.headers(), "Location").filter(|_| response.status().is_redirection());
            let Some(location) = location else { return Ok((about, response)) };
            uri = parse(&resolve(&uri, location))?;
            // The address of the contents may be signed for `GET` alone.
            if method == Method::HEAD && !is_on_hub(&hub, &uri) {
                return Ok((about, response));
            }
        }
        Err(Failure::permanent(format!("it is redirected more than {MOST_REDIRECTS} times")))
    }

    fn agent(&self) -> Agent {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far quicker to build")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        let timeout = Some(self.timeout);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_recv_response(timeout)
            .timeout_per_read(timeout)
            .timeout_per_write(timeout);
        config.build().into()
    }
}

impl About {
    /// Takes in the hub's own headers. What an earlier answer said stands.
    fn note(&mut self, headers: &HeaderMap) {
        self.commit = self.commit.take().or_else(|| Some(header(headers, "X-Repo-Commit")?.into()));
        self.size = self.size.or_else(|| header(headers, "X-Linked-Size")?.parse().ok());
        if self.etag.is_none() {
            self.etag = etag(headers, "X-Linked-ETag");
            // Small files are named by a shorter hash of Git's.
            self.sha256 = self.etag.clone().filter(|etag| etag.len() == 64);
        }
    }
}

impl Answer {
    fn new(mut about: About, response: Response<Body>) -> Result<Self, Failure> {
        let headers = response.headers();
        let (offset, size) = match response.status().as_u16() {
            206 => {
                let range = header(headers, "Content-Range").and_then(start_and_size);
                let (offset, size) =
                    range.ok_or_else(|| Failure::permanent("the server sent an unknown range"))?;
                (offset, Some(size))
            }
            _ => (0, response.body().content_length()),
        };
        about.size = about.size.or(size);
        about.etag = about.etag.or_else(|| etag(headers, "ETag"));
        let is_html = response.body().mime_type().is_some_and(|mime| mime.eq_ignore_ascii_case("text/html"));
        let is_chunked =
            header(headers, "Transfer-Encoding").is_some_and(|coding| coding.contains("chunked"));
        Ok(Self { about, offset, is_html, is_chunked, body: response.into_body() })
    }
}

/// The failure that a response's status stands for.
fn refusal(response: &Response<Body>) -> Failure {
    let cause = io::Error::other(format!("the server answered {}", response.status()));
    match response.status().as_u16() {
        status @ (401 | 403 | 404) => Failure::NotFound(status),
        408 | 429 | 500.. => {
            let retry_after =
                header(response.headers(), "Retry-After").and_then(|seconds| seconds.parse().ok());
            Failure::Transient { cause, retry_after }
        }
        _ => Failure::Permanent(cause),
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn etag(headers: &HeaderMap, name: &str) -> Option<String> {
    Some(header(headers, name)?.trim_start_matches("W/").trim_matches('"').into())
}

/// Reads `bytes START-END/SIZE`.
fn start_and_size(range: &str) -> Option<(u64, u64)> {
    let (start, rest) = range.strip_prefix("bytes ")?.split_once('-')?;
    Some((start.parse().ok()?, rest.split_once('/')?.1.parse().ok()?))
}

fn parse(url: &str) -> Result<Uri, Failure> {
    url.parse().map_err(|error| Failure::permanent(format!("an address is not valid: {error}")))
}

/// The address that a redirect leads to.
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
            let (folder, _) = from.path().rsplit_once('/').unwrap_or_default();
            format!("{scheme}://{authority}{folder}/{location}")
        }
    }
}

/// Whether an address is the hub's own: the same scheme, host and port, or the same host moved to HTTPS.
pub(crate) fn is_on_hub(hub: &Uri, uri: &Uri) -> bool {
    let service = |uri: &Uri| {
        let is_secure = uri.scheme_str() == Some("https");
        (is_secure, uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 }))
    };
    let same_host = hub.host().zip(uri.host()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b));
    let is_upgrade = service(hub) == (false, 80) && service(uri) == (true, 443);
    same_host && (service(hub) == service(uri) || is_upgrade)
}
