//! The suite for stores: the three stores pass it, and each of its rules catches a fault.

mod faulty;

use std::{sync::Arc, time::Duration};

use haltable::{
    store::{MemoryStore, PostgresStore, SqliteStore},
    testing::{BrokenRule, StoreReport, StoreSuite},
};

use crate::support::{assert_has, postgres::Postgres, store::FirstReleaseStore};
use faulty::{Fault, suite_with};

/// The timeout for faults that make the suite wait.
const SHORT: Duration = Duration::from_secs(2);

/// Each rule, with a fault that breaks it.
const FAULTS: &[(&str, Fault)] = &[
    ("journal::order", Fault::DropsRepeatedEntry),
    ("journal::ranges", Fault::TakesLimitZeroAsNone),
    ("journal::length", Fault::CapsReads),
    ("journal::unicode", Fault::DropsNul),
    ("journal::json", Fault::RoundsNumbers),
    ("journal::nesting", Fault::LimitsNesting),
    ("journal::size", Fault::RefusesLargeEntries),
    ("journal::status", Fault::SkipsEmptyAppend),
    ("journal::atomic", Fault::AppendsOneByOne),
    ("writers::exclusive", Fault::ClaimsAgainForItself),
    ("writers::epochs", Fault::HasOneEpoch),
    ("writers::stale_release", Fault::ReleasesAtAnyEpoch),
    ("writers::stale_epoch", Fault::AppendsAtAnyEpoch),
    ("writers::position", Fault::AppendsAtAnyPosition),
    ("writers::racing_claims", Fault::PassesOnConflicts),
    ("writers::racing_appends", Fault::AppendsAtAnyPosition),
    ("sessions::fields", Fault::NeverClearsName),
    ("sessions::keys", Fault::TrimsKeys),
    ("sessions::unique_names", Fault::IgnoresTakenName),
    ("sessions::racing_names", Fault::PassesOnConflicts),
    ("sessions::save_keeps", Fault::SaveEndsClaim),
    ("sessions::updated", Fault::KeepsFirstTime),
    ("sessions::agent", Fault::NeverClearsAgent),
    ("lists::order", Fault::ListsById),
    ("lists::filters", Fault::CountsAllUsers),
    ("lists::paging", Fault::PagesByTimeAlone),
    ("deletion::whole", Fault::DeleteOnlyReleases),
    ("deletion::stays_deleted", Fault::AppendCreatesSession),
    ("deletion::stale_epoch", Fault::DeletesAtAnyEpoch),
    ("reopening::data", Fault::WritesNothingToDisk),
    ("reopening::dead_writer", Fault::ClaimsForEver),
    ("summaries::kept", Fault::HasNoTitles),
    ("summaries::failed", Fault::IndexesIgnoreFilter),
    ("summaries::background", Fault::IndexesIgnoreFilter),
    ("wakeups::order", Fault::WakeupsIgnoreCursor),
    ("wakeups::changes", Fault::ListsWakeupsOfClaimedOnly),
    ("wakeups::found", Fault::ListsNoWakes),
    ("quotas::counts", Fault::IgnoresRefunds),
    ("quotas::racing", Fault::CountsInProcess),
    ("notes::kept", Fault::IgnoresCaseOfUsers),
    ("notes::search", Fault::SearchesFirstWord),
    ("activity::sums", Fault::ActivityIgnoresTime),
];

#[track_caller]
fn assert_is_complete(report: &StoreReport) {
    report.assert_passed();
    assert_eq!(report.passed, FAULTS.iter().map(|(rule, _)| *rule).collect::<Vec<_>>(), "{report}");
}

async fn only_broken_rule(suite: StoreSuite) -> BrokenRule {
    let mut report = suite.run().await;
    assert_eq!(report.broken.len(), 1, "{report}");
    report.broken.remove(0)
}

#[tokio::test]
async fn the_memory_store_keeps_each_rule_that_needs_no_reopening() {
    let report = StoreSuite::new(async || MemoryStore::default()).run().await;
    report.assert_passed();
    assert!(report.lacks.is_empty(), "{report}");
    assert!(report.skipped.keys().eq(&["reopening::data", "reopening::dead_writer"]), "{report}");
}

#[tokio::test]
async fn the_sqlite_store_keeps_each_rule() {
    let folder = tempfile::tempdir().unwrap();
    let open = async move |name: String| SqliteStore::open(folder.path().join(name)).unwrap();
    assert_is_complete(&StoreSuite::persistent(open).run().await);
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn the_postgresql_store_keeps_each_rule() {
    let server = Arc::new(Postgres::start());
    let latest = tokio::sync::Mutex::new(String::new());
    let open = async move |name: String| {
        if std::mem::replace(&mut *latest.lock().await, name.clone()) != name {
            server.query(&format!("CREATE DATABASE {name}")).await;
        }
        PostgresStore::connect(&format!("{}?dbname={name}", server.url())).await.unwrap()
    };
    assert_is_complete(&StoreSuite::persistent(open).run().await);
}

#[tokio::test]
async fn a_store_of_the_first_release_passes_and_is_told_what_it_lacks() {
    let report = StoreSuite::new(async || FirstReleaseStore::default()).run().await;
    report.assert_passed();
    let lacks = [
        ("activity::sums", "implement `activity`"),
        ("notes::kept", "Implement `write_note`"),
        ("notes::search", "`search_notes`"),
        ("quotas::racing", "Implement `add_to_allowance`"),
        ("sessions::agent", "`SessionInfo::agent`"),
        ("summaries::kept", "`Summary::update`"),
        ("wakeups::found", "`Entry::wakes`"),
    ];
    assert!(report.lacks.keys().eq(lacks.iter().map(|(rule, _)| rule)), "{report}");
    for (rule, remedy) in lacks {
        assert_has(report.lacks[rule], remedy);
    }
}

#[tokio::test]
async fn each_rule_catches_its_fault_and_passes_without_it() {
    assert_is_complete(&suite_with(None).run().await);
    for (rule, fault) in FAULTS {
        let mut suite = suite_with(Some(*fault)).only(*rule);
        if *fault == Fault::ClaimsForEver {
            suite = suite.timeout(SHORT);
        }
        let broken = only_broken_rule(suite).await;
        println!("{broken}\n");
        assert!(broken.rule == *rule && !broken.seen.contains("panic"), "{broken}");
    }
}

#[tokio::test]
async fn a_report_has_each_broken_rule_with_what_was_expected_and_seen() {
    let report = suite_with(Some(Fault::AppendsAtAnyPosition)).only("writers").run().await;
    let broken: Vec<_> = report.broken.iter().map(|broken| broken.rule).collect();
    assert_eq!(broken, ["writers::position", "writers::racing_appends"]);

    let panic = std::panic::catch_unwind(|| report.assert_passed()).unwrap_err();
    assert_has(
        panic.downcast_ref::<String>().unwrap(),
        "writers::position: `append` is refused, and changes nothing, unless its position is the \
        journal's end.
      call: append(session, 1, 0, 2 entries, Running) to a journal of 2 entries
  expected: Err(Fenced)
      seen: Ok(())",
    );
}

#[tokio::test]
async fn a_hang_or_a_panic_breaks_its_rule() {
    let hung = only_broken_rule(
        suite_with(Some(Fault::BlocksInCount)).only("deletion::whole").timeout(SHORT),
    );
    let hung = hung.await;
    assert!(hung.call.starts_with("count(") && hung.seen == "a hang", "{hung}");

    let panicked = only_broken_rule(suite_with(Some(Fault::PanicsInCount)).only("deletion::whole"));
    assert_has(&panicked.await.seen, "no counting");

    let unopened = StoreSuite::new::<MemoryStore>(async || panic!("no database"));
    let unopened = only_broken_rule(unopened.only("journal::order")).await;
    assert_eq!((&*unopened.call, &*unopened.seen), ("opening the store", "a panic: no database"));
}

#[tokio::test]
#[should_panic(expected = "the rules are journal::order")]
async fn a_prefix_that_no_rule_has_does_not_pass() {
    let _ = suite_with(None).only("journals").run().await;
}
