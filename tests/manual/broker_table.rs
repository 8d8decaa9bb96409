use multibinder::{App, Config, Report};

const BINDERS: &str = "
binders:
  rabbit: { url: 'amqp://localhost' }
  kafka: { brokers: 'localhost:9092' }
  pulsar: { url: 'pulsar://localhost' }
  postgres: { url: 'postgres://localhost/shop' }
  nats: { url: 'nats://localhost' }
  sqs: { region: eu-west-1 }";
/// The columns of each table.
const TABLES: [&[&str]; 2] = [&["rabbit", "kafka", "pulsar", "memory"], &["postgres", "nats", "sqs"]];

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
    let tables: Vec<_> = include_str!("../../docs/brokers.md").split("| setting |").skip(1).collect();
    assert_eq!(tables.len(), TABLES.len());
    let mut wrong = Vec::new();
    for (table, binders) in tables.into_iter().zip(TABLES) {
        let rows = table.lines().filter(|line| line.starts_with("| `"));
        let rows: Vec<Vec<&str>> =
            rows.map(|line| line.trim_matches('|').split('|').map(str::trim).collect()).collect();
        assert!(rows.len() >= 10 && rows.iter().all(|row| row.len() == binders.len() + 1));
        for row in rows {
            let setting = row[0].trim_matches('`');
            let key = setting.split(':').next().unwrap().rsplit('.').next().unwrap();
            for (binder, cell) in binders.iter().zip(&row[1..]) {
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
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
