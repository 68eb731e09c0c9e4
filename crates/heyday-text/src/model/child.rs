//! The child's side of the model: it loads the weights, and then answers each name with its embedding.

use std::io::{self, BufRead, Write};
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use tokenizers::Tokenizer;

use super::bert::{Bert, Config};
use super::spelling::{Spellings, spellings};
use super::{FILES, Model, fetch};
use crate::{Embedding, Vectors};

const MAX_TOKENS: usize = 32;
const UNKNOWN_TOKENS: [&str; 2] = ["<unk>", "[UNK]"];
/// The model puts all words that mean nothing to it near these, and so near each other.
const MERE_NAMES: [&str; 12] =
    ["maria", "john", "kevin", "laura", "pedro", "hans", "sophie", "olga", "ahmed", "yuki", "tom", "nina"];

struct Encoder {
    tokenizer: Tokenizer,
    bert: Bert,
}

impl Encoder {
    fn load(folder: &Path) -> Result<Self> {
        let [config, tokenizer, weights] = FILES.map(|file| folder.join(file));
        let config: Config = serde_json::from_slice(&std::fs::read(config)?).context(FILES[0])?;
        let kind = &config.model_type;
        ensure!(kind == "bert", "it is a `{kind}` model, and only `bert` will do");
        let weights = candle_core::safetensors::load(weights, &Device::Cpu).context(FILES[2])?;
        let bert = Bert::load(&config, &VarBuilder::from_tensors(weights, DType::F32, &Device::Cpu))
            .context(FILES[2])?;
        let mut tokenizer = Tokenizer::from_file(tokenizer).map_err(Error::from_boxed).context(FILES[1])?;
        tokenizer.with_padding(None);
        Ok(Self { tokenizer, bert })
    }

    /// A text with letters that the model lacks has no vector, or all such texts would be alike.
    fn embed(&self, texts: &[&str]) -> Result<Vectors> {
        let unknown = UNKNOWN_TOKENS.into_iter().find_map(|token| self.tokenizer.token_to_id(token));
        let mut legible = Vec::new();
        for &text in texts {
            let encoding = self.tokenizer.encode(text, true).map_err(Error::from_boxed)?;
            let tokens = &encoding.get_ids()[..encoding.len().min(MAX_TOKENS)];
            if unknown.is_none_or(|unknown| !tokens.contains(&unknown)) {
                legible.push(tokens.to_vec());
            }
        }
        Ok(Vectors::new(if legible.is_empty() { Vec::new() } else { self.bert.embed(&legible)? }))
    }

    /// `blank` is the direction of a word without meaning.
    fn embedding(&self, name: &str, blank: &Vectors) -> Result<Embedding> {
        let Spellings { words, texts } = spellings(name, &self.tokenizer);
        let vectors = self.embed(&Vec::from_iter(texts.iter().map(String::as_str)))?.without(&[blank]);
        Ok(Embedding { words, vectors })
    }
}

/// Unlike a core with a nice task, one with such a task counts as free when Linux places a server's threads.
fn take_only_idle_time() {
    #[cfg(target_os = "linux")]
    {
        use thread_priority::{NormalThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy};
        let policy = ThreadSchedulePolicy::Normal(NormalThreadSchedulePolicy::Idle);
        let thread = thread_priority::thread_native_id();
        thread_priority::set_thread_priority_and_policy(thread, ThreadPriority::Min, policy).ok();
    }
}

/// Answers standard input until it ends. With `is_idle`, it runs only when a core has nothing else to do. A
/// download needs rustls's default provider to be installed.
pub fn run_child(Model(model): &Model, is_idle: bool) -> Result<()> {
    if is_idle {
        take_only_idle_time();
    }
    let folder = if Path::new(model).is_dir() { model.into() } else { fetch::folder_of(model)? };
    let encoder = Encoder::load(&folder).with_context(|| folder.display().to_string())?;
    let blank = encoder.embed(&MERE_NAMES)?.mean();
    let mut out = io::stdout().lock();
    for line in io::stdin().lock().lines() {
        let name: String = serde_json::from_str(&line?)?;
        writeln!(out, "{}", serde_json::to_string(&encoder.embedding(&name, &blank)?)?)?;
    }
    Ok(())
}
