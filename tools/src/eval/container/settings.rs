//! The settings of a container, and the restrictions that confine it.

use std::{collections::HashMap, env, ffi::OsString, path::PathBuf, sync::Arc};

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType,
};
use tokio::sync::OnceCell;

use super::{
    error::ContainerError,
    mount::WorkMount,
    owner::{self, Owner},
    script::Script,
};
use crate::eval::unattended;

/// The path at which the folder is mounted in the container.
const WORK_FOLDER: &str = "/work";

#[derive(Clone, Debug)]
pub(super) struct ContainerSettings {
    pub image: String,
    pub folder: PathBuf,
    pub max_memory_bytes: u64,
    pub max_cpus: f64,
    pub max_processes: u32,
    pub inherited_env: Vec<OsString>,
    pub socket: Option<PathBuf>,
    /// Ensures that leftovers are removed only once for a driver and its clones.
    pub leftovers_removed: Arc<OnceCell<()>>,
}

impl ContainerSettings {
    pub fn new(image: String, folder: PathBuf) -> Self {
        Self {
            image,
            folder,
            max_memory_bytes: 1 << 30,
            max_cpus: 1.0,
            max_processes: 512,
            inherited_env: Vec::new(),
            socket: None,
            leftovers_removed: Arc::default(),
        }
    }

    /// Rejects settings that the engine would misread: it takes a limit of 0 as no limit, and the
    /// image's name becomes part of a URL.
    pub fn validate(&self) -> Result<(), ContainerError> {
        let is_name = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@".contains(c))
        };
        let reason = if !self.image.split('/').all(is_name) {
            "the image needs a name such as `python:3-slim`"
        } else if self.max_memory_bytes < 32 << 20 {
            "the memory limit is in bytes, and must be at least 32 MiB"
        } else if !(self.max_cpus.is_finite() && self.max_cpus >= 0.01) {
            "the CPU limit must be a number of at least 0.01"
        } else if self.max_processes < 16 {
            "the process limit must be at least 16"
        } else {
            return Ok(());
        };
        Err(ContainerError::Setting(reason))
    }

    /// Returns the variables for the code, each as `NAME=value`.
    pub fn environment(&self) -> Result<Vec<String>, ContainerError> {
        let entry = |name: &OsString| {
            let entry = [name.clone(), env::var_os(name)?].join("=".as_ref());
            Some(entry.into_string().map_err(|_| ContainerError::Variable(name.clone())))
        };
        let is_inherited = |name: &str| {
            self.inherited_env.iter().any(|known| known == name) && env::var_os(name).is_some()
        };
        let defaults = unattended::VARIABLES.into_iter().filter(|(name, _)| !is_inherited(name));
        let defaults = defaults.map(|(name, value)| Ok(format!("{name}={value}")));
        defaults.chain(self.inherited_env.iter().filter_map(entry)).collect()
    }

    /// Returns the configuration of a container whose main process is `reaper`.
    pub fn container_config(&self, mount: &WorkMount, reaper: &Script) -> ContainerCreateBody {
        ContainerCreateBody {
            image: Some(self.image.clone()),
            entrypoint: Some(Script::COMMAND.map(String::from).into()),
            env: Some(vec![reaper.variable(), "HOME=/tmp".into()]),
            user: Some(mount.user()),
            working_dir: Some(WORK_FOLDER.into()),
            labels: Some(labels()),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".into()]),
                ..Default::default()
            }),
            // The reaper's stdin closes when the first connection to it does.
            open_stdin: Some(true),
            stdin_once: Some(true),
            host_config: Some(self.confinement(mount)),
            ..Default::default()
        }
    }

    fn confinement(&self, mount: &WorkMount) -> HostConfig {
        let memory = i64::try_from(self.max_memory_bytes).unwrap_or(i64::MAX);
        // Even a full /tmp must leave enough memory for a call that clears it.
        let tmp = format!("rw,exec,nosuid,nodev,mode=1777,size={}", memory / 2);
        HostConfig {
            auto_remove: Some(true),
            init: Some(false),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            network_mode: Some("none".into()),
            cap_drop: Some(vec!["ALL".into()]),
            security_opt: Some(vec!["no-new-privileges".into()]),
            readonly_rootfs: Some(true),
            tmpfs: Some([("/tmp".into(), tmp)].into()),
            shm_size: Some(memory / 4),
            mounts: Some(vec![Mount {
                typ: Some(MountType::BIND),
                source: Some(mount.source().into()),
                target: Some(WORK_FOLDER.into()),
                ..Default::default()
            }]),
            memory: Some(memory),
            // This limit covers memory and swap together, so it allows no swap.
            memory_swap: Some(memory),
            nano_cpus: Some((self.max_cpus * 1e9) as i64),
            pids_limit: Some(self.max_processes.into()),
            ..Default::default()
        }
    }
}

fn labels() -> HashMap<String, String> {
    let mut labels = HashMap::from([("haltable".into(), "eval".into())]);
    if let Some(owner) = Owner::current() {
        labels.insert(owner::LABEL.into(), serde_json::json!(owner).to_string());
    }
    labels
}
