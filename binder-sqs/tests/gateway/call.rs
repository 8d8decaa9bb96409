//! A request to SQS, SNS or STS in one shape, and the answers that the gateway makes up.

use serde_json::{Value, json};
use url::form_urlencoded;

use super::http::Frame;

const SNS_ENTRIES: &str = "PublishBatchRequestEntries.member.";

#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) action: String,
    /// As SQS has them. SNS's batch entries and attributes are put in that form.
    pub(crate) fields: Value,
    is_sqs: bool,
}

impl Call {
    pub(super) fn of(request: &Frame) -> Self {
        if let Some(action) = request.header("x-amz-target").and_then(|target| target.strip_prefix("AmazonSQS.")) {
            return Self {
                action: action.to_owned(),
                fields: serde_json::from_str(&request.body).unwrap(),
                is_sqs: true,
            };
        }
        let mut form = json!({});
        for (path, value) in form_urlencoded::parse(request.body.as_bytes()) {
            *path.split('.').fold(&mut form, |node, name| &mut node[name]) = value.into();
        }
        let list = |numbered: &Value| (1..).map_while(|at| numbered.get(at.to_string()).cloned()).collect::<Vec<_>>();
        let table = |node: &Value, key: &str, value: &str| -> Value {
            list(&node["entry"]).iter().map(|it| (text(&it[key]).to_owned(), it[value].clone())).collect()
        };
        let mut entries = list(&form["PublishBatchRequestEntries"]["member"]);
        for entry in &mut entries {
            entry["MessageBody"] = entry["Message"].take();
            entry["MessageAttributes"] = table(&entry["MessageAttributes"], "Name", "Value");
        }
        (form["Entries"], form["PublishBatchRequestEntries"]) = (entries.into(), Value::Null);
        form["Attributes"] = table(&form["Attributes"], "key", "value");
        Self { action: text(&form["Action"]).to_owned(), fields: form, is_sqs: false }
    }

    /// The name of its topic or queue.
    pub(crate) fn subject(&self) -> &str {
        let address = ["QueueUrl", "QueueName", "TopicArn", "Name"].iter().find_map(|key| self.fields[key].as_str());
        address.unwrap_or_default().rsplit(['/', ':']).next().unwrap()
    }

    pub(crate) fn entries(&self) -> &[Value] {
        self.fields["Entries"].as_array().map_or(&[], Vec::as_slice)
    }

    pub(crate) fn is_send(&self) -> bool {
        matches!(&*self.action, "PublishBatch" | "SendMessageBatch")
    }

    /// The request's body with only the entries at these places.
    pub(super) fn body_with(&self, request: &Frame, kept: &[usize]) -> String {
        if self.is_sqs {
            let mut fields = self.fields.clone();
            fields["Entries"] = kept.iter().map(|&place| self.entries()[place].clone()).collect();
            return fields.to_string();
        }
        let renumbered = |pair: &str| {
            let Some((number, rest)) = pair.strip_prefix(SNS_ENTRIES).and_then(|it| it.split_once('.')) else {
                return Some(pair.to_owned());
            };
            let place = kept.iter().position(|place| (place + 1).to_string() == number)?;
            Some(format!("{SNS_ENTRIES}{}.{rest}", place + 1))
        };
        request.body.split('&').filter_map(renumbered).collect::<Vec<_>>().join("&")
    }

    pub(super) fn refusal(&self, status: u16, code: &str, message: &str) -> Frame {
        Frame::response(
            status,
            match self.is_sqs {
                true => json!({ "__type": format!("com.amazonaws.sqs#{code}"), "message": message }).to_string(),
                false => format!(
                    "<ErrorResponse><Error><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>"
                ),
            },
        )
    }

    /// A batch's answer, in which the entries at these places have failed by the service's fault.
    pub(super) fn outcome(&self, failed: &[usize]) -> Frame {
        let ids = |has_failed| {
            let entries = self.entries().iter().enumerate();
            entries.filter(move |(place, _)| failed.contains(place) == has_failed).map(|(_, entry)| text(&entry["Id"]))
        };
        if self.is_sqs {
            let good: Value = ids(false).map(|id| json!({ "Id": id })).collect();
            let bad: Value =
                ids(true).map(|id| json!({ "Id": id, "Code": "InternalError", "SenderFault": false })).collect();
            return Frame::response(200, json!({ "Successful": good, "Failed": bad }).to_string());
        }
        let members =
            |has_failed, rest| ids(has_failed).map(|id| format!("<member><Id>{id}</Id>{rest}</member>")).collect();
        let good: String = members(false, "");
        let bad: String = members(true, "<Code>InternalError</Code><SenderFault>false</SenderFault>");
        let result =
            format!("<PublishBatchResult><Successful>{good}</Successful><Failed>{bad}</Failed></PublishBatchResult>");
        Frame::response(200, format!("<PublishBatchResponse>{result}</PublishBatchResponse>"))
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
