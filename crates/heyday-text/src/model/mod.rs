//! The model that gives a term's name its embedding.
//!
//! It runs in a child process, so that its memory is outside `--memory` and its failure stops no server. The
//! parent writes one name to a line, as JSON, and the child answers with one line of JSON. [`run_child`] is the
//! child's side. [`BlockingEmbedder`] and [`BackgroundEmbedder`] are the parent's, and are given the command that
//! starts it.

mod bert;
mod child;
mod client;
mod fetch;
mod spelling;

use std::path::Path;

use anyhow::{Result, ensure};

pub use self::child::run_child;
pub use self::client::{BackgroundEmbedder, BlockingEmbedder};

const MULTILINGUAL: &str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";
const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];

/// A folder with a model's files, or else a well-formed name on Hugging Face.
pub struct Model(String);

impl Model {
    pub fn named(model: &str) -> Result<Self> {
        let model = if model == "multilingual" { MULTILINGUAL } else { model };
        if Path::new(model).is_dir() {
            for file in FILES {
                ensure!(Path::new(model).join(file).is_file(), "--embeddings: {model} has no {file}");
            }
        } else {
            ensure!(
                is_hub_name(model),
                "--embeddings: `{model}` is no folder, no OWNER/NAME or OWNER/NAME@COMMIT on Hugging Face, and not `multilingual`"
            );
        }
        Ok(Self(model.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_hub_name(model: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(char::is_alphanumeric)
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let (repository, revision) = model.split_once('@').unwrap_or((model, "main"));
    let Some((owner, name)) = repository.split_once('/') else { return false };
    is_part(owner) && is_part(name) && is_part(revision)
}
