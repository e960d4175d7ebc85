//! The warning that tells a person which repairs a session has taken up.

use crate::{
    error::ModelError,
    transcript::{ImageRepair, Repairs},
};

/// Describes what `repairs` gives up beyond `earlier`, or returns `None` if that is nothing.
pub(super) fn describe(
    model: &str,
    earlier: &Repairs,
    repairs: &Repairs,
    error: &ModelError,
) -> Option<String> {
    let mut changes = Vec::new();
    for field in repairs.fields.iter().filter(|field| !earlier.fields.contains(field)) {
        changes.push(format!("without the field `{field}`"));
    }
    if let Some(limit) = repairs.max_output_tokens
        && repairs.max_output_tokens != earlier.max_output_tokens
    {
        changes.push(format!("with a limit of {limit} output tokens"));
    }
    for tool in repairs.tools.iter().filter(|tool| !earlier.tools.contains(tool)) {
        changes.push(format!("without the tool `{}`", tool.name));
    }
    if repairs.without_forced_call && !earlier.without_forced_call {
        changes.push("without a forced tool choice".into());
    }
    if repairs.without_reasoning && !earlier.without_reasoning {
        changes.push("without the reasoning of earlier replies".into());
    }
    if repairs.refused_images != earlier.refused_images {
        changes.push("without the images that were new in that request".into());
    }
    if repairs.images > earlier.images {
        let change = match repairs.images {
            ImageRepair::Unchanged | ImageRepair::Smaller => {
                "with large images scaled down and damaged ones left out"
            }
            ImageRepair::OnlyLatest => "with only the latest image",
            ImageRepair::NoImages => "without images",
        };
        changes.push(change.into());
    }

    (!changes.is_empty()).then(|| {
        format!(
            "The model `{model}` refused a request, so this session now sends its requests {}. \
             The refusal was: {error}",
            changes.join(", and ")
        )
    })
}
