//! The conformance cases in which partitions matter, on partitioned topics.
//!
//! Those of priorities and `prefetch` are left out, because they are inexact there.

use binder_conformance::Suite;
use binder_pulsar::Pulsar;
use testkit::Broker;

macro_rules! cases {
    ($($module:ident::$case:ident,)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $case() {
            let suite = Suite::new(Pulsar::new(), Broker::Pulsar.binder_yaml()).defaults("{ partition-count: 4 }");
            suite.run_case(concat!(stringify!($module), "::", stringify!($case))).await.unwrap();
        }
    )*};
}

cases! {
    batches::a_bad_message_fails_alone,
    capacity::workers_grow_and_shrink,
    control::a_paused_binding_takes_nothing_until_it_resumes,
    control::a_stopped_binding_leaves_its_share_to_the_group,
    dead_letters::keep_the_message_and_say_why,
    dead_letters::replay_spares_the_groups_that_succeeded,
    drain::jobs_past_the_timeout_return_and_are_not_dead_lettered,
    drain::running_jobs_finish_and_the_rest_return,
    groups::a_group_that_starts_from_the_latest_keeps_its_place,
    groups::a_private_subscription_gets_a_copy_while_it_lasts,
    groups::members_share_the_messages,
    groups::members_that_come_and_go_lose_nothing,
    messages::ids_are_distinct,
    order::a_busy_key_holds_up_no_other,
    order::a_key_stays_in_order_across_servers,
    order::a_key_stays_in_order_through_retries,
    processors::a_crash_loses_no_output,
    sending::parallel_senders_lose_nothing,
    sending::required_groups_get_what_was_sent_before_they_started,
    settlement::a_crash_loses_no_running_job,
    settlement::acknowledged_messages_never_come_back,
    settlement::nothing_is_acknowledged_past_unfinished_work,
}
