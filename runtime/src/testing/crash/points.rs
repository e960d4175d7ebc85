//! The faults, and the points at which they strike.

use std::fmt;

/// What disturbs a trial of a [`CrashTest`](super::CrashTest).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// The run is cancelled or, between runs, a background call.
    Cancel,
    /// The run is halted or, between runs, a background call halts.
    Halt,
    /// The runtime is [shut down](crate::Runtime::shutdown), and a new process takes over.
    Shutdown,
    /// The process dies with no clean-up, and a new one resumes its runs.
    Crash,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cancel => "cancel",
            Self::Halt => "halt",
            Self::Shutdown => "shutdown",
            Self::Crash => "crash",
        })
    }
}

/// A write to the store, or a wait of a tool's code.
pub(super) struct Moment {
    /// What happens, without the ids, arguments and texts that may differ between trials.
    pub outline: String,
    pub is_write: bool,
    /// Whether the session has work that could be stopped once the moment has passed.
    pub has_work: bool,
}

/// A fault at a moment.
#[derive(Clone, Copy)]
pub(super) struct Point {
    /// The point's place among all the points of its scenario, from 1.
    pub number: usize,
    /// The index of the moment.
    pub moment: usize,
    pub fault: Fault,
    /// Whether the moment is a write that the fault keeps from the store.
    pub loses_write: bool,
}

/// Lists the points at these moments, the earliest first.
pub(super) fn at(moments: &[Moment]) -> Vec<Point> {
    let mut points = Vec::new();
    for (index, moment) in moments.iter().enumerate() {
        let mut add = |fault, loses_write| {
            points.push(Point { number: points.len() + 1, moment: index, fault, loses_write });
        };
        if moment.is_write {
            add(Fault::Crash, true);
        }
        if moment.has_work {
            add(Fault::Cancel, false);
            add(Fault::Halt, false);
            add(Fault::Shutdown, false);
        }
        add(Fault::Crash, false);
    }
    points
}
