//! Work that any process does for all: moving what is due, ending dead members, and deleting what nobody will read.

use std::sync::Arc;
use std::time::Duration;

use binder_core::Result;
use tokio::time::sleep;

use crate::consumer::Roster;
use crate::database::{Database, column};
use crate::keeper::RENEWAL_INTERVAL;

const PROMOTION_INTERVAL: Duration = Duration::from_millis(100);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// Runs until the connection is lost.
pub(crate) async fn run(database: Database, roster: Arc<Roster>) {
    let (database, roster) = (&database, &*roster);
    tokio::select! {
        _ = database.state.lost() => {}
        () = repeat(roster, "move the messages that are due", PROMOTION_INTERVAL, || promote(database, roster)) => {}
        () = repeat(roster, "free the messages of dead consumers", RENEWAL_INTERVAL, || reap(database, roster)) => {}
        () = repeat(roster, "delete the messages of deleted groups", SWEEP_INTERVAL, || sweep(database)) => {}
        () = async {
            loop {
                roster.was_abandoned.notified().await;
                // `reap` tries again.
                let _ = roster.end_abandoned(database).await;
            }
        } => {}
    }
}

async fn repeat<F: Future<Output = Result<()>>>(roster: &Roster, what: &str, pause: Duration, chore: impl Fn() -> F) {
    roster.until_schema_exists().await;
    let mut has_warned = false;
    loop {
        match chore().await {
            // A lost connection is reported by health.
            Err(error) if !error.is_retryable() && !has_warned => {
                has_warned = true;
                tracing::warn!("cannot {what}: {error}");
            }
            Err(_) => {}
            Ok(()) => has_warned = false,
        }
        sleep(pause).await;
    }
}

async fn promote(database: &Database, roster: &Roster) -> Result<()> {
    let groups = roster.groups();
    let query = || database.schema.query("SELECT {schema}._promote($1)").bind(&groups);
    while !groups.is_empty() && database.value::<i64>(query()).await? > 0 {
        roster.look_now.notify_one();
    }
    Ok(())
}

async fn reap(database: &Database, roster: &Roster) -> Result<()> {
    roster.end_abandoned(database).await?;
    // If the database has stood still, everybody is late, and gets the time to renew.
    if roster.renews_steadily() {
        end_lapsed(database, None).await?;
    }
    Ok(())
}

async fn sweep(database: &Database) -> Result<()> {
    while database.value::<i64>(database.schema.query("SELECT {schema}._sweep()")).await? > 0 {}
    Ok(())
}

/// A member has lapsed when its lease has run out, or sooner if it is late and its connection is gone. Behind a
/// pooler, or after a failover, a missing backend says nothing about its client, so only the lease counts.
const SUSPECTS: &str = "
    SELECT m.id, m.renewed_at + CASE WHEN is_cut_off THEN interval '2.5 seconds' ELSE m.lease END < now(),
        (extract(epoch FROM m.renewed_at) * 1000000)::bigint
    FROM {schema}.members m JOIN {schema}.groups g ON g.id = m.group_id,
        LATERAL (
            SELECT m.pid IS NOT NULL AND m.server_run = pg_postmaster_start_time()
                AND NOT EXISTS (SELECT FROM pg_stat_get_activity(m.pid)) AS is_cut_off
        ) backend
    WHERE CASE WHEN $1::text IS NULL THEN m.renewed_at < now() - interval '2.5 seconds'
               ELSE g.destination = $1 AND g.name = $2 END
        AND (is_cut_off OR m.renewed_at + m.lease < now())";

/// Ends the members that have lapsed: all, or those of a destination's group. Says whether others there are about to.
pub(crate) async fn end_lapsed(database: &Database, group: Option<(&str, &str)>) -> Result<bool> {
    let (destination, name) = group.unzip();
    let mut is_any_in_doubt = false;
    for row in database.fetch(database.schema.query(SUSPECTS).bind(destination).bind(name)).await? {
        if column(&row, 1)? {
            let (member, seen_renewal): (i64, i64) = (column(&row, 0)?, column(&row, 2)?);
            let expel = database.schema.query("SELECT {schema}._leave($1, true, $2)");
            database.fetch(expel.bind(member).bind(seen_renewal)).await?;
        } else {
            is_any_in_doubt = true;
        }
    }
    Ok(is_any_in_doubt)
}
