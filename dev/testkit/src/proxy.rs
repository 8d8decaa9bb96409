use std::io;
use std::net::Ipv4Addr;

use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

const BUFFER: usize = 64 * 1024;

/// A TCP proxy on loopback that fails on request. Dropping it closes its port and its connections.
///
/// It has a thread of its own, so it works whatever the test's runtime is doing. Kafka and Pulsar send their clients on
/// to the address that they advertise: to keep those behind a proxy, use
/// [`PrivateBrokerBuilder::behind_proxy`](crate::PrivateBrokerBuilder::behind_proxy).
pub struct Proxy {
    prefix: String,
    suffix: String,
    port: u16,
    orders: watch::Sender<Orders>,
}

#[derive(Clone, Copy, Default)]
struct Orders {
    stalled: bool,
    refusing: bool,
    /// A connection lives only while this keeps the value that it had when the connection was accepted.
    cuts: u64,
}

impl Proxy {
    /// Forwards a free port to `target`: `HOST:PORT`, alone or in a URL, such as a broker's `address()`.
    pub fn start(target: &str) -> Self {
        let host = target.find('@').map(|at| at + 1).or(target.find("://").map(|at| at + "://".len()));
        let (prefix, target) = target.split_at(host.unwrap_or(0));
        let (target, suffix) = target.split_at(target.find('/').unwrap_or(target.len()));
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let (orders, receiver) = watch::channel(Orders::default());
        let target = target.to_owned();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async { serve(TcpListener::from_std(listener).unwrap(), target, receiver).await });
        });
        Self { prefix: prefix.to_owned(), suffix: suffix.to_owned(), port, orders }
    }

    /// What a client connects to, with the rest of the target's URL: `amqp://127.0.0.1:PORT`, say.
    pub fn address(&self) -> String {
        format!("{}127.0.0.1:{}{}", self.prefix, self.port, self.suffix)
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        // The listener holds one receiver, and each connection another.
        self.orders.receiver_count().saturating_sub(1)
    }

    /// Closes every open connection, losing what is in transit. New ones are served as before.
    pub fn cut(&self) {
        self.orders.send_modify(|orders| orders.cuts += 1);
    }

    /// Until [`resume`](Self::resume), passes nothing on, not even a close. New connections open, and hear nothing.
    pub fn stall(&self) {
        self.orders.send_modify(|orders| orders.stalled = true);
    }

    /// Cuts, and until [`resume`](Self::resume) closes each new connection at once.
    pub fn refuse(&self) {
        self.orders.send_modify(|orders| *orders = Orders { refusing: true, cuts: orders.cuts + 1, ..*orders });
    }

    /// Ends a stall or a refusal. Stalled connections carry on where they were.
    pub fn resume(&self) {
        self.orders.send_modify(|orders| *orders = Orders { cuts: orders.cuts, ..Orders::default() });
    }
}

async fn serve(listener: TcpListener, target: String, mut orders: watch::Receiver<Orders>) {
    loop {
        let client = tokio::select! {
            accepted = listener.accept() => accepted.unwrap().0,
            _dropped = orders.wait_for(|_| false) => return,
        };
        let Orders { refusing, cuts, .. } = *orders.borrow();
        if !refusing {
            tokio::spawn(relay(client, target.clone(), orders.clone(), cuts));
        }
    }
}

async fn relay(
    mut client: TcpStream,
    target: String,
    mut orders: watch::Receiver<Orders>,
    cuts: u64,
) -> io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    // A stall is the copying left unpolled, so that no byte is lost across it.
    let mut copying = std::pin::pin!(copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER));
    loop {
        let now = *orders.borrow_and_update();
        if now.cuts != cuts {
            return Ok(());
        }
        tokio::select! {
            biased;
            changed = orders.changed() => changed.map_err(io::Error::other)?,
            finished = &mut copying, if !now.stalled => return finished.map(drop),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::{eventually, within};

    async fn proxied_echo() -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Proxy::start(&listener.local_addr().unwrap().to_string());
        tokio::spawn(async move {
            loop {
                let (mut input, mut output) = listener.accept().await.unwrap().0.into_split();
                tokio::spawn(async move { tokio::io::copy(&mut input, &mut output).await });
            }
        });
        proxy
    }

    async fn echoes(stream: &mut TcpStream) -> bool {
        stream.write_u8(7).await.is_ok() && within("an answer", stream.read_u8()).await.is_ok_and(|byte| byte == 7)
    }

    #[tokio::test]
    async fn a_cut_ends_open_connections_and_a_refusal_new_ones_too() {
        let proxy = proxied_echo().await;
        let connect = async || TcpStream::connect(proxy.address()).await.unwrap();
        let mut first = connect().await;
        assert!(echoes(&mut first).await);
        assert_eq!(proxy.connections(), 1);

        proxy.cut();
        eventually("the cut", async || proxy.connections() == 0).await;
        assert!(!echoes(&mut first).await);
        assert!(echoes(&mut connect().await).await);

        proxy.refuse();
        assert!(!echoes(&mut connect().await).await);
        proxy.resume();
        assert!(echoes(&mut connect().await).await);
    }

    #[tokio::test]
    async fn a_stall_holds_bytes_until_it_is_resumed() {
        let proxy = proxied_echo().await;
        proxy.stall();
        let mut stream = TcpStream::connect(proxy.address()).await.unwrap();
        stream.write_u8(1).await.unwrap();
        assert!(tokio::time::timeout(Duration::from_millis(300), stream.read_u8()).await.is_err());
        proxy.resume();
        assert_eq!(within("the held byte", stream.read_u8()).await.unwrap(), 1);
    }
}
