use multibinder::{App, Json};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use testkit::{Broker, Proxy, eventually, fresh, within};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

async fn request(address: &str, method_and_path: &str, body: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let head =
        format!("{method_and_path} HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}

#[tokio::test]
async fn a_job_goes_from_http_to_its_result_through_an_outage_and_a_shutdown() {
    let (prefix, proxy) = (fresh("web"), Proxy::start(&Broker::Rabbit.address()));
    let mut command = crate::example("web_service", "rabbit", &prefix);
    let mut server = command.env("RABBIT_URL", proxy.address()).env("LISTEN", "127.0.0.1:0").spawn().unwrap();
    let greeting = BufReader::new(server.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let address = greeting.strip_prefix("listening on http://").unwrap();
    let shows = async |metric: &str| request(address, "GET /metrics", "").await.1.lines().any(|line| line == metric);

    let (answered, mut answers) = tokio::sync::mpsc::unbounded_channel();
    let bindings = format!("bindings: {{ reports: {{ destination: {prefix}-prime-counts, group: reports }} }}");
    let reports = App::from_yaml(&format!("{}\n{bindings}", Broker::Rabbit.config_header())).unwrap();
    let reports =
        reports.consume("reports", move |Json(answer): Json<Value>| std::future::ready(answered.send(answer)));
    let reports = reports.start().await.unwrap();

    assert_eq!(request(address, "POST /jobs", r#"{"below": 100}"#).await.0, 202);
    assert_eq!(within("the answer", answers.recv()).await.unwrap(), json!({"below": 100, "primes": 25}));
    let acknowledged = r#"multibinder_settled_total{binding="jobs-in",outcome="acknowledged"} 1"#;
    eventually("the job is counted", async || shows(acknowledged).await).await;

    proxy.refuse();
    proxy.cut();
    eventually("it is not ready", async || request(address, "GET /health", "").await.0 == 503).await;
    assert_eq!(request(address, "GET /health/live", "").await.0, 200, "an outage is no reason to restart");
    proxy.resume();
    eventually("it is ready again", async || request(address, "GET /health", "").await.0 == 200).await;
    assert!(shows(r#"multibinder_reconnects_total{binding="jobs-in"} 1"#).await);

    assert_eq!(request(address, "POST /jobs", r#"{"below": 200000}"#).await.0, 202);
    eventually("the job has begun", async || {
        let metrics = request(address, "GET /metrics", "").await.1;
        metrics
            .lines()
            .filter_map(|line| line.strip_prefix(r#"multibinder_received_total{binding="jobs-in"} "#))
            .any(|n| n != "1")
    })
    .await;
    kill(Pid::from_raw(server.id().unwrap() as i32), Signal::SIGTERM).unwrap();
    assert!(within("the drain", server.wait()).await.unwrap().success());
    let last = within("the running job's answer", async {
        loop {
            let answer = answers.recv().await.unwrap();
            if answer["below"] != 100 {
                break answer;
            }
        }
    });
    assert_eq!(last.await, json!({"below": 200_000, "primes": 17_984}));
    reports.shutdown().await.unwrap();
}
