//! The integration tests. They use only what a user can.

mod support;

mod runtime {
    mod approval;
    mod arguments;
    mod cancel;
    mod declaring;
    mod events;
    mod failure;
    mod halt;
    mod limits;
    mod simulation;
    mod standalone;
    mod store;
    mod tracing;
    mod wire;
}

mod tools {
    mod disk;
    mod eval;
}

mod program {
    mod examples;
    mod local_model;
    mod pipes;
    mod terminal;
    mod usage;
}
