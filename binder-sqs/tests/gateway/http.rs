//! As much HTTP/1.1 as the SDK and the emulator use.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

/// A request or a response.
pub(crate) struct Frame {
    /// Its first line and its headers, but for the length.
    pub(crate) head: String,
    pub(crate) body: String,
}

impl Frame {
    pub(crate) fn response(status: u16, body: String) -> Self {
        Self { head: format!("HTTP/1.1 {status} Status\r\n"), body }
    }

    pub(crate) fn header(&self, wanted: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim())
    }

    pub(crate) fn is_ok(&self) -> bool {
        self.head.split(' ').nth(1) == Some("200")
    }
}

pub(crate) struct Connection(BufReader<TcpStream>);

impl Connection {
    pub(crate) fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    pub(crate) fn to_emulator() -> io::Result<Self> {
        Self::new(TcpStream::connect(testkit::Broker::Sqs.address().trim_start_matches("http://"))?)
    }

    pub(crate) fn read(&mut self) -> io::Result<Frame> {
        let (mut head, mut length) = (String::new(), 0);
        loop {
            let mut line = String::new();
            if self.0.read_line(&mut line)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            match line.to_ascii_lowercase().strip_prefix("content-length:") {
                Some(value) => length = value.trim().parse().map_err(io::Error::other)?,
                None if line == "\r\n" => break,
                None => head += &line,
            }
        }
        let mut body = vec![0; length];
        self.0.read_exact(&mut body)?;
        Ok(Frame { head, body: String::from_utf8(body).map_err(io::Error::other)? })
    }

    pub(crate) fn write(&mut self, Frame { head, body }: &Frame) -> io::Result<()> {
        self.0.get_mut().write_all(format!("{head}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
    }

    pub(crate) fn exchange(&mut self, request: &Frame) -> io::Result<Frame> {
        self.write(request)?;
        self.read()
    }
}
