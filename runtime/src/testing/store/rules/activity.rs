//! A store sums up what its sessions have done.

use std::time::{Duration, SystemTime};

use super::declare_rules;
use crate::{
    error::StoreError::Fenced,
    protocol::{RunStatus, SessionStatus, Usage},
    store::{Activity, ActivityReport, SessionInfo},
    testing::store::{
        answer::Checked,
        client::{Storage, Writer},
        entries::{TIME, reply, run_finished},
    },
};

const ADVICE: &str = "`Runtime::activity` and the service's overview fail. Add up `Activity::of` in \
    `append`, and implement `activity`.";

declare_rules! {
    "activity";
    sums: "`activity` sums `Activity::of` for each append to a session that had an agent, by hour, \
        agent and user. A delete takes nothing away.",
}

fn sums(storage: &Storage) -> Checked {
    let [store, other] = storage.open_twice();
    let now = SystemTime::UNIX_EPOCH + TIME;
    other.activity(None, now).or_lacks(ADVICE)?.is(ActivityReport::default())?;

    let mut usage = Usage::new(u32::MAX.into(), 10);
    usage.cost = Some(0.25);
    let entries = [reply(None, usage), run_finished(RunStatus::Failed)];
    let (hour, once) = Activity::of(&entries).expect("a reply is activity");

    let (mut of_all, mut of_ann) = (ActivityReport::default(), ActivityReport::default());
    for (user, agent) in [(Some("ann"), "lead"), (Some("ann"), "aide"), (None, "lead")] {
        let mut info = SessionInfo::new();
        info.user = user.map(String::from);
        let mut writer = store.create(&info)?;
        store.extend(&mut writer, &entries)?;
        store.save(&info.agent(agent)).ok()?;
        let stale = Writer { position: 0, ..writer };
        store.append(stale, &entries, SessionStatus::Idle).fails(Fenced)?;

        for _ in 0..2 {
            store.extend(&mut writer, &entries)?;
            for report in [Some(&mut of_all), user.and(Some(&mut of_ann))].into_iter().flatten() {
                *report.by_hour.entry(hour).or_default() += once;
                *report.by_agent.entry(agent.into()).or_default() += once;
                *report.by_user.entry(user.unwrap_or_default().into()).or_default() += once;
            }
        }
        store.delete(writer).ok()?;
    }

    other.activity(None, now + Duration::from_secs(60)).when("later in the hour").is(of_all)?;
    other.activity(Some("ann"), SystemTime::UNIX_EPOCH).is(of_ann)?;
    for user in ["Ann", "ann\0"] {
        other.activity(Some(user), now).is(ActivityReport::default())?;
    }
    let next_hour = hour + Duration::from_secs(3600);
    other.activity(None, next_hour).when("for the next hour").is(ActivityReport::default())
}
