//! The tool through which the model loads skills.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use haltable::{
    __private::suggest,
    BuildError, DynTool, ExecuteContext, ToolError,
    tool::{Exposure, Hint, IntoTool, Nature, Output, PathReport},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Skill, Skills, listing, reading::Reading};
use crate::{disk::DiskDriver, operation_log::OperationLog};

/// Tells the model the names and descriptions of [`Skills`], and loads one when the model asks.
///
/// It needs no approval and grants none. It reads only within a skill's folder, and never shows a
/// file that usually holds secrets. A rule's pattern is matched against the path of the file that a
/// call reads. [`Skills`] has an example.
#[derive(Clone, Debug)]
pub struct SkillTool(Skills);

impl SkillTool {
    /// Creates the tool for these skills.
    pub fn new(skills: Skills) -> Self {
        Self(skills)
    }
}

impl IntoTool for SkillTool {
    fn into_tool(self) -> Result<DynTool, BuildError> {
        let description = listing::describe(&self.0);
        let skills = Arc::new(self.0);
        let for_paths = skills.clone();

        DynTool::builder(move |args, cx| call(skills.clone(), args, cx))
            .name("skill_tool")
            .description(description)
            .version(env!("CARGO_PKG_VERSION"))
            .exposes([Exposure::PrivateData])
            .hints([Hint::ReadOnly, Hint::Idempotent])
            .nature(|_| Nature::reads().repeatable())
            .paths(["path"])
            .resolve_paths(move |args, report| {
                report_file(&for_paths, args, report);
                Ok(())
            })
            .build()
    }
}

#[derive(Deserialize, JsonSchema)]
struct Args {
    /// The skill's name.
    name: String,
    /// A file to read or a folder to list, relative to the skill's folder. Leave it out to load the
    /// skill.
    path: Option<String>,
    /// Where to go on in a long file, as the last result said.
    offset: Option<usize>,
}

impl Args {
    /// Returns the path within the skill's folder. Some models send an empty one for none.
    fn path_in(&self, skill: &Skill) -> PathBuf {
        let given = self.path.as_deref().filter(|path| !path.is_empty());
        given.map_or_else(|| skill.main_file.clone(), PathBuf::from)
    }
}

async fn call(skills: Arc<Skills>, args: Args, cx: ExecuteContext) -> Result<Output, ToolError> {
    let mut log = OperationLog::start("skill_tool", "read", &cx);
    log.details.path = Some(format!("{}/{}", args.name, args.path.as_deref().unwrap_or_default()));

    let read = move |cx: &ExecuteContext| {
        let skill = skills.get(&args.name).ok_or_else(|| no_such_skill(&skills, &args.name))?;
        let reading = Reading { skill, root: &skills.root, cx };
        reading.read(&args.path_in(skill), args.offset.unwrap_or_default())
    };
    log.finish(cx.blocking(read).await?)
}

fn no_such_skill(skills: &Skills, name: &str) -> ToolError {
    let hint = suggest(name, listing::listed(skills).map(Skill::name));
    let hint = hint.unwrap_or_else(|| "This tool's description lists them.".into());
    format!("There is no skill `{name:.80}`. {hint}").into()
}

/// Reports the file that a call reads, both as it is named and with its links followed.
fn report_file(skills: &Skills, args: &Args, report: &mut PathReport) {
    let Some(skill) = skills.get(&args.name) else { return };
    report.set_root(&skills.root);

    let path = args.path_in(skill);
    let named = skill.folder().join(&path);
    report.add_target(&named, &named);
    if let Ok(target) = skill.disk().resolve(&Path::new(".").join(path))
        && target != named
    {
        report.add_target(&named, &target);
    }
}
