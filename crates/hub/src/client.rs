//! Single HTTP requests for a file, through their redirects. Trying again is left to the `download` module.

use std::io;
use std::time::Duration;

use ureq::http::{Method, Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::error::AttemptError;
use crate::headers::{self, ContentRange, FileMetadata};
use crate::redirect::{is_on_hub, resolve};

/// How to talk to a hub.
#[derive(Clone)]
pub(crate) struct Client {
    /// The hub's address, such as `https://huggingface.co`.
    pub endpoint: String,
    pub token: Option<String>,
    /// How long a server may stay silent.
    pub timeout: Duration,
    /// The pause after a first failure. Each further one doubles it.
    pub first_pause: Duration,
}

/// A file, or the end of one, whose body is yet to be read.
pub(crate) struct FileResponse {
    pub metadata: FileMetadata,
    /// The position in the file at which the body starts.
    pub offset: u64,
    /// Whether the server labels the body as HTML.
    pub is_html: bool,
    /// Whether the body marks its own end, so that one which breaks off shows even without a size.
    pub is_chunked: bool,
    pub body: Body,
}

impl Client {
    /// Asks for a file's metadata alone. Some mirrors name its commit only in answer to `HEAD`, and others never.
    pub fn head(&self, url: &str) -> Result<FileMetadata, AttemptError> {
        let (mut metadata, response) = self.follow_redirects(Method::HEAD, url, 0)?;
        match response.status() {
            StatusCode::OK => {
                // A length of zero may be that of the empty body of this response, and not the file's.
                let size = headers::number(response.headers(), "Content-Length").filter(|&length| length > 0);
                metadata.add_standard_headers(response.headers(), size);
                Ok(metadata)
            }
            // The contents are on another server, which is not asked.
            status if status.is_redirection() => Ok(metadata),
            // The server does not implement `HEAD`.
            StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED => Ok(metadata),
            _ => Err(error_of(&response)),
        }
    }

    /// Asks for a file from `offset` on. The server may send all of it instead.
    pub fn get(&self, url: &str, offset: u64) -> Result<FileResponse, AttemptError> {
        let (metadata, response) = self.follow_redirects(Method::GET, url, offset)?;
        match response.status() {
            StatusCode::OK | StatusCode::PARTIAL_CONTENT => FileResponse::new(metadata, response),
            // The offset lies beyond the file's last byte.
            StatusCode::RANGE_NOT_SATISFIABLE if offset > 0 => self.get(url, 0),
            _ => Err(error_of(&response)),
        }
    }

    /// Makes a request, and gives what the hub said on the way and the last response.
    ///
    /// ureq could follow redirects itself, but would drop their headers, and send the token to any port of a host.
    fn follow_redirects(
        &self,
        method: Method,
        url: &str,
        offset: u64,
    ) -> Result<(FileMetadata, Response<Body>), AttemptError> {
        const MAX_REDIRECTS: usize = 10;

        let agent = self.agent();
        let hub = parse_uri(url)?;
        let mut uri = hub.clone();
        let mut metadata = FileMetadata::default();
        for _ in 0..=MAX_REDIRECTS {
            let request = if method == Method::HEAD { agent.head(&uri) } else { agent.get(&uri) };
            // Sizes and offsets count the file's own bytes, so it must not be compressed on the way.
            let mut request = request.header("Accept-Encoding", "identity");
            if let Some(token) = &self.token
                && is_on_hub(&hub, &uri)
            {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            if offset > 0 {
                request = request.header("Range", format!("bytes={offset}-"));
            }
            let response = request.call()?;
            metadata.add_hub_headers(response.headers());

            match headers::text(response.headers(), "Location") {
                Some(location) if response.status().is_redirection() => {
                    uri = parse_uri(&resolve(&uri, location))?
                }
                _ => return Ok((metadata, response)),
            }
            // The address of the contents may be signed for `GET` alone.
            if method == Method::HEAD && !is_on_hub(&hub, &uri) {
                return Ok((metadata, response));
            }
        }
        Err(AttemptError::permanent(format!("it is redirected more than {MAX_REDIRECTS} times")))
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

impl FileResponse {
    fn new(mut metadata: FileMetadata, response: Response<Body>) -> Result<Self, AttemptError> {
        let headers = response.headers();
        let mut offset = 0;
        let mut size = response.body().content_length();
        if response.status() == StatusCode::PARTIAL_CONTENT {
            let Some(range) = ContentRange::of(headers) else {
                return Err(AttemptError::permanent("the server sent an unknown range"));
            };
            offset = range.start;
            size = Some(range.file_size);
        }
        metadata.add_standard_headers(headers, size);
        let is_html = response.body().mime_type().is_some_and(|mime| mime.eq_ignore_ascii_case("text/html"));
        let is_chunked =
            headers::text(headers, "Transfer-Encoding").is_some_and(|coding| coding.contains("chunked"));
        Ok(Self { metadata, offset, is_html, is_chunked, body: response.into_body() })
    }
}

/// The error that a response's status stands for.
fn error_of(response: &Response<Body>) -> AttemptError {
    let status = response.status();
    // The hub answers a request for a private or misspelt repository with any of these.
    if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) {
        return AttemptError::NotFound { status: status.as_u16() };
    }
    let cause = io::Error::other(format!("the server answered {status}"));
    let is_busy = matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
    if is_busy || status >= StatusCode::INTERNAL_SERVER_ERROR {
        let retry_after = headers::number(response.headers(), "Retry-After").map(Duration::from_secs);
        AttemptError::Transient { cause, retry_after }
    } else {
        AttemptError::Permanent(cause)
    }
}

fn parse_uri(url: &str) -> Result<Uri, AttemptError> {
    url.parse().map_err(|error| AttemptError::permanent(format!("an address is not valid: {error}")))
}
