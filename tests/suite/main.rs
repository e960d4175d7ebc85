//! The integration tests. They use only what a user can.

mod support;

mod runtime {
    mod approval;
    mod arguments;
    mod background;
    mod bounds;
    mod budgets;
    mod cancel;
    mod commands;
    mod compaction;
    mod crash_tests;
    mod declaring;
    mod endings;
    mod errors;
    mod events;
    mod failure;
    mod halt;
    mod hooks;
    mod hosting;
    mod isolated;
    mod limits;
    mod nested;
    mod offering;
    mod output;
    mod passivation;
    mod patterns;
    mod prompt_hooks;
    mod purity;
    mod replay;
    mod rules;
    mod schemas;
    mod secrets;
    mod signatures;
    mod simulation;
    mod standalone;
    pub mod standing;
    mod teams;
    mod terminal_approver;
    mod tokio_runtimes;
    mod tool_search;
    mod tracing;
    mod tree_budgets;
    mod tree_policy;
    mod unit_testing;
    mod values;
}

mod models {
    mod answers;
    mod chat;
    mod credentials;
    mod dialects;
    mod exchange;
    mod formats;
    mod numbers;
    mod prices;
    mod repairs;
    mod restarts;
    mod retries;
    mod rules;
    mod windows;
}

mod durable {
    mod conformance;
    mod crash;
    mod fixture;
    mod inbox;
    mod journal;
    mod named;
    mod outage;
    mod postgres;
    mod quotas;
    mod replicas;
    mod sessions;
    mod standing;
    mod stores;
    mod unchecked;
}

mod tools {
    mod actions;
    mod bash;
    mod browser;
    pub mod computer;
    mod confine;
    mod database;
    mod disk;
    mod doc;
    mod eval;
    mod logging;
    mod mcp;
    mod sandbox;
    mod saved_output;
    mod skill;
    mod standing;
    mod unattended;
}

mod undo {
    mod changes;
    mod copies;
    mod limits;
    mod restoring;
    mod rewind;
}

mod service;

mod program {
    mod acp;
    mod agent_files;
    mod browsing;
    mod confine;
    mod examples;
    mod frozen;
    mod library;
    mod links;
    mod local_model;
    mod manual;
    mod models;
    mod numbers;
    mod pipes;
    mod policy;
    mod prompt;
    mod providers;
    mod replay;
    mod rewind;
    mod secrets;
    mod sessions;
    mod settings;
    mod skills;
    mod standing;
    mod teams;
    mod terminal;
    mod tools;
    mod tutorial;
    mod undo;
    mod usage;
}
