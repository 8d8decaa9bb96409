//! Keeps the manual true. Its Rust examples are doctests of the facade.

mod broker_table;

use std::path::{Path, PathBuf};

use multibinder::{App, Config};

const TUTORIAL: &str = "docs/tutorial.md";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.chain(["README.md", "CONTRIBUTING.md"].map(|name| root().join(name)));
    let pages = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let fenced = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    fenced.filter(move |(label, _)| label.starts_with(language)).map(|(_, code)| code)
}

/// A plausible value for each variable that has no default.
fn variables(yaml: &str) -> Vec<(&str, &str)> {
    let names = yaml.split("${").skip(1).filter_map(|rest| rest.split_once('}')).map(|(name, _)| name);
    let value = |name: &str| match name {
        "BINDER" => "memory",
        "RABBIT_URL" => "amqp://localhost",
        "POSTGRES_URL" => "postgres://localhost/shop",
        "NATS_URL" => "nats://localhost",
        "PULSAR_URL" => "pulsar://localhost",
        _ if name.ends_with("INDEX") => "0",
        _ => "text",
    };
    names.filter(|name| !name.contains(':')).map(|name| (name, value(name))).collect()
}

#[test]
fn every_yaml_example_passes_check() {
    let mut checked = 0;
    for (path, page) in pages() {
        let mut layers = Config::builder();
        for yaml in blocks(&page, "yaml") {
            // The tutorial lays each file over those before it.
            layers = if path.ends_with(TUTORIAL) { layers } else { Config::builder() }.yaml(yaml);
            let config = layers.clone().environment(variables(yaml)).build();
            let report = config.and_then(|config| App::new(config).check());
            assert!(report.is_ok(), "{}: {report:?} in\n{yaml}", path.display());
            checked += 1;
        }
    }
    assert!(checked >= 10, "only {checked} examples were found");
}

#[test]
fn every_page_with_rust_is_a_doctest() {
    let crates = ["src/lib.rs", "binder-conformance/src/lib.rs"];
    let sources = crates.map(|path| std::fs::read_to_string(root().join(path)).unwrap()).concat();
    for (path, _) in
        pages().iter().filter(|(path, page)| blocks(page, "rust").next().is_some() && !path.ends_with(TUTORIAL))
    {
        let relative = path.strip_prefix(root()).unwrap().display();
        assert!(sources.contains(&format!("../{relative}\"")), "no doctest includes {relative}");
    }
}

#[test]
fn the_tutorial_quotes_its_example() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let read = |path: &str| std::fs::read_to_string(root().join(path)).unwrap();
    let files = [
        "orders/bindings.yaml",
        "orders/main.rs",
        "orders/service.rs",
        "orders/database.yaml",
        "orders/with_database.rs",
        "../tests/examples/orders.rs",
    ];
    let (sources, page) = (words(&files.map(|file| read(&format!("examples/{file}"))).concat()), read(TUTORIAL));
    let excerpts: Vec<_> = blocks(&page, "rust").chain(blocks(&page, "yaml")).collect();
    assert!(excerpts.len() > 5);
    for excerpt in excerpts {
        assert!(sources.contains(&words(excerpt)), "the example does not have:\n{excerpt}");
    }
}

#[test]
fn every_link_leads_somewhere_and_the_readme_links_every_page() {
    let readme = std::fs::read_to_string(root().join("README.md")).unwrap();
    for (path, page) in pages() {
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(name == "README.md" || readme.contains(&format!("{name})")), "the README does not link {name}");
        let prose: String = page.split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split_once(')')).map(|(link, _)| link);
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            assert!(target.exists(), "{name} links to {link}");
            let slug = |heading: &str| {
                heading
                    .trim_start_matches('#')
                    .trim()
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(['`', ',', ':', '\'', '.'], "")
            };
            let has_heading = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(anchor.is_empty() || has_heading(), "{name} links to {link}");
        }
    }
}
