//! No setting is silently ignored, and what needs no warning gets none.

use binder_core::{App, ErrorKind};

use crate::failure::Outcome;
use crate::harness::Case;

pub(super) async fn unknown_keys_are_refused(case: &Case<'_>) -> Outcome {
    const UNKNOWN: &str = "no-such-key";
    let kind = case.kind();
    let (input, output) = (case.input(), case.output());
    let places = [
        format!("binders.{kind}"),
        format!("bindings.{}.consumer.{kind}", input.name),
        format!("bindings.{}.producer.{kind}", output.name),
    ];
    for place in places {
        let config = case.config([&input, &output]).set(format!("{place}.{UNKNOWN}"), 1).build();
        let refusal = config.and_then(|config| App::new(config, case.registry()).check()).err();
        let names_it = refusal.as_ref().is_some_and(|it| it.kind() == ErrorKind::Config && it.to_string().contains(UNKNOWN));
        ensure!(names_it, "an unknown key under {place} must give a configuration error that names it: {refusal:?}");
    }
    Ok(())
}

pub(super) async fn plain_bindings_give_no_warning(case: &Case<'_>) -> Outcome {
    let private = case.private_input().named("private-in");
    let report = case.app([&case.input(), &private, &case.output()])?.check()?;
    ensure!(report.warnings.is_empty(), "bindings that set nothing are warned about: {:?}", report.warnings);
    Ok(())
}
