//! The socket that lapin is given: it hands over whole frames, each [mended](super::mend).

use std::io::{self, IoSlice, Read};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use futures_io::{AsyncRead, AsyncWrite};
use futures_util::{Stream, TryFutureExt};
use lapin::AsyncTcpStream;

use super::mend;

/// A frame's type, channel and length.
const FRAME_HEAD: usize = 7;
const BUFFER_SIZE: usize = 64 << 10;
/// The most that lapin agrees to, so what claims to be longer is no frame.
const LONGEST_FRAME: usize = 16 << 20;

type Transport = AsyncTcpStream<<Tokio as Reactor>::TcpStream>;

pub(super) struct Socket {
    transport: Transport,
    buffer: Vec<u8>,
    /// In this order: how far the buffer has been handed over, mended, and filled.
    taken: usize,
    mended: usize,
    filled: usize,
}

impl Socket {
    pub(super) fn new(transport: Transport) -> Self {
        Self { transport, buffer: vec![0; BUFFER_SIZE], taken: 0, mended: 0, filled: 0 }
    }

    fn mend_whole_frames(&mut self) {
        while let Some(([kind, _, _, length @ ..], rest)) =
            self.buffer[self.mended..self.filled].split_first_chunk_mut::<FRAME_HEAD>()
        {
            let length = u32::from_be_bytes(*length) as usize;
            if length > LONGEST_FRAME {
                self.mended = self.filled;
                return;
            }
            // The payload, and the byte that ends a frame.
            let Some([payload @ .., _]) = rest.get_mut(..=length) else { return };
            mend::frame(*kind, payload);
            self.mended += FRAME_HEAD + length + 1;
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        while this.taken == this.mended {
            if this.taken > 0 {
                this.buffer.copy_within(this.taken..this.filled, 0);
                (this.taken, this.mended, this.filled) = (0, 0, this.filled - this.taken);
            }
            if this.filled == this.buffer.len() {
                this.buffer.resize(2 * this.filled, 0);
            }
            match ready!(Pin::new(&mut this.transport).poll_read(context, &mut this.buffer[this.filled..]))? {
                0 => return Poll::Ready(Ok(0)),
                count => this.filled += count,
            }
            this.mend_whole_frames();
        }
        let count = (&this.buffer[this.taken..this.mended]).read(into)?;
        this.taken += count;
        Poll::Ready(Ok(count))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.transport).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.transport).poll_write_vectored(context, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_close(context)
    }
}

/// The current tokio runtime, but for its type of socket, which is the only one that lapin accepts.
pub(super) fn runtime() -> Runtime<RuntimeParts<Tokio, SocketReactor>> {
    Runtime::new(RuntimeParts::new(Tokio::current(), SocketReactor(Tokio::current())))
}

#[derive(Debug, Clone)]
pub(super) struct SocketReactor(Tokio);

impl Reactor for SocketReactor {
    type TcpStream = Socket;
    type Sleep = <Tokio as Reactor>::Sleep;

    /// lapin never calls it, and async-rs does not export the bound that passing it on would take.
    fn register<H>(&self, _: H) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<Socket, _>(io::ErrorKind::Unsupported.into())
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn tcp_connect_addr(&self, address: SocketAddr) -> impl Future<Output = io::Result<Socket>> + Send + 'static {
        self.0.tcp_connect_addr(address).map_ok(|stream| Socket::new(AsyncTcpStream::Plain(stream)))
    }
}
