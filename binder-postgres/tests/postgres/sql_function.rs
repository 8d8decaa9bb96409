//! `send`, as other languages call it.

use binder_core::Message;
use serde_json::json;
use sqlx::{Connection, Executor};

use crate::support::{Seen, Site, superuser};

#[tokio::test]
async fn it_takes_bytes_text_and_json() {
    let (site, seen) = (Site::new(), Seen::default());
    let _worker = site.worker(json!({}), &seen).await;
    let mut connection = superuser().await;
    let call = site.sql("SELECT {schema}.send(destination => 'jobs', payload => $1)");
    let id: String = sqlx::query_scalar(call).bind(&b"\0\xff"[..]).fetch_one(&mut connection).await.unwrap();
    assert_eq!(id.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
    site.execute(
        r#"SELECT {schema}.send('jobs', 'é \x41 \n', key => 'clé', id => 'text', content_type => 'text/csv',
               headers => '{"s": "x", "i": 7, "f": 1.5, "b": true, "l": [null]}');
           SELECT {schema}.send('jobs', jsonb_build_object('n', 1), headers => '{"multibinder-id": "jsonb"}');
           SELECT {schema}.send('jobs', '{"n":2}'::json, id => 'json');
           SELECT {schema}.send('jobs', NULL, key => 'gone', id => 'tombstone')"#,
    )
    .await;

    seen.until(5).await;
    let text = Message::new(r"é \x41 \n").with_key("clé").with_id("text").with_content_type("text/csv");
    let text = text.with_header("s", "x").with_header("i", 7).with_header("f", 1.5).with_header("b", true);
    let expected = [
        Message::new(&b"\0\xff"[..]).with_id(id),
        text.with_header("l", json!([null])),
        Message::new(r#"{"n": 1}"#).with_id("jsonb").with_content_type("application/json"),
        Message::new(r#"{"n":2}"#).with_id("json").with_content_type("application/json"),
        Message::tombstone().with_key("gone").with_id("tombstone"),
    ];
    assert_eq!(seen.messages(), expected);
}

#[tokio::test]
async fn a_message_exists_only_if_its_transaction_commits() {
    let (site, seen) = (Site::new(), Seen::default());
    let _worker = site.worker(json!({}), &seen).await;
    let mut connection = superuser().await;
    for (payload, commits) in [("rolled back", false), ("committed", true)] {
        let mut transaction = connection.begin().await.unwrap();
        let call = sqlx::query(site.sql("SELECT {schema}.send('jobs', $1)")).bind(payload);
        call.execute(&mut *transaction).await.unwrap();
        if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
    }
    assert_eq!(seen.until(1).await, ["committed"]);
}

#[tokio::test]
async fn it_says_what_is_wrong() {
    let site = Site::new();
    site.provision().await.unwrap();
    let mut connection = superuser().await;
    for (arguments, expected) in [
        ("'jbos', 'x'", "no group would hold a message to the destination 'jbos'"),
        ("'jobs', 'x', headers => '[]'", "headers must be a JSON object"),
        ("'jobs', 'x', id => ''", "an id must be 1 to 255 bytes"),
        (r"'jobs', 'x', id => E'a\nb'", "without control characters"),
        ("'jobs', NULL", "a tombstone, which needs a key"),
    ] {
        let error = connection.execute(site.sql(&format!("SELECT {{schema}}.send({arguments})"))).await.unwrap_err();
        assert!(error.to_string().contains(expected), "{arguments}: {error}");
    }
    assert_eq!(site.count("messages").await, 0);
}
