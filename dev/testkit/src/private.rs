use std::collections::HashMap;
use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::scripts::{reserve_ports, run};
use crate::{Admin, Broker, Proxy};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../brokers/run");

/// How to start a [`PrivateBroker`].
pub struct PrivateBrokerBuilder {
    broker: Broker,
    extra_config: String,
    advanced_config: Option<String>,
    behind_proxy: bool,
    relay_port: Option<u16>,
}

impl PrivateBrokerBuilder {
    /// Adds a line to `rabbitmq.conf`, `server.properties` or `standalone.conf`: `KEY=VALUE`.
    pub fn config(mut self, line: &str) -> Self {
        self.extra_config.extend([line, "\n"]);
        self
    }

    /// Sets what RabbitMQ's `advanced.config` holds. The other brokers ignore it.
    pub fn advanced_config(mut self, terms: &str) -> Self {
        self.advanced_config = Some(terms.to_owned());
        self
    }

    /// Puts a [`Proxy`] before the plain listener, and has the broker advertise it, so that clients stay behind it.
    pub fn behind_proxy(mut self) -> Self {
        self.behind_proxy = true;
        self
    }

    /// Adds a plain listener that advertises `port`, where the caller relays to [`PrivateBroker::relay_target`]. Clients
    /// then stay on the path that they came by. On Kafka it takes the place of the TLS and SASL listeners.
    pub fn relayed_from(mut self, port: u16) -> Self {
        self.relay_port = Some(port);
        self
    }

    /// Starts it, and waits until it serves. That takes about ten seconds of a core, so share one where tests can.
    pub async fn start(self) -> PrivateBroker {
        let (first_port, reservation) = reserve_ports();
        let dir = tempfile::Builder::new().prefix("multibinder-broker-").tempdir().unwrap();
        let home = dir.path().join(self.broker.name());
        fs::create_dir(&home).unwrap();
        if let Some(terms) = self.advanced_config {
            fs::write(home.join("advanced.config"), terms).unwrap();
        }
        let listeners = self.relay_port.map(|port| relayed_listeners(self.broker, first_port, port));
        fs::write(home.join("extra.conf"), self.extra_config + &listeners.unwrap_or_default()).unwrap();
        let proxy = self.behind_proxy.then(|| Proxy::start(&plain_address(self.broker, first_port)));
        let variables = HashMap::new();
        let mut instance =
            PrivateBroker { broker: self.broker, dir, first_port, proxy, variables, _reservation: reservation };
        instance.variables = parse_exports(&run(instance.command("start")).await);
        instance
    }
}

/// A broker with its own ports, certificates and data. It dies when dropped, or with the test's process.
pub struct PrivateBroker {
    broker: Broker,
    dir: TempDir,
    first_port: u16,
    proxy: Option<Proxy>,
    variables: HashMap<String, String>,
    _reservation: TcpListener,
}

impl PrivateBroker {
    /// `PrivateBroker::builder(Broker::Kafka).config("message.max.bytes=1000").behind_proxy().start().await`.
    pub fn builder(broker: Broker) -> PrivateBrokerBuilder {
        PrivateBrokerBuilder {
            broker,
            extra_config: String::new(),
            advanced_config: None,
            behind_proxy: false,
            relay_port: None,
        }
    }

    /// This instance's value of a variable that [`env`](fn@crate::env) lists. These bypass the proxy.
    pub fn env(&self, name: &str) -> String {
        self.variables.get(name).unwrap_or_else(|| panic!("a {} broker has no {name}", self.broker)).clone()
    }

    /// As [`Broker::address`]; the proxy's, if there is one.
    pub fn address(&self) -> String {
        self.proxy.as_ref().map_or_else(|| self.env(self.broker.address_variable()), Proxy::address)
    }

    /// As [`Broker::binder_yaml`], for [`address`](Self::address).
    pub fn binder_yaml(&self) -> String {
        self.broker.binder_yaml_at(&self.address(), &|name| self.env(name))
    }

    /// As [`Broker::config_header`], for [`address`](Self::address).
    pub fn config_header(&self) -> String {
        self.broker.config_header_with(&self.binder_yaml())
    }

    /// As [`Broker::admin`]. It bypasses the proxy.
    pub fn admin(&self) -> Admin {
        self.broker.admin_from(&|name| self.env(name))
    }

    /// The proxy that [`behind_proxy`](PrivateBrokerBuilder::behind_proxy) asked for.
    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("the broker was not started with behind_proxy()")
    }

    /// The port of the listener that [`relayed_from`](PrivateBrokerBuilder::relayed_from) asked for.
    pub fn relay_target(&self) -> u16 {
        relay_target(self.broker, self.first_port)
    }

    /// As [`tls_file`](crate::tls_file), for this instance's own certificate authority.
    pub fn tls_file(&self, name: &str) -> PathBuf {
        self.dir.path().join("tls").join(name)
    }

    /// The warnings and errors that the broker has logged since it last started.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.home().join("log")).unwrap()).into_owned()
    }

    /// Sends it SIGKILL before the first wait, and waits until it is gone.
    pub async fn kill(&self) {
        if let Ok(leader) = fs::read_to_string(self.home().join("pid")) {
            // This fails only if it has died already.
            let _ = killpg(Pid::from_raw(leader.trim().parse().unwrap()), Signal::SIGKILL);
        }
        run(self.command("kill")).await;
    }

    /// Shuts it down in good order.
    pub async fn stop(&self) {
        run(self.command("stop")).await;
    }

    /// Starts it on the same ports and data, and waits until it serves. A running broker is stopped first.
    pub async fn restart(&self) {
        run(self.command("start")).await;
    }

    /// Kills it and deletes its data, so that [`restart`](Self::restart) brings up an empty broker.
    pub async fn wipe(&self) {
        self.kill().await;
        fs::remove_dir_all(self.home().join("data")).unwrap();
    }

    /// Runs `rabbitmqctl` on it, and returns the output: `rabbitmqctl(&["set_vm_memory_high_watermark", "0"])`.
    pub async fn rabbitmqctl(&self, arguments: &[&str]) -> String {
        let mut command = Command::new(SCRIPT);
        command.arg("rabbitmqctl").arg(self.dir.path()).args(arguments);
        run(command).await
    }

    fn home(&self) -> PathBuf {
        self.dir.path().join(self.broker.name())
    }

    fn command(&self, action: &str) -> Command {
        let mut command = Command::new(SCRIPT);
        command.arg(action).arg(self.dir.path()).arg(self.broker.name());
        command.env("BROKERS_PORT", self.first_port.to_string());
        command.env("BROKERS_OWNER", std::process::id().to_string());
        command.env("BROKERS_ADVERTISED_PORT", self.proxy.as_ref().map_or(String::new(), |p| p.port().to_string()));
        command
    }
}

impl Drop for PrivateBroker {
    fn drop(&mut self) {
        // A failure must not panic during a panic, and the broker dies with this process anyway.
        let _ = self.command("kill").output();
    }
}

/// Where the scripts in `dev/brokers` put the plain listener. The proxy needs that before the broker starts.
fn plain_address(broker: Broker, first_port: u16) -> String {
    match broker {
        Broker::Rabbit => format!("amqp://127.0.0.1:{}", first_port + 1),
        Broker::Kafka => format!("127.0.0.1:{}", first_port + 7),
        Broker::Pulsar => format!("pulsar://127.0.0.1:{}", first_port + 13),
        Broker::Postgres => format!("postgres://postgres@127.0.0.1:{}/postgres", first_port + 20),
        Broker::Nats => format!("nats://127.0.0.1:{}", first_port + 23),
        Broker::Sqs => format!("http://127.0.0.1:{}", first_port + 28),
    }
}

/// A broker that advertises nothing is relayed to its plain listener. For the others, the scripts leave a port unused.
fn relay_target(broker: Broker, first_port: u16) -> u16 {
    first_port
        + match broker {
            Broker::Rabbit => 1,
            Broker::Kafka | Broker::Pulsar => 19,
            Broker::Postgres => 20,
            Broker::Nats => 23,
            Broker::Sqs => 28,
        }
}

/// The listeners of the scripts in `dev/brokers`, and one more for a relay.
fn relayed_listeners(broker: Broker, first_port: u16, relay_port: u16) -> String {
    let (plain, target) = (plain_address(broker, first_port), relay_target(broker, first_port));
    match broker {
        Broker::Rabbit | Broker::Postgres | Broker::Nats | Broker::Sqs => String::new(),
        Broker::Kafka => format!(
            "listeners=PLAINTEXT://{plain},CONTROLLER://127.0.0.1:{controller},RELAYED://127.0.0.1:{target}\n\
             advertised.listeners=PLAINTEXT://{plain},RELAYED://127.0.0.1:{relay_port}\n\
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,RELAYED:PLAINTEXT\n",
            controller = first_port + 8,
        ),
        Broker::Pulsar => format!(
            "bindAddresses=plain:{plain},relayed:pulsar://127.0.0.1:{target}\n\
             advertisedListeners=internal:pulsar://127.0.0.1:{internal},internal:pulsar+ssl://localhost:{secure},\
             plain:{plain},relayed:pulsar://127.0.0.1:{relay_port}\n",
            secure = first_port + 15,
            internal = first_port + 17,
        ),
    }
}

fn parse_exports(lines: &str) -> HashMap<String, String> {
    let pairs = lines.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
