//! A server on this machine that answers as a test tells it to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone, Debug)]
pub struct Request {
    pub is_head: bool,
    /// How many `GET`s came before it.
    pub number: usize,
    pub path: String,
    pub authorization: Option<String>,
    /// Where its `Range` starts.
    pub offset: Option<usize>,
}

pub struct Reply {
    bytes: Vec<u8>,
    /// How many of the bytes come before the body, and so are sent in answer to `HEAD`.
    head_length: usize,
    /// Whether the connection stays open afterwards.
    stalls: bool,
}

impl Reply {
    /// A reply with exactly these headers.
    pub fn raw(status: u16, headers: &[&str], body: &[u8]) -> Self {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let head = format!("HTTP/1.1 {status} Mock\r\nConnection: close\r\n{headers}\r\n");
        Self { bytes: [head.as_bytes(), body].concat(), head_length: head.len(), stalls: false }
    }

    /// A reply that also gives the length of its body.
    pub fn new(status: u16, headers: &[&str], body: &[u8]) -> Self {
        Self::raw(status, &[headers, &[&format!("Content-Length: {}", body.len())]].concat(), body)
    }

    pub fn redirect(location: &str) -> Self {
        Self::new(302, &[&format!("Location: {location}")], b"")
    }

    /// Sends nothing, and keeps the connection open.
    pub fn silence() -> Self {
        Self { bytes: Vec::new(), head_length: 0, stalls: true }
    }

    /// Leaves out the last bytes.
    pub fn short_by(mut self, count: usize) -> Self {
        self.bytes.truncate(self.bytes.len() - count);
        self
    }

    /// Keeps the connection open until the client gives up.
    pub fn stalling(self) -> Self {
        Self { stalls: true, ..self }
    }
}

pub struct Server {
    pub address: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { address: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        thread::spawn(move || {
            let mut number = 0;
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let after = |prefix| lines.iter().find_map(|line| line.strip_prefix(prefix));
                let request = Request {
                    is_head: lines[0].starts_with("HEAD"),
                    number,
                    path: lines[0].split(' ').nth(1).unwrap().into(),
                    authorization: after("authorization: ").map(Into::into),
                    offset: after("range: bytes=").map(|range| range.trim_end_matches('-').parse().unwrap()),
                };
                let mut reply = answer(&request);
                if request.is_head {
                    reply.bytes.truncate(reply.head_length);
                } else {
                    number += 1;
                }
                requests.lock().unwrap().push(request);
                thread::spawn(move || {
                    // The client may hang up at any point.
                    let _ = stream.write_all(&reply.bytes);
                    if reply.stalls {
                        let _ = stream.read(&mut [0]);
                    }
                });
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}
