//! Questions to a RabbitMQ node, in Erlang. The management API trails the truth, and hangs while a node is frozen.

use std::io::Write;
use std::process::Command;

use crate::scripts::run;

pub(super) struct Rabbit<F> {
    /// Makes the script's `eval` command, less the node.
    pub(super) eval: F,
    pub(super) node: usize,
}

impl<F: Fn() -> Command> Rabbit<F> {
    /// Only a leader that is alive answers.
    pub(super) async fn leader(&self, queue: &str) -> Option<usize> {
        let question = format!("{{ok, _, {{_, Leader}}}} = ra:members({{'%2F_{queue}', node()}}, 500), Leader.");
        self.evaluate(&question).await?.strip_prefix("node")?.strip_suffix("@localhost")?.parse().ok()
    }

    pub(super) async fn replicas(&self, queue: &str) -> Option<usize> {
        let question = format!(
            r#"{{ok, Queue}} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"{queue}">>)),
            length(maps:get(nodes, amqqueue:get_type_state(Queue), [one]))."#
        );
        self.evaluate(&question).await?.parse().ok()
    }

    pub(super) async fn prefetches(&self, queue: &str) -> Option<Vec<usize>> {
        let question = format!(
            r#"{{ok, Queue}} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"{queue}">>)),
            list_to_tuple([element(4, Consumer) || Consumer <- rabbit_amqqueue:consumers(Queue)])."#
        );
        let answer = self.evaluate(&question).await?;
        answer.split(['{', ',', ' ', '}']).filter(|word| !word.is_empty()).map(|word| word.parse().ok()).collect()
    }

    pub(super) async fn take_leadership(&self, queue: &str) -> Option<()> {
        let order = format!(
            "Here = {{'%2F_{queue}', node()}}, {{ok, _, Leader}} = ra:members(Here), ra:transfer_leadership(Leader, Here)."
        );
        self.evaluate(&order).await.map(drop)
    }

    pub(super) async fn is_healthy(&self) -> bool {
        let question = "length(rabbit_nodes:list_running()) == 3 andalso \
                        rabbit_quorum_queue:list_with_minimum_quorum() == [].";
        self.evaluate(question).await.is_some_and(|answer| answer == "true")
    }

    /// The value of the last expression, unless one failed.
    async fn evaluate(&self, expressions: &str) -> Option<String> {
        let (input, mut writer) = std::io::pipe().unwrap();
        writeln!(writer, "{expressions}").unwrap();
        drop(writer);
        let mut command = (self.eval)();
        command.arg(self.node.to_string()).stdin(input);
        Some(run(command).await.trim().strip_prefix("{ok, ")?.strip_suffix('}')?.to_owned())
    }
}
