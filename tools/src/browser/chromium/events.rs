//! Listens to the DevTools sessions of one page: its own, and those of frames in other processes.

use serde_json::{Value, json};
use tokio::sync::watch;

use super::{
    activity::{FrameSession, PageActivity},
    connection::{CdpConnection, string_of},
};

/// Records the events of `session` in `activity`, and lets the page run if it is waiting for that.
pub(super) fn follow(
    connection: &CdpConnection,
    session: &str,
    activity: watch::Sender<PageActivity>,
) {
    let own = session.to_owned();
    connection.listen(session, move |connection, method, event| {
        handle(connection, &own, &activity, method, event);
    });

    let enabled = json!({"enabled": true});
    let no_bodies =
        json!({"maxTotalBufferSize": 1, "maxResourceBufferSize": 1, "maxPostDataSize": 1});
    let frames = json!({
        "autoAttach": true,
        "waitForDebuggerOnStart": false,
        "flatten": true,
        "filter": [{"type": "iframe"}],
    });
    // No reply is awaited: a new tab gives none until the last command, and they run in order.
    for (method, params) in [
        ("Inspector.enable", json!({})),
        ("Page.enable", json!({})),
        ("Network.enable", no_bodies),
        ("Runtime.enable", json!({})),
        ("Log.enable", json!({})),
        ("Page.setInterceptFileChooserDialog", enabled.clone()),
        ("Emulation.setFocusEmulationEnabled", enabled),
        ("Target.setAutoAttach", frames),
        ("Runtime.runIfWaitingForDebugger", json!({})),
    ] {
        drop(connection.call(session, method, params));
    }
}

fn handle(
    connection: &CdpConnection,
    session: &str,
    activity: &watch::Sender<PageActivity>,
    method: &str,
    event: &Value,
) {
    match method {
        "Page.javascriptDialogOpening" => {
            activity.send_if_modified(|activity| {
                let Some(dialog) = activity.dialogs.receive(event) else { return true };
                let accept = dialog.default_answer();
                let answer = json!({"accept": accept});
                drop(connection.call(session, "Page.handleJavaScriptDialog", answer));
                activity.note(dialog.note_on_answer(accept));
                activity.dialogs.are_endless()
            });
        }
        "Target.attachedToTarget" => {
            let attached = FrameSession {
                frame: string_of(&event["targetInfo"]["targetId"]),
                session: string_of(&event["sessionId"]),
                parent_session: session.into(),
            };
            follow(connection, &attached.session, activity.clone());
            activity.send_if_modified(|activity| {
                activity.frame_sessions.push(attached);
                false
            });
        }
        "Target.detachedFromTarget" => end(connection, &string_of(&event["sessionId"]), activity),
        "Inspector.targetCrashed" | "Inspector.detached" => end(connection, session, activity),
        _ => {
            activity.send_if_modified(|activity| activity.record_event(method, event));
        }
    }
}

/// Stops listening to `session`, and to the sessions of the frames inside it.
pub(super) fn end(
    connection: &CdpConnection,
    session: &str,
    activity: &watch::Sender<PageActivity>,
) {
    let mut ended = vec![session.to_owned()];
    while let Some(session) = ended.pop() {
        connection.remove_session(&session);
        activity.send_if_modified(|activity| {
            let inner = activity.frame_sessions.iter().filter(|it| it.parent_session == session);
            ended.extend(inner.map(|it| it.session.clone()));
            activity.forget_session(&session)
        });
    }
}
