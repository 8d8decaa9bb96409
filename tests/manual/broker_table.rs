use multibinder::{App, Config, Report};
use testkit::Broker;

const BINDERS: &str = "binders: { rabbit: { url: 'amqp://localhost' }, kafka: { brokers: 'localhost:9092' }, pulsar: { url: 'pulsar://localhost' } }";

fn check(binder: &str, setting: &str) -> Report {
    let base = match setting {
        _ if setting.starts_with("producer.") => "{ destination: jobs }",
        _ if setting.contains("instance-index") => "{ destination: jobs, group: solvers, consumer.instance-count: 2 }",
        _ => "{ destination: jobs, group: solvers, consumer.concurrency: 2 }",
    };
    let config = Config::builder()
        .yaml(format!("{BINDERS}\ndefault-binder: {binder}\nbindings.it: {base}"))
        .yaml(format!("bindings.it.{setting}"));
    App::new(config.build().unwrap()).check().unwrap_or_else(|error| panic!("{setting} on {binder}: {error}"))
}

#[test]
fn each_cell_says_what_the_binder_does() {
    let page = include_str!("../../docs/brokers.md");
    let rows: Vec<Vec<&str>> = page
        .lines()
        .filter(|line| line.starts_with("| `"))
        .map(|line| line.trim_matches('|').split('|').map(str::trim).collect())
        .collect();
    assert!(rows.len() >= 10);
    let mut wrong = Vec::new();
    for row in rows {
        let setting = row[0].trim_matches('`');
        let key = setting.split(':').next().unwrap().rsplit('.').next().unwrap();
        for (binder, cell) in Broker::SHARED_WITH_SPRING.map(Broker::name).into_iter().chain(["memory"]).zip(&row[1..])
        {
            let report = check(binder, setting);
            let is_true = if cell.starts_with("no effect") {
                report.warnings.iter().filter(|warning| warning.contains(key)).count() == 1
            } else {
                report.warnings.is_empty()
                    && cell.split('`').skip(1).step_by(2).all(|native| report.to_string().contains(native))
            };
            if !is_true {
                wrong.push(format!("{setting} on {binder} is not \"{cell}\":\n{report}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
