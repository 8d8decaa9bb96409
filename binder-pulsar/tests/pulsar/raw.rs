//! A bare client on the `pulsar` crate's codec, which shares no code with the binder.

use futures_util::{SinkExt, StreamExt};
use pulsar::Payload;
use pulsar::message::{Codec, Message};
use pulsar::proto::*;
use testkit::{env, within};
use tokio::net::TcpStream;
use tokio_util::codec::Framed;

use crate::support::Topic;

macro_rules! command {
    ($kind:ident, $field:ident: $value:expr) => {
        BaseCommand { r#type: base_command::Type::$kind.into(), $field: Some($value), ..Default::default() }
    };
}
pub(crate) use command;

pub(crate) struct Raw(pub(crate) Framed<TcpStream, Codec>);

impl Raw {
    pub(crate) fn over(socket: TcpStream) -> Self {
        Self(Framed::new(socket, Codec))
    }

    /// To the shared broker, before the handshake.
    pub(crate) async fn dial() -> Self {
        Self::over(TcpStream::connect(env("PULSAR_URL").trim_start_matches("pulsar://")).await.unwrap())
    }

    async fn connect() -> Self {
        let mut raw = Self::dial().await;
        let connect = CommandConnect { protocol_version: Some(15), ..Default::default() };
        raw.ask(command!(Connect, connect: connect)).await;
        raw
    }

    /// A Shared consumer in the group, with this many permits.
    pub(crate) async fn consumer(topic: &Topic, permits: u32) -> Self {
        let mut raw = Self::connect().await;
        let subscribe = CommandSubscribe {
            topic: topic.full_name(),
            subscription: "workers".to_owned(),
            sub_type: command_subscribe::SubType::Shared.into(),
            ..Default::default()
        };
        raw.ask(command!(Subscribe, subscribe: subscribe)).await;
        raw.write(command!(Flow, flow: CommandFlow { consumer_id: 0, message_permits: permits })).await;
        raw
    }

    /// Stores entries exactly as given.
    pub(crate) async fn produce(topic: &Topic, entries: impl IntoIterator<Item = (MessageMetadata, Vec<u8>)>) {
        let mut raw = Self::connect().await;
        raw.ask(command!(Producer, producer: CommandProducer { topic: topic.full_name(), ..Default::default() })).await;
        for (sequence_id, (metadata, data)) in (0..).zip(entries) {
            let send = CommandSend { sequence_id, num_messages: metadata.num_messages_in_batch, ..Default::default() };
            let payload = Some(Payload { metadata: MessageMetadata { sequence_id, ..metadata }, data });
            raw.0.send(Message { command: command!(Send, send: send), payload }).await.unwrap();
            assert!(raw.read().await.command.send_receipt.is_some());
        }
    }

    pub(crate) async fn write(&mut self, command: BaseCommand) {
        self.0.send(Message { command, payload: None }).await.unwrap();
    }

    /// The next frame that is not a ping.
    pub(crate) async fn read(&mut self) -> Message {
        loop {
            let frame = within("a frame", self.0.next()).await.unwrap().unwrap();
            if frame.command.r#type() != base_command::Type::Ping {
                return frame;
            }
            self.write(command!(Pong, pong: CommandPong {})).await;
        }
    }

    async fn ask(&mut self, command: BaseCommand) {
        self.write(command).await;
        assert_eq!(self.read().await.command.error, None);
    }
}
