//! TLS and each way to log in, on servers that demand them.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use binder_core::{ErrorKind, Message};
use nkeys::KeyPair;
use serde_json::{Value, json};
use testkit::{Broker, PrivateBroker, within};

use crate::support::{Seen, both_ways, try_app};

async fn server(lines: &[&str]) -> PrivateBroker {
    lines.iter().fold(PrivateBroker::builder(Broker::Nats), |builder, line| builder.config(line)).start().await
}

async fn assert_works(binder: &str) {
    let seen = Seen::default();
    let service = seen.of(try_app(binder, &both_ways("jobs")).unwrap()).start().await.unwrap();
    service.sender("out").unwrap().send("hello").await.unwrap();
    assert_eq!(seen.at_least(1).await[0].payload(), "hello");
    service.shutdown().await.unwrap();
}

async fn assert_refused(binder: &str, kind: ErrorKind) -> String {
    let app = Seen::default().of(try_app(binder, &both_ways("jobs")).unwrap());
    let error = within("the refusal", app.start()).await.map(drop).unwrap_err();
    assert_eq!((error.kind(), error.is_retryable()), (kind, false), "{binder}: {error}");
    assert!(!error.to_string().contains("hunter"), "{error}");
    error.to_string()
}

#[tokio::test]
async fn tls_checks_both_sides_and_a_token_logs_in() {
    let tls = "tls = { cert_file: $TLS_CERT, key_file: $TLS_KEY, ca_file: $TLS_CA, verify: true, timeout: 60 }";
    let server = server(&[tls, "authorization = { token: hunter2, timeout: 60 }"]).await;
    let file = |name| server.tls_file(name).display().to_string();
    let binder = |host: &str, ca, token: &str| {
        let url = server.address().replace("nats://127.0.0.1", &format!("tls://{host}"));
        let (ca, cert, key) = (file(ca), file("client.pem"), file("client.key"));
        format!("url: '{url}', token: {token}, tls: {{ ca: '{ca}', cert: '{cert}', key: '{key}' }}")
    };
    assert_works(&binder("localhost", "ca.pem", "hunter2")).await;
    assert_refused(&binder("localhost", "ca.pem", "hunter3"), ErrorKind::Authentication).await;
    assert_refused(&binder("localhost", "other-ca.pem", "hunter2"), ErrorKind::Authentication).await;
    assert_refused(&binder("127.0.0.1", "ca.pem", "hunter2"), ErrorKind::Authentication).await;
    assert!(assert_refused(&binder("localhost", "missing.pem", "hunter2"), ErrorKind::Config).await.contains("tls.ca"));

    // The server's alert can be lost when it closes the connection, so only the failure is certain.
    let url = server.address().replace("127.0.0.1", "localhost");
    let anonymous = format!("url: '{url}', token: hunter2, tls.ca: '{}'", file("ca.pem"));
    assert!(within("the refusal", try_app(&anonymous, &both_ways("jobs")).unwrap().provision()).await.is_err());
}

#[tokio::test]
async fn tls_never_falls_back_to_plain_text() {
    let binder = format!("url: '{}', tls.ca: '{}'", Broker::Nats.address(), testkit::tls_file("ca.pem").display());
    let app = try_app(&binder, &both_ways(&testkit::fresh("jobs"))).unwrap();
    assert!(within("the refusal", app.provision()).await.is_err());
}

#[tokio::test]
async fn a_password_logs_in_and_the_documented_permissions_are_enough() {
    let user = |name: &str, publish: &[&str]| {
        let permissions = json!({ "publish": publish, "subscribe": ["_INBOX.>", "multibinder.>"] });
        json!({ "user": name, "password": "hunter2", "permissions": permissions })
    };
    let users = json!([
        user("app", &["jobs", "$JS.API.>", "$JS.ACK.>", "_INBOX.>", "multibinder.>"]),
        user("reader", &["$JS.API.>", "$JS.ACK.>", "_INBOX.>", "multibinder.>"]),
        user("nobody", &["_INBOX.>"]),
    ]);
    let server = server(&[&format!("authorization = {{ timeout: 60, users: {users} }}")]).await;
    let binder = |name, password| format!("url: '{}', username: {name}, password: {password}", server.address());

    assert_works(&binder("app", "hunter2")).await;
    assert_refused(&binder("app", "hunter3"), ErrorKind::Authentication).await;
    assert_refused(&format!("url: '{}'", server.address()), ErrorKind::Authentication).await;
    assert!(assert_refused(&binder("nobody", "hunter2"), ErrorKind::Authentication).await.contains("$JS.API."));

    let app = try_app(&binder("reader", "hunter2"), &both_ways("jobs")).unwrap();
    let sender = app.sender("out").unwrap();
    let _service = app.start().await.unwrap();
    let error = sender.send(Message::new("hello")).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Authentication && error.to_string().contains(r#""jobs""#), "{error}");
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, nats: Value) -> String {
    let claims = json!({ "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats });
    let encode = |part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
    let signed = format!("{}.{}", encode(json!({ "typ": "JWT", "alg": "ed25519-nkey" })), encode(claims));
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[tokio::test]
async fn a_credentials_file_logs_in() {
    let (operator, system, account) = (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_account());
    let limits =
        json!({ "subs": -1, "data": -1, "payload": -1, "conn": -1, "disk_storage": -1, "streams": -1, "consumer": -1 });
    let accounts = json!({
        system.public_key(): jwt(&operator, &system, json!({ "type": "account", "version": 2 })),
        account.public_key(): jwt(&operator, &account, json!({ "type": "account", "version": 2, "limits": limits })),
    });
    let server = server(&[
        &format!("operator = {:?}", jwt(&operator, &operator, json!({ "type": "operator", "version": 2 }))),
        &format!("system_account = {:?}", system.public_key()),
        "resolver = MEMORY",
        &format!("resolver_preload = {accounts}"),
        "authorization = { timeout: 60 }",
    ])
    .await;

    let (dir, user) = (tempfile::tempdir().unwrap(), KeyPair::new_user());
    let path = dir.path().join("app.creds");
    let write = |seed: &str| {
        let jwt = jwt(&account, &user, json!({ "type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1 }));
        let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n\n");
        std::fs::write(&path, block("NATS USER JWT", jwt.as_str()) + &block("USER NKEY SEED", seed)).unwrap();
    };
    let binder = format!("url: '{}', credentials-file: '{}'", server.address(), path.display());

    assert!(assert_refused(&binder, ErrorKind::Config).await.contains("credentials-file"));
    write("hunter2");
    assert_refused(&binder, ErrorKind::Config).await;
    write(&KeyPair::new_user().seed().unwrap());
    assert_refused(&binder, ErrorKind::Authentication).await;
    write(&user.seed().unwrap());
    assert_works(&binder).await;
}
