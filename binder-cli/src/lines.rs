//! Splits input into lines of bytes, with a limit on their length.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(crate) struct Lines<R> {
    reader: R,
    limit: usize,
    number: u64,
}

impl<R: AsyncBufRead + Unpin> Lines<R> {
    pub(crate) fn new(reader: R, limit: usize) -> Self {
        Self { reader, limit, number: 0 }
    }

    /// The number of the line that was last read, or that could not be, counting from 1.
    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    /// The next line, without its LF or CRLF. It reads no further than the limit to refuse one.
    pub(crate) async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        self.number += 1;
        let mut line = Vec::new();
        let most = self.limit + BYTE_ORDER_MARK.len() + b"\r\n".len();
        (&mut self.reader).take(most as u64).read_until(b'\n', &mut line).await?;
        if self.number == 1 && line.starts_with(BYTE_ORDER_MARK) {
            line.drain(..BYTE_ORDER_MARK.len());
        }
        if line.is_empty() {
            return Ok(None);
        }
        if line.pop_if(|last| *last == b'\n').is_some() {
            line.pop_if(|last| *last == b'\r');
        }
        if line.len() > self.limit {
            let limit = indicatif::BinaryBytes(self.limit as u64);
            return Err(io::Error::other(format!("it is longer than the limit of {limit}")));
        }
        Ok(Some(line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn split(input: &[u8]) -> Result<Vec<Vec<u8>>, u64> {
        let (mut lines, mut all) = (Lines::new(input, 4), Vec::new());
        while let Some(line) = lines.next().await.map_err(|_| lines.number())? {
            all.push(line);
        }
        Ok(all)
    }

    #[tokio::test]
    async fn endings_and_a_leading_mark_are_not_content() {
        let lines = split(b"\xef\xbb\xbfabcd\r\n\n\xff\r\r\n\xef\xbb\xbf\nend\r").await.unwrap();
        assert_eq!(lines, [&b"abcd"[..], b"", b"\xff\r", b"\xef\xbb\xbf", b"end\r"]);
        assert_eq!(split(b"").await, Ok(vec![]));
        assert_eq!(split(BYTE_ORDER_MARK).await, Ok(vec![]));
    }

    #[tokio::test]
    async fn one_byte_past_the_limit_is_refused_by_number() {
        assert_eq!(split(b"abcd\nabcde\n").await, Err(2));
        assert_eq!(split(b"abcde").await, Err(1));
    }
}
