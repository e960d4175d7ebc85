//! Turns the content blocks of a prompt into text and images.
//!
//! Only what the editor has sent goes into the prompt. The model is told the path of a linked file,
//! and reads that with its tools, under their rules.

use std::path::{Path, PathBuf};

use agent_client_protocol::{
    Error,
    v1::schema::{ContentBlock, EmbeddedResourceResource},
};
use haltable::{
    __private::{holds_private_key, is_secret_file},
    Image,
    model::{Message, Part, Role},
};
use haltable_tools::{__private::SecretFiles, disk::LocalDisk};
use url::Url;

use super::{connection::invalid_params, content::code_block};
use crate::{stdio::escape::one_line, ui::changes};

#[derive(Default)]
pub struct Prompt {
    /// What the user has typed, with the name of each resource where it was mentioned.
    pub text: String,
    /// The contents of the embedded resources, each as a paragraph.
    attachments: Vec<String>,
    pub images: Vec<Image>,
    /// Says which attachments were left out, and why.
    pub warnings: Vec<String>,
    secret_files: SecretFiles,
}

impl Prompt {
    /// This blocks, since it decodes images and looks for secret files.
    pub fn new(blocks: Vec<ContentBlock>, cwd: &Path) -> Result<Self, Error> {
        let mut prompt = Self::default();
        let mut follows_text = false;
        for block in blocks {
            let is_text = matches!(block, ContentBlock::Text(_));
            match block {
                ContentBlock::Text(block) => {
                    prompt.text += if follows_text { "\n" } else { "" };
                    prompt.text += &block.text;
                }
                ContentBlock::Image(block) => prompt.add_image(&block.data)?,
                ContentBlock::ResourceLink(link) => prompt.mention(&Resource::new(&link.uri, cwd)),
                ContentBlock::Resource(block) => prompt.embed(block.resource, cwd)?,
                _ => return Err(invalid_params("a prompt can have only text, images and files")),
            }
            follows_text = is_text;
        }

        if prompt.text.trim().is_empty() && prompt.images.is_empty() {
            return Err(invalid_params("the prompt is empty; say what the agent should do"));
        }
        Ok(prompt)
    }

    pub fn has_attachments(&self) -> bool {
        !self.attachments.is_empty() || !self.images.is_empty()
    }

    pub fn into_message(self) -> Message {
        let text = [self.text].into_iter().chain(self.attachments).collect::<Vec<_>>().join("\n\n");
        let text = (!text.trim().is_empty()).then_some(Part::Text(text));
        let parts: Vec<_> =
            text.into_iter().chain(self.images.into_iter().map(Part::Image)).collect();
        Message::new(Role::User, parts)
    }

    /// Adds an image, whose bytes say what type it has.
    fn add_image(&mut self, base64: &str) -> Result<(), Error> {
        let image = Image::try_from(format!("data:;base64,{base64}"));
        self.images.push(image.map_err(|error| invalid_params(error.to_string()))?);
        Ok(())
    }

    fn mention(&mut self, resource: &Resource) {
        if self.text.ends_with(|c: char| !c.is_whitespace()) {
            self.text.push(' ');
        }
        self.text += &format!("`{}`", resource.name);
    }

    fn embed(&mut self, contents: EmbeddedResourceResource, cwd: &Path) -> Result<(), Error> {
        let (uri, text, image) = match contents {
            EmbeddedResourceResource::TextResourceContents(it) => (it.uri, Some(it.text), None),
            EmbeddedResourceResource::BlobResourceContents(it) => {
                let is_image = it.mime_type.is_some_and(|kind| kind.starts_with("image/"));
                (it.uri, None, is_image.then_some(it.blob))
            }
            _ => return Err(invalid_params("a resource must have `text` or `blob`")),
        };
        let resource = Resource::new(&uri, cwd);
        self.mention(&resource);

        let name = &resource.name;
        let holds_key = text.as_ref().is_some_and(|text| holds_private_key(text.as_bytes()));
        let is_secret = holds_key || resource.is_secret(cwd, &self.secret_files);
        match (text, image) {
            _ if is_secret => self.leave_out(name, "it may hold secrets"),
            (Some(text), _) => {
                self.attachments
                    .push(format!("The user has attached `{name}`:\n{}", code_block(&text)));
            }
            (None, Some(image)) => self.add_image(&image)?,
            (None, None) => self.leave_out(name, "it is neither text nor an image"),
        }
        Ok(())
    }

    fn leave_out(&mut self, name: &str, reason: &str) {
        let note =
            format!("The contents of `{name}` were left out of the prompt, because {reason}.");
        self.attachments.push(note.clone());
        self.warnings.push(note);
    }
}

/// What a URI refers to.
struct Resource {
    /// The file's path from the root, or else its absolute path or the URI.
    name: String,
    path: PathBuf,
}

impl Resource {
    fn new(uri: &str, cwd: &Path) -> Self {
        let url = Url::parse(uri).ok();
        let file = url.as_ref().filter(|url| url.scheme() == "file");
        let Some(path) = file.and_then(|url| url.to_file_path().ok()) else {
            // An editor's own URIs have the path in their query, as in `zed:///agent/file?path=…`.
            let in_query = url.iter().flat_map(Url::query_pairs).find(|(key, _)| key == "path");
            let plain = url.as_ref().map_or(uri, Url::path).split('#').next().unwrap_or_default();
            let path = in_query.as_ref().map_or(plain, |(_, path)| path);
            return Self { name: one_line(uri), path: cwd.join(path) };
        };

        let relative = path.strip_prefix(cwd).ok().filter(|path| !path.as_os_str().is_empty());
        let mut name = changes::path(&relative.unwrap_or(&path).to_string_lossy());
        // The fragment names the lines of a selection.
        if let Some(lines) = file.and_then(Url::fragment) {
            name += &format!("#{lines}");
        }
        Self { name, path }
    }

    /// Whether `disk_tool` would need approval to read the file, or it has a secret's name elsewhere.
    fn is_secret(&self, cwd: &Path, secret_files: &SecretFiles) -> bool {
        let real = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        let secret_in_root = || {
            let inside = real.strip_prefix(cwd.canonicalize().ok()?).ok()?;
            secret_files.find(&LocalDisk::open(cwd).ok()?, inside)
        };
        is_secret_file(&self.path) || is_secret_file(&real) || secret_in_root().is_some()
    }
}
