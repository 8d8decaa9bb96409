//! TLS, authentication and failover, each with its refusals.

use std::process::Command;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use binder_core::{Error, ErrorKind};
use serde_json::{Value, json};
use testkit::{Broker, PrivateBroker, Proxy, env, tls_file, within};

use crate::support::{Topic, numbered, texts};

/// The partitions make it use the admin API too.
async fn round_trip(binder: Value) {
    let topic = Topic::partitioned(2).through(binder);
    let mut consumer = topic.bind(json!({}), 1).await;
    topic.send(json!({}), numbered(0..1)).await;
    assert_eq!(texts(&consumer.take(1).await), ["0"]);
}

async fn failure(binder: Value) -> Error {
    within("the refusal", Topic::partitioned(2).through(binder).try_bind(json!({}), 1)).await.err().unwrap()
}

async fn assert_refused(binder: Value, kind: ErrorKind, words: &str) -> Error {
    let error = failure(binder).await;
    assert!(error.kind() == kind && !error.is_retryable() && error.to_string().contains(words), "{words}: {error}");
    error
}

fn secure() -> Value {
    json!({
        "url": env("PULSAR_TLS_URL"),
        "admin-url": env("PULSAR_TLS_ADMIN"),
        "token": env("PULSAR_TOKEN"),
        "tls": { "ca": tls_file("ca.pem") },
    })
}

fn with(mut binder: Value, key: &str, value: impl Into<Value>) -> Value {
    match value.into() {
        Value::Null => drop(binder.as_object_mut().unwrap().remove(key)),
        value => binder[key] = value,
    }
    binder
}

#[tokio::test]
async fn tls_with_a_private_authority_and_a_token() {
    round_trip(secure()).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("\u{feff}{}\r\n", env("PULSAR_TOKEN"))).unwrap();
    round_trip(with(with(secure(), "token", ()), "token-file", json!(file.path()))).await;
}

#[tokio::test]
async fn a_wrong_authority_or_host_name_is_refused() {
    use ErrorKind::Authentication;
    assert_refused(with(secure(), "tls", json!({ "ca": tls_file("other-ca.pem") })), Authentication, "Issuer").await;
    assert_refused(with(secure(), "tls", ()), Authentication, "Issuer").await;
    for (key, variable) in [("url", "PULSAR_TLS_URL"), ("admin-url", "PULSAR_TLS_ADMIN")] {
        let by_number = env(variable).replace("localhost", "127.0.0.1");
        assert_refused(with(secure(), key, by_number), Authentication, "not valid for name").await;
    }
}

#[tokio::test]
async fn a_wrong_token_is_refused_and_not_shown() {
    let token = env("PULSAR_TOKEN");
    let forged = format!("{}.{}", token.rsplit_once('.').unwrap().0, "A".repeat(43));
    for token in [forged, "not-a-token".to_owned()] {
        let error = assert_refused(with(secure(), "token", &*token), ErrorKind::Authentication, "refused").await;
        assert!(!error.to_string().contains(&token), "{error}");
    }
}

#[tokio::test]
async fn an_unusable_file_is_named() {
    let missing = tls_file("missing.pem");
    assert_refused(with(secure(), "tls", json!({ "ca": missing })), ErrorKind::Config, "tls.ca").await;
    assert_refused(with(secure(), "tls", json!({ "ca": tls_file("client.key") })), ErrorKind::Config, "no certificate")
        .await;
    assert_refused(with(with(secure(), "token", ()), "token-file", json!(missing)), ErrorKind::Config, "token-file")
        .await;
}

#[tokio::test]
async fn addresses_that_are_down_or_silent_are_passed_over() {
    let [down, silent] = [(); 2].map(|()| Proxy::start(&env("PULSAR_URL")));
    down.refuse();
    silent.stall();
    let urls = format!("{},127.0.0.1:{},{}", down.address(), silent.port(), env("PULSAR_URL"));
    round_trip(json!({ "url": urls, "admin-url": env("PULSAR_ADMIN"), "connect-timeout": "5s" })).await;

    let error = failure(json!({ "url": down.address() })).await;
    assert!(error.kind() == ErrorKind::Connection && error.is_retryable(), "{error}");
    let wrong = json!({ "url": [env("PULSAR_URL"), down.address()], "token": "not-a-token" });
    assert_refused(wrong, ErrorKind::Authentication, "refused").await;
}

#[tokio::test]
async fn a_running_service_fails_over_to_the_next_address() {
    let first = Proxy::start(&env("PULSAR_URL"));
    let topic = Topic::new().through(json!({ "url": [first.address(), env("PULSAR_URL")] }));
    let output = topic.output(json!({ "required-groups": ["workers"], "send-timeout": "2m" })).await;
    assert!(first.connections() > 0);
    first.refuse();
    output.send(numbered(0..1)).await;
    topic.until_backlog(1).await;
}

const SECRET: &str = "a secret of no fewer than thirty-two bytes";

fn token_valid_for(seconds: u64) -> String {
    let expiry = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + seconds;
    let parts = [json!({ "alg": "HS256" }), json!({ "sub": "tester", "exp": expiry })];
    let claims = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &claims).unwrap();
    let signed =
        Command::new("openssl").args(["dgst", "-sha256", "-binary", "-hmac", SECRET]).arg(file.path()).output();
    format!("{claims}.{}", BASE64_URL_SAFE_NO_PAD.encode(signed.unwrap().stdout))
}

/// These share one broker, because it is costly to start.
#[tokio::test]
async fn passwords_client_certificates_and_expiring_tokens() {
    let hash = Command::new("openssl").args(["passwd", "-apr1", "sesame"]).output().unwrap().stdout;
    let users = BASE64_STANDARD.encode([b"tester:", hash.trim_ascii()].concat());
    let providers = ["Token", "Basic", "Tls"]
        .map(|it| format!("org.apache.pulsar.broker.authentication.AuthenticationProvider{it}"));
    let broker = PrivateBroker::builder(Broker::Pulsar)
        .config(&format!("authenticationProviders={}", providers.join(",")))
        .config(&format!("basicAuthConf=data:;base64,{users}"))
        .config(&format!("tokenSecretKey=data:;base64,{}", BASE64_STANDARD.encode(SECRET)))
        .config("authenticationRefreshCheckSeconds=5")
        .config("keepAliveIntervalSeconds=5")
        .start()
        .await;
    let plain = json!({ "url": broker.address(), "admin-url": broker.env("PULSAR_ADMIN") });

    let basic = with(plain.clone(), "username", "tester");
    round_trip(with(basic.clone(), "password", "sesame")).await;
    assert_refused(with(basic, "password", "wrong"), ErrorKind::Authentication, "refused").await;

    let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"].map(|name| broker.tls_file(name));
    let mutual = json!({ "url": broker.env("PULSAR_TLS_URL"), "admin-url": broker.env("PULSAR_TLS_ADMIN") });
    round_trip(with(mutual.clone(), "tls", json!({ "ca": ca, "cert": cert, "key": key }))).await;
    let stranger = json!({ "ca": ca, "cert": tls_file("client.pem"), "key": tls_file("client.key") });
    assert_refused(with(mutual, "tls", stranger), ErrorKind::Authentication, "").await;

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, token_valid_for(10)).unwrap();
    let topic = Topic::new().through(with(plain, "token-file", json!(file.path())));
    let mut consumer = topic.bind(json!({}), 1).await;
    std::fs::write(&file, token_valid_for(3600)).unwrap();
    // The first token expires, and the broker checks twice more: it has challenged, and pinged, this one connection.
    consumer.idle_during(tokio::time::sleep(Duration::from_secs(22))).await;
    topic.send(json!({}), numbered(0..1)).await;
    consumer.take(1).await;
}
