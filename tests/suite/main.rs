//! The integration tests. They use only what a user can.

mod support;

mod runtime {
    mod approval;
    mod arguments;
    mod budgets;
    mod cancel;
    mod compaction;
    mod declaring;
    mod events;
    mod failure;
    mod halt;
    mod hooks;
    mod limits;
    mod output;
    mod simulation;
    mod standalone;
    mod tracing;
}

mod models {
    mod chat;
    mod dialects;
    mod faults;
    mod formats;
}

mod durable {
    mod crash;
    mod fixture;
    mod journal;
    mod sessions;
    mod stores;
}

mod tools {
    mod disk;
    mod eval;
}

mod program {
    mod examples;
    mod local_model;
    mod models;
    mod pipes;
    mod sessions;
    mod terminal;
    mod usage;
}
