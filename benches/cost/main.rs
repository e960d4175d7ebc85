//! What a round and a session cost, beside a loop with no framework. See docs/benchmarks.md.
//!
//! The server and each measurement are processes of their own, so that none is charged for another.

mod bare;
mod framework;
mod server;

use std::{
    env,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use rustix::{
    process::{Resource, getrlimit, setrlimit},
    time::{ClockId, clock_gettime},
};
use tokio::{sync::Notify, task::JoinSet};

const CLIENTS: [&str; 2] = ["bare", "haltable"];
const REPEATS: usize = 7;
const W1_SESSIONS: usize = 200;
const W1_ROUNDS: usize = 10;
const W3_SESSIONS: usize = 2000;
/// The prompt is the number of rounds to ask for. With this one, the tool never returns.
const PARK: usize = 0;

static PARKED: AtomicUsize = AtomicUsize::new(0);
static ALL_PARKED: Notify = Notify::const_new();

/// The one tool of every client.
async fn echo(text: String) -> String {
    if text == "park" {
        if PARKED.fetch_add(1, Ordering::Relaxed) + 1 == W3_SESSIONS {
            ALL_PARKED.notify_one();
        }
        std::future::pending::<()>().await;
    }
    text
}

fn main() {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).expect("the limit on open files can be raised");
    match &Vec::from_iter(env::args().skip(1))[..] {
        [role] if role == "server" => server::serve(),
        [client, url, rounds] if CLIENTS.contains(&&**client) => {
            println!("{}", measure(client, url, rounds.parse().unwrap()));
            std::process::exit(0);
        }
        _ => compare(),
    }
}

fn compare() {
    let this = || Command::new(env::current_exe().unwrap());
    let mut server =
        this().arg("server").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let url = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let run = |client: &str, rounds: usize| -> f64 {
        let output = this()
            .args([client, &url, &rounds.to_string()])
            .stderr(Stdio::inherit())
            .output()
            .unwrap();
        String::from_utf8(output.stdout).unwrap().trim().parse().expect("the client failed")
    };

    // Clients take turns, so that a busy moment on the machine falls on both.
    let mut samples = CLIENTS.map(|_| (Vec::new(), Vec::new()));
    for _ in 0..REPEATS {
        for (client, (cpu, memory)) in CLIENTS.iter().zip(&mut samples) {
            cpu.push(
                (run(client, W1_ROUNDS) - run(client, 1)) / (W1_SESSIONS * (W1_ROUNDS - 1)) as f64,
            );
            memory.push(run(client, PARK));
        }
    }
    println!("| | W1, µs of CPU a round | W3, KiB a parked session |\n|---|--:|--:|");
    for (client, (cpu, memory)) in CLIENTS.iter().zip(samples) {
        println!("| {client} | {} | {} |", spread(cpu), spread(memory));
    }
    server.wait().unwrap();
}

/// The median, with the range.
fn spread(mut samples: Vec<f64>) -> String {
    samples.sort_by(f64::total_cmp);
    format!("{:.0} ({:.0} to {:.0})", samples[REPEATS / 2], samples[0], samples[REPEATS - 1])
}

/// The process's CPU in microseconds, or for parked sessions the KiB that each takes.
#[tokio::main]
async fn measure(client: &str, url: &str, rounds: usize) -> f64 {
    let (bare, agent) = (bare::Client::new(url), framework::agent(url));
    let before = resident_kib();
    let mut sessions = JoinSet::new();
    for _ in 0..if rounds == PARK { W3_SESSIONS } else { W1_SESSIONS } {
        match client {
            "bare" => sessions.spawn(bare.clone().run(rounds.to_string())),
            _ => sessions.spawn(framework::run(agent.clone(), rounds.to_string())),
        };
    }
    if rounds == PARK {
        tokio::select! {
            () = ALL_PARKED.notified() => return (resident_kib() - before) / W3_SESSIONS as f64,
            ended = sessions.join_next() => panic!("a session did not park: {ended:?}"),
        }
    }
    assert!(sessions.join_all().await.iter().all(|answer| *answer == format!("{rounds} echoes")));
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap().as_micros() as f64
}

fn resident_kib() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}
