use std::fs;
use std::net::TcpListener;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::scripts::{reserve_ports, run};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../brokers/run");
/// Where `dev/brokers/nats.sh` puts clients, and leaves room for routes, in a block of ports.
const CLIENTS: u16 = 23;
const ROUTES: u16 = 24;

/// Three NATS servers of a test's own. They die when it is dropped, or with the test's process.
pub struct NatsCluster {
    /// The servers. Each serves once two of them have elected a leader.
    pub nodes: [NatsNode; 3],
}

/// One server of a [`NatsCluster`].
pub struct NatsNode {
    dir: TempDir,
    first_port: u16,
    _reservation: TcpListener,
}

impl NatsCluster {
    /// Starts them, without waiting for an election.
    pub async fn start() -> Self {
        let nodes = [(); 3].map(|()| {
            let (first_port, _reservation) = reserve_ports();
            let dir = tempfile::Builder::new().prefix("multibinder-nats-").tempdir().unwrap();
            NatsNode { dir, first_port, _reservation }
        });
        let routes = nodes.each_ref().map(|node| format!("nats://127.0.0.1:{}", node.first_port + ROUTES));
        for node in &nodes {
            // An empty `tls` spares the script making certificates.
            for name in ["tls", "nats"] {
                fs::create_dir(node.dir.path().join(name)).unwrap();
            }
            let listen = format!("127.0.0.1:{}", node.first_port + ROUTES);
            let cluster = format!("cluster = {{ name: test, listen: {listen:?}, routes: {routes:?} }}\n");
            fs::write(node.dir.path().join("nats/extra.conf"), cluster).unwrap();
        }
        tokio::join!(nodes[0].start(), nodes[1].start(), nodes[2].start());
        Self { nodes }
    }

    /// The server that JetStream calls by this name.
    pub fn node(&self, name: &str) -> &NatsNode {
        self.nodes.iter().find(|node| node.name() == name).unwrap_or_else(|| panic!("there is no server {name:?}"))
    }
}

impl NatsNode {
    /// Its `server_name`.
    pub fn name(&self) -> String {
        format!("nats-{}", self.first_port + CLIENTS)
    }

    /// Where its clients connect.
    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.first_port + CLIENTS)
    }

    /// Starts it on its ports and data, and waits until it takes connections.
    pub async fn start(&self) {
        run(self.command("start")).await;
    }

    /// Sends it SIGKILL before the first wait, and waits until it is gone.
    pub async fn kill(&self) {
        self.signal(Signal::SIGKILL);
        run(self.command("kill")).await;
    }

    /// Suspends it, with its connections open.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    /// Lets it go on.
    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Signals the server alone. The rest of its process group must stay awake, to end it when its owner ends.
    fn signal(&self, signal: Signal) {
        let server = fs::read_to_string(self.dir.path().join("nats/pid")).unwrap();
        kill(Pid::from_raw(server.trim().parse().unwrap()), signal).unwrap();
    }

    fn command(&self, action: &str) -> Command {
        let mut command = Command::new(SCRIPT);
        command.arg(action).arg(self.dir.path()).arg("nats");
        command.env("BROKERS_PORT", self.first_port.to_string());
        command.env("BROKERS_OWNER", std::process::id().to_string());
        command
    }
}

impl Drop for NatsNode {
    fn drop(&mut self) {
        // A failure must not panic during a panic, and the server dies with this process anyway.
        let _ = self.command("kill").output();
    }
}
